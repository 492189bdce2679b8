"""The encoders: their values against the CPU's, and their speed against a plain script's."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

from sentifuse.device import default_device
from sentifuse.machine import DEVICE_VARIABLE
from sentifuse.pipeline.extractors.face import FaceSettings
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from sentifuse.pipeline.lora import Labels, adapt
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.pipeline.transcribing.network import Whisper

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(1000))]
SAMPLE_RATE = 16_000
RNG = np.random.default_rng(0)


def saved_model(folder: Path, family: str, **options: object) -> str:
    with default_device():  # where random weights are quickest made
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **options))
    model.save_pretrained(folder / family)
    return str(folder / family)


def text_encoder(folder: Path, family: str, sizes: dict[str, int]) -> TextSettings:
    model = saved_model(folder, family, pad_token_id=0, **sizes)
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)}).save_pretrained(model)
    return TextSettings(model=model)


def speech_encoder(folder: Path, family: str, sizes: dict[str, int]) -> SpeechSettings:
    is_whisper = family == "whisper"
    model = saved_model(folder, family, **sizes, **({"decoder_attention_heads": 2} if is_whisper else {}))
    (transformers.WhisperFeatureExtractor if is_whisper else transformers.Wav2Vec2FeatureExtractor)().save_pretrained(
        model
    )
    return SpeechSettings(model=model, trim=True)


def face_encoder(folder: Path, sizes: dict[str, int]) -> FaceSettings:
    model = saved_model(folder, "dinov2", **sizes)
    Path(model, "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return FaceSettings(model=model, size=112)


def random_texts(count: int) -> list[str]:
    """About as long as CMU-MOSEI's."""
    return [" ".join(RNG.choice(WORDS[5:], length)) for length in RNG.gamma(3, 8, count).astype(int) + 1]


def random_clips(count: int) -> list[np.ndarray]:
    """7.7 s long on average, as CMU-MOSEI's are."""
    return [RNG.standard_normal(int(SAMPLE_RATE * s), dtype=np.float32) for s in RNG.gamma(3, 2.5, count) + 0.2]


def check(folder: Path, _small: bool) -> None:
    for family in ("roberta", "modernbert"):
        check_values(settings := text_encoder(folder, family, SMALL), texts := random_texts(64))
        check_adapting(settings, texts, folder)
    for family in ("data2vec-audio", "wav2vec2", "hubert", "wavlm", "whisper"):
        check_values(speech_encoder(folder, family, SMALL), random_clips(4))
    check_values(face_encoder(folder, SMALL), [list(RNG.integers(256, size=(3, 112, 112, 3), dtype=np.uint8))] * 2)
    check_transcribing(folder / "transcriber")


def check_transcribing(folder: Path) -> None:
    """With random weights the likeliest token may be a near tie, so only the first step is compared."""
    special = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    vocabulary = {token: i for i, token in enumerate([*WORDS, *special])}
    ends = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), len(WORDS))
    config = transformers.WhisperConfig(vocab_size=len(vocabulary), init_std=0.1, **ends)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(lang_to_id={"<|en|>": vocabulary["<|en|>"]})
    model.save_pretrained(folder)
    tokenizer = transformers.WhisperTokenizer(vocab=vocabulary, merges=[])
    transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)
    clips = [clip[: 5 * SAMPLE_RATE] for clip in random_clips(3)]
    with mock.patch.dict(os.environ, {DEVICE_VARIABLE: "cpu"}):
        on_cpu = Whisper(str(folder), None, try_int8=False)
    wanted = [on_cpu([clip], [0])[0].attention[0] for clip in clips]
    decoded = Whisper(str(folder), None, try_int8=False)(clips, [2, 8, 5])
    error = max(np.abs(one.attention[0, : len(own)] - own).sum() for one, own in zip(decoded, wanted, strict=True))
    print(f"transcribing: the decoder's attention is {error:.0e} from the CPU's")
    assert error < 0.1


