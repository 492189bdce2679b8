"""Which language a corpus is in, so that it gets encoders that can read it."""

import re
from collections import Counter
from collections.abc import Sequence

from py3langid.langid import MODEL_FILE, LanguageIdentifier

SAMPLES, SAMPLE_LETTERS = 50, 300
SURE = 0.99
IDEOGRAPH, KANA, LATIN = re.compile("[\u4e00-\u9fff]"), re.compile("[\u3040-\u30ff]"), re.compile("[A-Za-z]")


def language_of(texts: Sequence[str]) -> str:
    """Detect the language code, such as en. It is English unless a quarter of the text is clearly something else."""
    texts = [text for text in texts if any(map(str.isalpha, text))]
    if 2 * sum(bool(IDEOGRAPH.search(text) and not KANA.search(text)) for text in texts) > len(texts):
        return "zh"
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    whole, found = " ".join(texts), Counter[str]()
    for start in range(0, len(whole), max(SAMPLE_LETTERS, len(whole) // SAMPLES)):
        language, chance = identifier.classify(sample := whole[start : start + SAMPLE_LETTERS])
        found[language if chance > SURE or not LATIN.search(sample) else "en"] += 1
    others = Counter({language: count for language, count in found.items() if language not in ("en", "zxx")})
    return others.most_common(1)[0][0] if 4 * others.total() > found.total() else "en"
