"""Everything that would run on a GPU, on the simulated device. test_device.py runs this file."""

import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sentifuse.device import default_device
from sentifuse.errors import SentifuseError
from sentifuse.fusion.evaluation.insights import gather_insights
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.gcmn import kernel
from sentifuse.fusion.heads.gcmn.scan import scan_last
from sentifuse.fusion.settings import WHOLE_DIALOGUE, Perturbation, RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.linear_path import build_head
from sentifuse.fusion.training.losses import TOTAL
from sentifuse.fusion.training.outputs import predict_outputs
from sentifuse.fusion.training.trainer import fit, training_losses
from sentifuse.manifests.media import Clip
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.extractors.face import FaceSettings
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from sentifuse.pipeline.lora import Labels, adapt
from sentifuse.pipeline.transcribing.transcriber import Transcriber
from sentifuse.workspace.predicting import Predictor
from tests.device.simulated import CPU, DEVICE, Simulation
from tests.fusion.corpus import EVERY_KIND, WIDTHS, make_store, ready_to_train
from tests.media import FACE_CLIP, face_image, save_tiny_speech, tone


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr("sentifuse.device._gpu", lambda: DEVICE)
    with torch.autograd.set_multithreading_enabled(False), Simulation() as simulation:
        yield simulation


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("stores")
    rows = (
        Utterance(
            f"d{n // 6}",
            str(n % 6),
            split,
            rng.normal(),
            speaker="ab"[n % 2],
            other_labels={"emotion": EVERY_KIND[1].classes[n % 3], "acts": ("asks", "none", "laughs", "none")[n % 4]},
        )
        for n, split in enumerate(["train"] * 24 + ["valid"] * 12 + ["test"] * 12)
    )
    manifest = Manifest(rows, targets=EVERY_KIND).with_fitted_targets()
    steps = {name: {u.id: rng.normal(size=(rng.integers(1, 5), w)) for u in manifest} for name, w in WIDTHS.items()}
    return manifest, {name: make_store(folder / name, rows, "sequence") for name, rows in steps.items()}


def run_of(head, **changes):
    streams = {name: (name,) for name in WIDTHS}
    settings = {"seeds": 1, "epochs": 1, "batch_size": 8, "stream_dropout": 0.2} | changes
    return RunSettings(model=HEADS[head](), streams=streams, **settings)


def test_the_simulation_is_as_strict_as_a_gpu(device):
    x = torch.ones(3).to(default_device())
    with pytest.raises(RuntimeError, match="two devices"):
        x + torch.ones(3)
    with pytest.raises((TypeError, RuntimeError)):
        x.numpy()
    assert not device.waits
    assert (x.sum().item(), x.tolist(), len(x[x > 0])) == (3, [1, 1, 1], 3)
    assert len(device.waits) == 3


TURNS = {"context": "turns", "window": {"text": WHOLE_DIALOGUE, "audio": 2}, "speakers": "apart", "future": 1}
LINEAR_PATH = {"linear_path": 0.3, "targets": ("valence",)}


@pytest.mark.parametrize(
    ("head", "changes"),
    [*((head, LINEAR_PATH if head == "decision" else {}) for head in HEADS), ("gcmn", TURNS | LINEAR_PATH)],
)
def test_a_head_trains_without_waiting_for_the_host_and_predicts_as_on_the_cpu(device, corpus, head, changes):
    data, waits = RunData(*corpus, run := run_of(head, **changes), default_device()), []
    trained = fit(data, run, 0, lambda *_: waits.append(len(device.waits))).head
    assert all(weights.device == DEVICE for weights in trained.parameters())
    passes = np.reshape(waits[:-1], (-1, 3))  # the last call ends the seed
    assert run.model.closed_form or (len(passes) and not np.ptp(passes, axis=1).any())

    noise, rows = Perturbation(noise={"audio": 0.5}, drop=("face",)), data.splits["test"]
    there = predict_outputs(trained, data.perturbed(noise, 0), rows)
    assert len(gather_insights([trained], data, "test").arrays["labels"]) == len(rows)
    here = predict_outputs(trained.to(CPU), RunData(*corpus, run, CPU).perturbed(noise, 0), rows)
    np.testing.assert_allclose(there, here, atol=1e-4)


@pytest.mark.parametrize(
    ("head", "changes"), [*((head, {}) for head in HEADS if not HEADS[head].closed_form), ("gcmn", TURNS)]
)
def test_a_step_copies_nothing_from_the_host_as_a_cuda_graph_demands(device, corpus, head, changes):
    data = RunData(*corpus, run := run_of(head, loss="ccc", linear_path=0.3, **changes), DEVICE)
    network = ready_to_train(build_head(run, data.widths, data.objective).to(DEVICE), 24)
    batch = replace(data.batch(data.splits["train"], epoch=0), epoch=torch.zeros((), device=DEVICE))
    batch = replace(batch, rows=torch.arange(24).to(DEVICE))
    assert device.uploads
    device.uploads.clear()
    training_losses(network, run, batch)[TOTAL].backward()
    assert device.uploads == []