def check_values(settings: EncoderSettings, inputs: list) -> None:
    """Rows in a batch on the device must agree with `exact` ones that the CPU encodes one by one."""
    exact = replace(settings, precision="exact")
    with mock.patch.dict(os.environ, {DEVICE_VARIABLE: "cpu"}):
        on_cpu = exact.load()
    wanted = np.concatenate([on_cpu.encode([row])[0]["mean"] for row in inputs])
    errors = [
        np.linalg.norm(np.concatenate([views["mean"] for views in own.load().encode(inputs)]) - wanted)
        / np.linalg.norm(wanted)
        for own in (exact, settings)
    ]
    print(f"{Path(settings.model).name}: `exact` is {errors[0]:.0e} from the CPU's values, and `fast` {errors[1]:.0e}")
    assert errors[0] < 1e-4
    assert errors[1] < 0.03


def check_adapting(settings: TextSettings, texts: list[str], folder: Path) -> None:
    settings = replace(settings, adapt=Adaptation(epochs=2))
    labels, paths = Labels(RNG.standard_normal((len(texts), 1), np.float32)), [folder / "once", folder / "again"]
    for path in paths:
        adapt(settings, texts, labels, path, lambda *_: None)
    assert paths[0].read_bytes() == paths[1].read_bytes(), "the same seed gave another adapter"
    before, after = (replace(settings, adapter_file=f).load().encode(texts[:1])[0]["mean"] for f in ("", str(paths[0])))
    assert not np.allclose(before, after), "the adapter changes nothing"


def time_text(folder: Path, small: bool) -> None:
    settings, texts = text_encoder(folder, "roberta", SMALL if small else LARGE), random_texts(256 if small else 22_856)
    check_values(settings, texts[:16])
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)
    time_encoding(settings, texts, lambda rows: tokenizer(rows, padding=True), len(texts), "utterances")

    texts, started = texts[:1284], time.perf_counter()
    labels = Labels(RNG.standard_normal((len(texts), 1), np.float32))
    adapt(replace(settings, adapt=Adaptation()), texts, labels, folder / "adapter", lambda *_: None)
    print(
        f"adapting: {Adaptation().epochs} epochs on {len(texts):,} utterances in {time.perf_counter() - started:.1f} s"
    )


def time_speech(folder: Path, small: bool) -> None:
    settings = speech_encoder(folder, "data2vec-audio", SMALL if small else LARGE)
    clips = random_clips(16 if small else 2048)
    check_values(settings, clips[:2])
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(settings.model)

    def prepare(rows: list[np.ndarray]) -> dict:
        return preprocess(rows, sampling_rate=SAMPLE_RATE, padding=True, return_attention_mask=True)

    time_encoding(settings, clips, prepare, sum(map(len, clips)) / SAMPLE_RATE, "seconds of audio")


def time_encoding(settings: EncoderSettings, inputs: list, prepare: Callable, amount: float, unit: str) -> None:
    """Both sides get sorted batches of the size of a worker's task, and run every layer in the same precision."""
    extractor, inputs, size = settings.load(), sorted(inputs, key=len, reverse=True), settings.rows_per_task
    device, dtype = extractor.encoder.device, extractor.encoder.dtype
    model = transformers.AutoModel.from_pretrained(settings.model, dtype=dtype).to(device)

    @torch.inference_mode()
    def plain(rows: list) -> None:
        tensors = {name: torch.from_numpy(np.array(x)) for name, x in prepare(rows).items()}
        tensors = {name: x.to(device, dtype if x.is_floating_point() else None) for name, x in tensors.items()}
        model(**tensors).last_hidden_state.mean(dim=1).cpu()

    rates = []
    for encode in (extractor.encode, plain):
        started = time.perf_counter()
        for start in range(0, len(inputs), size):
            encode(inputs[start : start + size])
        rates.append(amount / (time.perf_counter() - started))
    print(f"{settings.name}: {rates[0]:,.0f} {unit} a second in {dtype}. A plain script: {rates[1]:,.0f}")
