"""A key always stands for the same values. This fails when an extractor, or the decoding, changes without saying so.

To say so, add a fix to sentifuse/pipeline/fixes.py or raise the extractor's version. That gives the rows new keys,
which `python -m tests.pipeline.test_stored_values` adds to the record. It never changes the values of an old key.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file, save_file

from sentifuse.manifests.media import Clip
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.extractors import EXTRACTORS
from sentifuse.pipeline.extractors.acoustics import AcousticSettings
from sentifuse.pipeline.extractors.clip_checks import CheckSettings
from sentifuse.pipeline.extractors.face import FaceSettings
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.table import TableSettings
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from sentifuse.pipeline.lora import Labels, adapt
from sentifuse.pipeline.media.decoding import media_info
from sentifuse.pipeline.settings import EncoderSettings
from sentifuse.pipeline.tasks import Job, run_jobs
from sentifuse.workspace.corpus.contents import Content, clip_content, text_contents
from sentifuse.workspace.corpus.recordings import ClipSource
from sentifuse.workspace.features.requests import make_request, recipe_of
from tests.media import DEMO, TINY, save_tiny_bert, save_tiny_speech, tone, write_clip, write_recording

RECORD = Path(__file__).with_name("stored_values.json")
TEXTS = ["It was good.", "i hated the film", "very " * 40 + "bad"]
EVERY_POOLING = ("mean", "std", "sequence")
FEATURES = {
    "text": TextSettings(model="bert", prompt="{text}. <mask>", pooling=("mask", "first", *EVERY_POOLING)),
    "adapted": TextSettings(model="bert", adapt=Adaptation(rank=2, epochs=2, lr=0.01), trained_on="texts"),
    "speech": SpeechSettings(model="wav2vec2", layers=(1, 2), pooling=EVERY_POOLING),
    "acoustics": AcousticSettings(pooling=EVERY_POOLING),
    "face": FaceSettings(model="vit", size=32, rate=4, pooling=EVERY_POOLING),
    "checks": CheckSettings(),
    "table": TableSettings(file="", pooling=EVERY_POOLING),
}
OWN_TESTS = {"pyfeat", "imported"}  # py-feat's release is in its recipe, and an import is pooled as a table is


def make_inputs(folder):
    """Weights come from NumPy's generator, which no release of torch or transformers changes."""
    save_tiny_bert(folder / "bert")
    save_tiny_speech(folder / "wav2vec2", "wav2vec2")
    transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **TINY)).save_pretrained(folder / "vit")
    (folder / "vit/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.2] * 3}))
    for name in ("bert", "wav2vec2", "vit"):
        config, rng = json.loads((folder / name / "config.json").read_text()), np.random.RandomState(0)
        config |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        (folder / name / "config.json").write_text(json.dumps(config))
        saved = sorted(load_file(path := folder / name / "model.safetensors").items())
        save_file(
            {key: rng.normal(x.ndim == 1, 0.2, x.shape).astype(np.float32) for key, x in saved}, path, {"format": "pt"}
        )

    video = DEMO / "clips/synthetic19/4.mp4"
    with av.open(str(video)) as source, av.open(str(folder / "late.ts"), "w") as target:  # its clock starts at 3 s
        streams = {stream: target.add_stream_from_template(stream) for stream in source.streams}
        for packet in (packet for packet in source.demux() if packet.size):
            packet.pts, packet.dts = (time + round(3 / packet.time_base) for time in (packet.pts, packet.dts))
            packet.stream = streams[packet.stream]
            target.mux(packet)
    stereo = write_clip(folder / "stereo.wav", np.stack([tone(1, 150, 44_100), tone(1, 320, 44_100)]), rate=44_100)
    (folder / "broken.mp4").write_bytes(b"not a clip")
    clips = [Clip(video), Clip(video, 0.5, 1.5), Clip(video, 1.2, 2.2), Clip(folder / "late.ts", 1.2, 2.2)]
    write_recording(folder / "gap.mkv", "flac", gap=(0.4, 0.7), seconds=1)
    write_recording(folder / "tracks.mkv", "flac", tracks=2, seconds=1)
    clips += [Clip(folder / "gap.mkv"), Clip(folder / "tracks.mkv")]
    return [*clips, Clip(stereo, channel=2), Clip(folder / "broken.mp4")]


def stored(name, folder, clips):
    """By key: a few numbers that depend on every value of the row, or the reason that it has none."""
    settings = replace(FEATURES[name], context=2)
    if isinstance(settings, EncoderSettings):
        settings = replace(settings, precision="exact")
    if settings.reads == "text":
        manifest = Manifest(Utterance("a", str(n), "train", text=text) for n, text in enumerate(TEXTS))
        contents = text_contents(manifest, settings)
    elif settings.reads == "table":
        manifest, contents = Manifest([Utterance("a", "0", "train")]), {"a/0": Content("", [[1, 2], [np.nan, 5]])}
    else:
        rows = [
            Utterance("a", str(n), "train", None, "", "", "", c.start, c.end, c.channel) for n, c in enumerate(clips)
        ]
        manifest = Manifest(rows)
        contents = {
            u.id: clip_content(ClipSource(clip, clip.path.name, media_info(clip.path)), settings.reads)
            for u, clip in zip(rows, clips, strict=True)
        }
        settings = replace(settings, context=0) if name == "checks" else settings
    request = make_request(manifest, settings, recipe_of(settings), contents)
    if isinstance(settings, EncoderSettings):
        settings = replace(settings, model=str(folder / settings.model))
    if name == "adapted":
        adapt(settings, TEXTS, Labels(np.float32([[2], [-2], [-1]])), folder / "adapter", lambda *_: None)
        settings = replace(settings, adapter_file=str(folder / "adapter"))
    outcome = run_jobs(settings.load(), [Job(key, turns, 1) for key, turns in request.turns.items()])
    return outcome.unreadable | {key: summary(views) for key, views in outcome.rows.items()}


def summary(views):
    numbers = []
    for _, values in sorted(views.items()):
        squashed = np.arcsinh(np.nan_to_num(values, nan=-1)).ravel()  # so that no one measure drowns the others
        weights = np.random.RandomState(0).normal(size=(2, len(squashed))) / np.sqrt(len(squashed))
        numbers += [*values.shape, *(weights @ squashed).round(4).tolist()]
    return numbers


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return (folder := tmp_path_factory.mktemp("inputs")), make_inputs(folder)


@pytest.mark.parametrize("name", FEATURES)
def test_a_key_holds_the_values_that_it_always_held(name, inputs):
    record = json.loads(RECORD.read_text())
    for key, values in stored(name, *inputs).items():
        assert key in record, "a new key: see this file's docstring"
        assert values == pytest.approx(record[key], abs=0.003), "other values under an old key: see the docstring"


def test_every_extractor_is_recorded():
    assert set(EXTRACTORS) <= {settings.name for settings in FEATURES.values()} | OWN_TESTS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        clips, record = make_inputs(Path(scratch)), json.loads(RECORD.read_text())
        record = {key: x for name in FEATURES for key, x in stored(name, Path(scratch), clips).items()} | record
    lines = (f"{json.dumps(key)}: {json.dumps(values)}" for key, values in sorted(record.items()))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