def test_out_of_memory_halves_a_prediction_batch_but_stops_training(device, corpus, monkeypatch):
    data = RunData(*corpus, run := run_of("late", batch_size=24), default_device())
    head, rows = fit(data, run, 0).head, np.arange(48)
    whole = predict_outputs(head, data, rows)

    def needs_memory(_, inputs):
        if len(inputs[0].ids) > 5:
            raise torch.OutOfMemoryError

    head.register_forward_pre_hook(needs_memory)
    np.testing.assert_allclose(predict_outputs(head, data, rows), whole, atol=1e-5)
    monkeypatch.setattr(type(head), "forward", lambda self, batch: needs_memory(self, [batch]))
    with pytest.raises(SentifuseError, match="Lower the run's `batch_size`"):
        fit(data, run, 0)


def on_both(monkeypatch, work):
    there = work()
    monkeypatch.setenv("SENTIFUSE_DEVICE", "cpu")
    return there, work()


TEXTS = ["it was good", "i hated the film , very very bad", "fine", "not bad " * 30]


@pytest.mark.parametrize("kind", ["text", "wav2vec2", "data2vec-audio", "whisper", "face"])
def test_an_encoder_gives_what_it_does_on_the_cpu(device, monkeypatch, tmp_path, tiny_bert, kind):
    common, inputs = (
        {"precision": "exact", "layers": (1,), "pooling": ("mean", "std", "sequence")},
        [tone(0.3), tone(1)],
    )
    if kind == "text":
        common["pooling"] += ("mask", "first")
        settings, inputs = TextSettings(model=tiny_bert, prompt="{text} <mask>", **common), TEXTS
    elif kind == "face":
        settings = FaceSettings(model="facebook/dinov2-small", size=112, **common)
        inputs = [[face_image()[:112, :112], None]]
    else:
        model = "openai/whisper-tiny" if kind == "whisper" else save_tiny_speech(tmp_path, kind)
        settings = SpeechSettings(model=model, trim=True, **common)
    there, here = on_both(monkeypatch, settings.load)
    assert (there.encoder.device, here.encoder.device) == (DEVICE, CPU)
    torch.testing.assert_close(there.encode(inputs), here.encode(inputs), atol=1e-3, rtol=0, equal_nan=True)


def test_out_of_memory_halves_an_encoders_batch(device, tiny_bert):
    extractor = TextSettings(model=tiny_bert, precision="exact").load()
    whole = extractor.encode(TEXTS)
    device.most_numbers = 2500
    torch.testing.assert_close(extractor.encode(TEXTS), whole, atol=1e-5, rtol=0)
    assert extractor.tokens.size < 100
    device.most_numbers = 10
    with pytest.raises(SentifuseError, match="even for one row"):
        extractor.encode(TEXTS)


def test_an_adapter_is_tuned_as_on_the_cpu(device, monkeypatch, tmp_path, tiny_bert):
    plan = Adaptation(rank=2, depth=1, epochs=2, lr=0.01)
    settings = TextSettings(model=tiny_bert, layers=(2,), precision="exact", adapt=plan)
    monkeypatch.setattr("torch.nn.Module.train", lambda module, mode=True: module.apply(_without_dropout))

    def tuned():
        adapt(settings, TEXTS, Labels(np.float32([[1], [-1], [0], [2]])), tmp_path / "adapter", lambda *_: None)
        return replace(settings, adapter_file=str(tmp_path / "adapter")).load().encode(TEXTS)

    there, here = on_both(monkeypatch, tuned)
    torch.testing.assert_close(there, here, atol=1e-3, rtol=0)
    assert not np.allclose(there[0]["mean"], settings.load().encode(TEXTS)[0]["mean"], atol=1e-3)


def _without_dropout(module):
    module.training = False


def test_whisper_transcribes_as_on_the_cpu(device, monkeypatch):
    monkeypatch.setattr("sentifuse.pipeline.transcribing.network.best_dtype", lambda *_: torch.float32)
    there, here = on_both(monkeypatch, lambda: Transcriber("openai/whisper-tiny", "en"))
    waveform = here.read(Clip(FACE_CLIP))
    assert there.whisper.model.device == DEVICE
    assert there([waveform]) == here([waveform]) != [None]


def test_a_run_predicts_as_on_the_cpu(device, monkeypatch, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats/workspace-0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project/study")
    there, here = on_both(monkeypatch, lambda: Predictor("runs/late")(text="a very good film")[0].prediction)
    assert device.operations
    assert there == pytest.approx(here, abs=0.02)


@pytest.mark.parametrize("fault", [None, ImportError, RuntimeError, "wrong values"])
def test_mamba_ssms_kernel_is_used_only_to_predict_and_only_if_it_works(device, monkeypatch, capsys, fault):
    def selective_scan_fn(x, delta, a, b, c):
        if isinstance(fault, type):
            raise fault
        y = scan_last(x.mT, delta.mT, a.T, b.mT, c[..., -1])[..., None]
        return 2 * y if fault else y

    interface = SimpleNamespace(selective_scan_fn=selective_scan_fn)
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", interface)
    monkeypatch.setattr(kernel, "find_spec", lambda _: True)
    kernel._kernel_works.cache_clear()
    assert kernel.choose_scan(scan_last, DEVICE, 9, 16) is scan_last
    with torch.no_grad():
        assert kernel.choose_scan(scan_last, DEVICE, 9, 16) is (scan_last if fault else kernel.kernel_scan_last)
    assert ("uses its own scan" in capsys.readouterr().err) == bool(fault)
