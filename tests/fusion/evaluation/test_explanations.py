import csv
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from sentifuse.errors import SentifuseError
from sentifuse.fusion.batch import Output
from sentifuse.fusion.evaluation.explanations import mean_contributions, players_of, shapley_values
from sentifuse.fusion.evaluation.inference import predict_rows
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.linear_path import CALIBRATION, build_head
from sentifuse.fusion.training.trainer import fit
from sentifuse.manifests.labels import read_labels
from sentifuse.manifests.media import Clip
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.pipeline.media.decoding import read_audio, read_frames
from tests.fusion.corpus import CPU, EVERY_KIND, WIDTHS, make_store
from tests.media import DEMO

ROWS, STREAMS = np.arange(12), {name: (name,) for name in WIDTHS}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rng, folder, labels = (
        np.random.default_rng(0),
        tmp_path_factory.mktemp("stores"),
        {"emotion": "joy", "acts": "asks"},
    )
    rows = (
        Utterance(str(n // 4), str(n), ("train", "valid")[n // 8], float(n), other_labels=labels) for n in range(12)
    )
    manifest = Manifest(rows, targets=EVERY_KIND)
    features = {name: {u.id: rng.normal(size=(3, width)) for u in manifest} for name, width in WIDTHS.items()}
    del features["face"]["1/5"]
    return manifest, {name: make_store(folder / name, rows, "sequence") for name, rows in features.items()}


@pytest.mark.parametrize("name", HEADS)
def test_the_parts_sum_to_every_targets_prediction_and_what_is_absent_gets_none(corpus, name):
    model = HEADS[name]()
    run = RunSettings(model=model, streams=STREAMS, window=dict.fromkeys(WIDTHS, 2) if model.axis == "turns" else {})
    data, heads = RunData(*corpus, run, CPU), []
    for seed in range(2):
        torch.manual_seed(seed)
        heads.append(head := build_head(run, data.widths, data.objective))
        for values in (head.get_buffer(CALIBRATION), *(x.data for x in head.parameters() if not x.any())):
            values.uniform_(0.1, 0.9)
    baseline, parts = shapley_values(heads, data, ROWS)
    seeds = [predict_rows(head, data, ROWS, 0) for head in heads]
    for target, own in data.objective.parts:
        values = [[r.probabilities or [r.prediction] for r in rows if r.target == target.name] for rows in seeds]
        np.testing.assert_allclose((baseline + parts.sum(axis=1))[:, own], np.mean(values, axis=0), atol=1e-4)
    assert players_of(data) == ["text", "audio", "face", *(["context"] if model.axis == "turns" else [])]
    assert np.abs(parts[5, 2]).max() < 1e-5 and np.abs(parts[::4, 3:]).max(initial=0) < 1e-5 < np.abs(parts[6, 2]).max()


class Interacting(torch.nn.Module):
    def forward(self, batch):
        text, audio, face = (batch.streams[name][:, -1, 0] for name in WIDTHS)
        return Output(text * audio + face * batch.streams["text"][:, 0, 0] * text + audio)


def test_they_are_the_mean_gains_over_every_order_of_unmasking(corpus):
    run = RunSettings(model=HEADS["late"](), streams=STREAMS, window={"text": 1}, targets=("valence",))
    batch = (data := RunData(*corpus, run, CPU)).batch(ROWS[2:3])
    x = [*(batch.streams[name][0, -1, 0].item() for name in WIDTHS), batch.streams["text"][0, 0, 0].item()]

    def value(shown):
        text, audio, face, context = (x[n] * (n in shown) for n in range(4))
        return (text * audio + face * context * text + audio) * data.scalings["label"].std.item()

    orders = list(itertools.permutations(range(4)))
    gains = [np.mean([value(o[: o.index(n) + 1]) - value(o[: o.index(n)]) for o in orders]) for n in range(4)]
    np.testing.assert_allclose(shapley_values([Interacting()], data, ROWS[2:3])[1][0, :, 0], gains, atol=1e-4)


@pytest.mark.parametrize("fault", [lambda mask: 1 / mask.sum(dim=1), lambda mask: mask.nonzero()[0, 0] + mask[:, 0]])
def test_a_head_of_ones_own_that_cannot_bear_masking_still_trains_and_says_why_it_is_not_explained(corpus, fault):
    data = RunData(
        *corpus, RunSettings(model=CustomHeadSettings(code="a.py:A"), streams=STREAMS, targets=("valence",)), CPU
    )
    (head := torch.nn.Module()).forward = lambda batch: Output(fault(batch.masks["text"]).float())
    assert mean_contributions([head], data, ROWS) == {}
    with pytest.raises(SentifuseError, match="fails when streams are masked"):
        shapley_values([head], data, ROWS)


def test_on_the_demo_each_label_is_put_down_to_the_stream_that_decides_it(tmp_path):
    """With features that are quick to make: a bag of words, the loudness, and the shape of the mouth."""
    manifest = read_labels(DEMO / "labels.csv")
    with (DEMO / "labels.csv").open() as file:
        cues = {f"{row['video_id']}/{row['clip_id']}": row["cue"] for row in csv.DictReader(file)}
    words = sorted({word for u in manifest for word in u.text.split()})
    clips = {u.id: Clip(DEMO / f"clips/{u.id}.mp4") for u in manifest}
    features = {
        "text": {u.id: [word in u.text.split() for word in words] for u in manifest},
        "audio": {id_: np.log(np.abs(read_audio([clip], 16_000)).max()) for id_, clip in clips.items()},
        "face": {id_: mouth(next(read_frames(clip, 1, 480))) for id_, clip in clips.items()},
    }
    stores = {name: make_store(tmp_path / name, rows) for name, rows in features.items()}
    run = RunSettings(model=HEADS["late"](), streams=STREAMS, window={"text": 1}, lr=0.005, input_decay=1, epochs=30)
    data = RunData(manifest, stores, replace(run, stream_dropout=0.15, patience=30), CPU)
    heads, rows = [fit(data, data.run, 0).head], np.r_[data.splits["valid"], data.splits["test"]]
    towards_label = shapley_values(heads, data, rows)[1][..., 0] * np.sign(data.labels[rows])
    by_cue = {cue: towards_label[[cues[data.ids[row]] == cue for row in rows]].mean(axis=0) for cue in cues.values()}
    found = {cue: players_of(data)[by_cue[cue].argmax()] for cue in ("words", "tone", "face", "previous")}
    assert found == {"words": "text", "tone": "audio", "face": "face", "previous": "context"}, by_cue
    sizes = np.abs(shapley_values(heads, data, rows)[1][..., 0]).mean(axis=0)
    assert list(mean_contributions(heads, data, rows)["label"].values()) == pytest.approx(sizes.tolist())


def mouth(image):
    """How the lips curve: the height of their middle over that of their corners."""
    down, across = np.nonzero(np.abs(image - np.array([110, 30, 35])).max(axis=2) < 20)
    down, across = (x[down > len(image) / 2] for x in (down, across))
    return np.polyfit(across, down, 2)[0] if len(set(across)) > 2 else 0
