"""Subtitles and ELAN files as label tables."""

import pympi
import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.labels import LabelTable
from sentifuse.targets.classes import Classes

SRT = "1\n00:00:01,000 --> 00:00:02,500\n<i>Fish</i> &amp;\nchips\n\n2\n01:00:03,000 --> 01:00:04,000\n42\n"
VTT = (
    "WEBVTT\n\nNOTE x\n\na-1\n00:01.000 --> 00:02.500 align:start\nFish &amp; chips\n\n1:00:03.000 --> 1:00:04.000\n42"
)


def rows(*paths):
    return [(u.id, u.media, u.start, u.end, u.speaker, u.text) for u in LabelTable.read(paths, {}).utterances]


@pytest.mark.parametrize(
    ("text", "name"),
    [(SRT, "talk.srt"), ("\ufeff\r\n" + SRT.replace("\n", "\r\n") + "\r\n\r\n", "talk.en.SRT"), (VTT, "talk.vtt")],
)
def test_each_cue_is_an_utterance_of_the_recording_of_that_name(saved, text, name):
    expected = [("talk/1000", "talk", 1, 2.5, "", "Fish & chips"), ("talk/3603000", "talk", 3603, 3604, "", "42")]
    assert rows(saved(text, name)) == expected


@pytest.mark.parametrize("cue", ["<v {}>So: yes", "{}: So: yes"])
def test_speakers_are_read_and_two_may_start_together(saved, cue):
    cues = "".join(
        f"\n00:01.000 --> 00:0{n}.000\n{cue.format(name)}\n" for n, name in enumerate(["Ann B", "Bo"] * 2, 2)
    )
    first, second, *_ = rows(saved("WEBVTT\n" + cues, "a.vtt"))
    assert (first, second) == (("a/1000", "a", 1, 2, "Ann B", "So: yes"), ("a/1001", "a", 1.001, 3, "Bo", "So: yes"))


def test_several_files_are_one_table_and_their_names_are_no_splits(saved):
    table = LabelTable.read([saved(SRT, "train ride.srt"), saved(VTT, "day 1.5.vtt")], {})
    assert [(u.dialogue, u.split) for u in table.utterances] == [("train ride", "")] * 2 + [("day 1.5", "")] * 2


@pytest.mark.parametrize(
    ("text", "name", "fault"),
    [
        (SRT.replace("03,000 -->", "03,000 ->"), "a.srt", "the cue after 00:00:01.000 are malformed"),
        (VTT.replace("03.000", "03,000"), "a.vtt", "line 9"),
        ("text,label\na,1\n", "a.srt", "can't be read as SRT"),
        ("<html>", "a.eaf", "can't be read as an ELAN file"),
    ],
)
def test_a_broken_file_is_refused_and_loses_no_cue(saved, text, name, fault):
    with pytest.raises(SentifuseError, match=fault):
        rows(saved(text, name))


@pytest.fixture
def elan():
    document = pympi.Elan.Eaf()
    document.add_linked_file("file:///C:/My%20study/first%20day.mp4", mimetype="video/mp4", time_origin=500)
    document.add_linguistic_type("code", "Symbolic_Association", timealignable=False)
    for name, annotations in {"Ann": [(0, 1000, "Hello"), (3000, 4000, "Fine")], "Bo": [(800, 2000, "Hi")]}.items():
        document.add_tier(name, part=name)
        for annotation in annotations:
            document.add_annotation(name, *annotation)
    return document


def emotions(document, path):
    document.to_file(path)
    return [u.label for u in LabelTable.read([path], {}).read_targets([Classes(columns=("emotion",))]).utterances]


def test_elans_tiers_of_speech_are_speakers_and_dependent_ones_are_columns(elan, tmp_path):
    for name, time, value in (("Ann", 900, "joy"), ("Bo", 900, "anger")):
        elan.add_tier(f"emotion@{name}", "code", parent=name)
        elan.add_ref_annotation(f"emotion@{name}", name, time, value)
    assert emotions(elan, path := tmp_path / "a.eaf") == ["joy", "anger", None]
    assert rows(path)[1] == ("first day/1300", "first day", 1.3, 2.5, "Bo", "Hi")


def test_a_code_with_times_of_its_own_goes_to_the_utterances_that_it_covers(elan, tmp_path):
    elan.add_tier("Emotion")
    elan.add_annotation("Emotion", 1100, 4200, "joy")
    assert emotions(elan, tmp_path / "a.eaf") == [None, "joy", "joy"]


def test_two_tiers_that_may_be_one_persons_speech_are_not_guessed_between(elan, tmp_path):
    elan.add_tier("gesture", part="Ann")
    elan.add_annotation("gesture", 100, 200, "nod")
    with pytest.raises(SentifuseError, match="either of the tiers 'Ann' and 'gesture'"):
        emotions(elan, tmp_path / "a.eaf")
