"""Speakers, whole dialogues and future turns on a head's time axis."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from sentifuse.fusion.heads.gcmn.settings import GCMNSettings
from sentifuse.fusion.settings import MOST_TURNS, WHOLE_DIALOGUE, RunSettings
from sentifuse.fusion.training.inputs import LABEL, RunData
from sentifuse.fusion.training.outputs import predict_outputs
from sentifuse.fusion.training.scaling import Scaling
from sentifuse.fusion.training.trainer import fit
from sentifuse.manifests.utterances import SPLITS, Manifest, Utterance
from tests.fusion.corpus import CPU, make_store

AS_IT_IS = Scaling(np.zeros(1, np.float32), np.ones(1, np.float32))


def data_of(folder, utterances, values, window, **settings):
    store = make_store(folder, {u.id: [value] for u, value in zip(utterances, values, strict=True)})
    run = RunSettings(model=GCMNSettings(width=8), streams={"text": ("text",)}, window={"text": window}, **settings)
    return RunData(Manifest(utterances), {"text": store}, run, CPU, {LABEL: AS_IT_IS, "text:mean": AS_IT_IS})


def steps(data, position):
    """One utterance's steps, with None where they are masked."""
    batch = data.batch(np.array([position]))
    values = batch.streams["text"][0].sum(dim=-1).tolist()
    return [value if shown else None for value, shown in zip(values, batch.masks["text"][0], strict=True)]


TALK = [
    Utterance("a", str(n), "train", 0.0, speaker=name) for n, name in enumerate(["Ann", "Bo", "ann", "Cy", "Ann", "Bo"])
]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"speakers": "own"}, [1, 4]),
        ({"speakers": "others"}, [2, 4]),
        ({"speakers": "apart"}, [2, 1, 4]),
        ({"speakers": "own", "context": "turns"}, [0, None, 2, None, 4]),
        ({"speakers": "others", "context": "turns"}, [None, 1, None, 3, 4]),
        ({"future": 3}, [5, 1.5, 4]),
        ({"future": 1, "speakers": "apart"}, [5, None, 2, 1, 4]),
    ],
)
def test_whose_turns_are_the_context(tmp_path, settings, expected):
    assert steps(data_of(tmp_path, TALK, range(6), 4, **settings), 4) == expected


def test_with_the_speakers_apart_a_head_sees_which_is_which(tmp_path):
    batch = data_of(tmp_path, TALK, range(1, 7), 3, speakers="apart", context="turns").batch(np.array([4]))
    assert batch.same_speaker.tolist() == [[False, True, False, True]]
    assert batch.streams["text"].tolist() == [[[2, 0], [0, 3], [4, 0], [0, 5]]]


def test_a_future_turn_of_a_later_split_stays_hidden(tmp_path):
    talk = [replace(u, split=split) for u, split in zip(TALK, ["train", "test", "valid", "train"], strict=False)]
    data = data_of(tmp_path, talk, range(4), 0, future=3)
    assert [steps(data, position)[0] for position in range(4)] == [3, 2.5, 3, None]


@pytest.mark.parametrize("speakers", ["all", "own", "others"])
@pytest.mark.parametrize("context", ["pooled", "turns"])
def test_a_whole_dialogue_holds_every_earlier_turn_that_may_be_seen_once(tmp_path, context, speakers):
    rng = random.Random(0)
    talks = [
        Utterance(name, str(turn), rng.choice(SPLITS), 0.0, speaker=rng.choice("xyz"))
        for name, length in (("a", 3), ("b", MOST_TURNS + 30), ("c", 5))
        for turn in range(length)
    ]
    values = np.array([rng.uniform(-1, 1) for _ in talks])
    data = data_of(tmp_path, talks, values, WHOLE_DIALOGUE, context=context, speakers=speakers)
    for position in range(len(talks)):
        earlier = data.manifest.context(position, position, speakers=speakers)
        real = [turn for turn in earlier if context == "turns" and position - turn <= MOST_TURNS]
        pooled = [values[turn] for turn in earlier if turn not in real]
        first, *others = steps(data, position)
        assert first == (pytest.approx(np.mean(pooled), abs=1e-5) if pooled else None)
        assert [x for x in others if x is not None] == pytest.approx(values[[*real, position]], abs=1e-6)


def test_a_short_history_costs_few_steps_and_predicts_as_it_does_beside_a_long_one(tmp_path):
    talk = [Utterance("a", str(turn), "test") for turn in range(3 * MOST_TURNS)]
    data = data_of(tmp_path, talk, np.sin(np.arange(len(talk))), WHOLE_DIALOGUE, context="turns")
    assert [len(steps(data, position)) for position in (3, 150, 299)] == [5, MOST_TURNS + 2, MOST_TURNS + 2]
    head = data.run.model.build(data.widths).eval()
    alone, beside = (head(data.batch(np.array(rows))).prediction[0] for rows in ([3], [3, 299]))
    torch.testing.assert_close(alone, beside)


def test_gcmn_learns_what_the_speaker_said_before_only_if_it_can_tell_the_speakers_apart(tmp_path):
    """Each dialogue has two turns before the labelled one, in either order. The label is the speaker's own."""
    rng, talks, values = random.Random(0), [], []
    for number, split in enumerate(["train"] * 300 + ["valid"] * 60):
        said = {name: rng.choice([-1, 1]) for name in rng.sample("xy", 2)}
        talks += [Utterance(str(number), str(turn), split, speaker=name) for turn, name in enumerate(said)]
        talks.append(Utterance(str(number), "2", split, float(said["x"]), speaker="x"))
        values += [*said.values(), 0]
    errors = []
    for speakers in ("all", "apart"):
        settings = {"context": "turns", "speakers": speakers, "lr": 0.01, "input_decay": 0, "epochs": 10}
        data = data_of(tmp_path / speakers, talks, values, WHOLE_DIALOGUE, **settings)
        valid = data.labelled["valid"]
        errors.append(np.abs(predict_outputs(fit(data, data.run, 0).head, data, valid) - data.labels[valid]).mean())
    assert errors[0] > 0.35 > errors[1]
