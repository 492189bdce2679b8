"""Fixing transcripts in capitals, which a cased encoder would split into rare tokens."""

import re

SENTENCE_START = re.compile(r"(?:^|[.!?]\s)\W*\w")
FIRST_PERSON = re.compile(r"\bi\b")


def normalise_case(text: str) -> str:
    """Put all-capitals text in sentence case. Text with any small letter is left as it is."""
    if not text.isupper():
        return text
    return SENTENCE_START.sub(lambda start: start[0].upper(), FIRST_PERSON.sub("I", text.lower()))
