import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.device import computes_in_int8
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.encoders import calibration, int8
from sentifuse.pipeline.extraction import encode_jobs
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.text import LARGE_JOB, TextSettings
from sentifuse.pipeline.tasks import Job
from tests.workspace.driver import DEMO, demo_rows

pytestmark = pytest.mark.skipif(torch.cuda.is_available() or not computes_in_int8("cpu"), reason="needs an x86 CPU")

SETTINGS = TextSettings(
    model="FacebookAI/roberta-base", layers=(3, 4), prompt="{text}. It was <mask>.", pooling=("mask", "mean")
)
WHISPER = SpeechSettings(model="openai/whisper-tiny", layers=(2,), trim=True, pooling=("mean", "sequence"))
TEXTS = [row["text"] for row in demo_rows({f"synthetic0{n}": "train" for n in range(1, 5)})]


def relative_error(channels=256, outputs=48, seed=0):
    """Of a layer whose input has a large offset and a large spread in a few channels, as a transformer's has."""
    torch.manual_seed(seed)
    layer, spread, offset = (
        torch.nn.Linear(channels, outputs, bias=seed % 2 == 0),
        torch.ones(channels),
        torch.zeros(channels),
    )
    spread[0], offset[-1] = 30, 500
    sample, x = torch.randn(2, 3, 40, channels) * spread + offset
    with torch.no_grad():
        exact, rounded = layer(x), int8.Int8Linear(layer, sample.flatten(0, 1))(x)
    return ((rounded - exact).std() / (exact - exact.mean(dim=(0, 1))).std()).item()


@given(st.sampled_from([7, 24, 64, 82 * 32, 100]), st.integers(8, 70), st.integers(0, 100))
def test_a_layer_of_any_size_keeps_its_values_despite_outliers(channels, outputs, seed):
    assert relative_error(channels, outputs, seed) < 0.03


def largest_error_at_the_extremes():
    """Of random weights with the largest inputs, against the same integers multiplied exactly."""
    weights = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    plain = np.zeros(256, np.float32), np.ones(256, np.float32)
    rounded = int8._quantised(weights, *plain, int8._adds_pairs_in_16_bits())[0].int() - int8.ZERO_POINT
    product = int8._Product(rounded.to(torch.int8), torch.ones(64))(torch.full((8, 256), 255, dtype=torch.uint8))
    return (product - 127 * rounded.sum(dim=1)).abs().max().item()


def test_sums_do_not_saturate_without_vnni():
    printed = "int8._adds_pairs_in_16_bits(), largest_error_at_the_extremes(), relative_error()"
    code = f"from tests.pipeline.test_int8 import *; print({printed})"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    in_pairs, largest, error = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()
    assert in_pairs == "True"
    assert float(largest) == 0
    assert float(error) < 0.03


@pytest.fixture(scope="module")
def exact():
    return replace(SETTINGS, precision="exact").for_job(LARGE_JOB).load()


def test_a_large_job_runs_in_int8_under_the_same_recipe_and_meets_the_cosine_rule(exact):
    settings = SETTINGS.for_job(LARGE_JOB)
    assert settings.recipe_settings() == SETTINGS.recipe_settings()
    extractor = settings.load()
    assert (extractor.encoder.is_int8, exact.encoder.is_int8) == (True, False)
    rows, alone = extractor.encode(TEXTS), [extractor.encode([text])[0] for text in TEXTS]
    for view in SETTINGS.pooling:
        assert 0.99 < int8.centred_cosines(exact.encode(TEXTS), rows, view).min() < 0.99999
        assert int8.centred_cosines(rows, alone, view).min() > 0.99


@pytest.mark.parametrize("model", [WHISPER.model, "facebook/wav2vec2-base-960h"])
def test_speech_encoders_meet_the_cosine_rule_in_int8(model, monkeypatch):
    monkeypatch.setattr("sentifuse.pipeline.encoders.speech.computes_in_bf16", lambda _: False)
    settings = replace(WHISPER, model=model)
    fast, exact = settings.for_job(10**9).load(), replace(settings, precision="exact").load()
    waves = [exact.read([Clip(path)]) for path in sorted((DEMO / "clips/synthetic01").iterdir())]
    waves = [np.pad(wave, 4000) for wave in waves]  # digital silence
    assert fast.encoder.is_int8
    rows = exact.encode(waves), fast.encode(waves)
    assert min(int8.centred_cosines(*rows, view).min() for view in settings.pooling) > 0.99


def test_a_model_that_int8_harms_runs_as_a_small_job_does(monkeypatch):
    quantised = int8._quantised
    monkeypatch.setattr(int8, "_quantised", lambda *given: ((both := quantised(*given))[0] & 0xE0, both[1]))  # 3 bits
    extractor = SETTINGS.for_job(LARGE_JOB).load()
    assert not extractor.encoder.is_int8
    np.testing.assert_equal(extractor.encode(TEXTS), SETTINGS.for_job(1).load().encode(TEXTS))
    waves = calibration.sounds(16_000)
    np.testing.assert_equal(*(WHISPER.for_job(size).load().encode(waves) for size in (1, 10**9)))


@pytest.mark.parametrize("has_bf16", [False, True])
def test_without_bf16_only_the_kind_of_layer_that_int8_harms_stays_in_fp32(has_bf16, monkeypatch):
    monkeypatch.setattr(int8, "computes_in_bf16", lambda _: has_bf16)
    torch.manual_seed(0)
    blocks = [torch.nn.ModuleDict({kind: torch.nn.Linear(64, 64) for kind in ("firm", "frail")}) for _ in range(2)]
    inputs = torch.randn(40, 64)

    @torch.no_grad()
    def encode():
        outputs = (block["firm"](inputs) + (100 * block["frail"](inputs)).sin() for block in blocks)
        return [{"mean": sum(outputs).numpy()}]

    exact = encode()
    assert int8.convert(torch.nn.ModuleList(blocks), encode) != has_bf16
    for block in blocks:
        assert [isinstance(layer.forward, int8.Int8Linear) for layer in block.values()] == [not has_bf16, False]
    assert int8.centred_cosines(exact, encode(), "mean").min() > 0.999


def test_a_small_job_starts_no_cluster_unless_the_user_has_chosen_workers(monkeypatch, tiny_bert):
    settings = TextSettings(model=tiny_bert)
    monkeypatch.setattr("sentifuse.pipeline.cluster.run_tasks", None)
    monkeypatch.delenv("SENTIFUSE_WORKERS", raising=False)
    assert [outcome.keys for outcome in encode_jobs("words", settings, [Job("a", ("good",), 4)])] == [["a"]]
    assert settings.needs_cluster(LARGE_JOB)
    monkeypatch.setenv("SENTIFUSE_SCHEDULER", "named")
    assert settings.needs_cluster(4)
