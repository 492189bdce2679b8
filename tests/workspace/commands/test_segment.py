import csv

import numpy as np
import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.labels import LabelTable
from sentifuse.pipeline.transcribing import segments, transcriber
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.commands.segment import segment_recordings
from tests.media import TINY_WHISPER, demo_speech, joined, shared_words, tone, write_clip
from tests.workspace.driver import Driver

TEXTS, SOUNDS = zip(*demo_speech("synthetic01", (2, 3, 4)), strict=True)


def segment(source, output, model="", channel=None):
    said = "\n".join(segment_recordings(source, output, model, "en", channel))
    with output.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file)), said


@pytest.mark.parametrize("pause", [0.2, 1])
def test_it_cuts_between_sentences_even_where_the_pause_is_short(tmp_path, pause):
    sound, times = joined(SOUNDS, pause)
    rows, _ = segment(write_clip(tmp_path / "talk.wav", sound), tmp_path / "table.csv", TINY_WHISPER)
    assert [list(row) for row in rows] == [["file", "start", "end", "text"]] * 3
    for row, text, (start, end) in zip(rows, TEXTS, times, strict=True):
        assert start - pause <= float(row["start"]) <= start + 0.03
        assert end - 0.03 <= float(row["end"]) <= end + pause + 0.05
        assert row["file"] == "talk.wav" and shared_words(row["text"], text) > 0.7


def test_a_sentence_stays_whole_across_hesitations_unless_it_grows_too_long():
    said = [(0, 2, 1, "Well,"), (2.5, 4, 1, "I..."), (4.5, 6, 1, "asked Dr."), (6.2, 7, 1, "No."), (7.2, 8, 1, "And")]
    said += [(8.2, 9, 2, "Then"), (12, 17, 2, "a"), (17.2, 20, 2, "b"), (21, 26, 2, "c")]
    found = segments.as_utterances([segments.Segment(*one) for one in reversed(said)])
    assert found == [(0, 7, 1, "Well, I... asked Dr. No."), said[4], said[5], (12, 20, 2, "a b"), said[8]]


def test_a_word_between_a_sentences_end_and_a_pause_goes_with_the_next_sentence():
    sound = np.concatenate([tone(2), 0 * tone(0.1), tone(0.4)])
    words = [transcriber.Word(" Good.", 0, 2, 1), transcriber.Word(" And", 2.1, 2.5, 2.2)]
    first = segments._segments(segments.Stretch(0, 2.5, 0, True), sound, words)
    found = segments.as_utterances([*first, segments.Segment(3, 4, 0, "then bad.")])
    assert [one.text for one in found] == ["Good.", "And then bad."] and 2 < found[1].start < 2.1


@pytest.mark.slow
def test_music_that_fools_the_voice_detector_gets_no_row(tmp_path):
    notes = [(tone(0.4, hertz) + tone(0.4, 1.5 * hertz)) * np.hanning(6400) for hertz in (262, 330, 392) * 3]
    music = np.concatenate([np.random.default_rng(0).normal(0, 0.03, 48_000), *notes], dtype=np.float32)
    path = write_clip(tmp_path / "talk.wav", np.concatenate([music, joined(SOUNDS, 1)[0]]))
    (cut, quiet), (heard, said) = (segment(path, tmp_path / f"{n}.csv", m) for n, m in enumerate(["", TINY_WHISPER]))
    assert (len(cut), len(heard), "left out" in quiet) == (4, 3, False)
    assert f"Sounds with no words are left out: 1, at {float(cut[0]['start']):.0f} s" in said


def test_an_interrupted_run_goes_on_and_hears_nothing_twice(tmp_path, monkeypatch):
    path, heard = write_clip(tmp_path / "in/talk.wav", joined(SOUNDS, 1)[0]), []

    def hear(_, waveforms, is_speech=True):
        if not waveforms:
            return []
        heard.append(len(waveforms[0]))
        if len(heard) == 3:
            raise KeyboardInterrupt
        return [[transcriber.Word(f"={len(waveforms[0])}.", 0, 1, 0.5)]]

    monkeypatch.setattr(segments, "CLIPS_AT_ONCE", 1)
    monkeypatch.setattr(segments, "WINDOW_SECONDS", 1)
    monkeypatch.setattr(transcriber.Transcriber, "words", hear)
    with pytest.raises(KeyboardInterrupt):
        segment(path, tmp_path / "table.csv", TINY_WHISPER)
    rows, _ = segment(path, tmp_path / "table.csv", TINY_WHISPER)
    assert [row["text"] for row in rows] == [f"'={samples}." for samples in heard[:3]] and len(heard) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "table.csv"]


def test_new_recordings_are_added_to_a_table_that_is_being_labelled(tmp_path, saved):
    folder, mine = tmp_path / "in", "Label;File;Start;End;Text\r\n1,5;a.wav;1;2;Mine"
    write_clip(folder / "a.wav", joined(SOUNDS, 1)[0])
    write_clip(folder / "hum.wav", tone(3, 50))
    turns = [joined([sound * (n % 2 == own) for n, sound in enumerate(SOUNDS)], 1)[0] for own in (0, 1)]
    write_clip(folder / "day 2/b.wav", np.stack(turns))
    (folder / "c.mp4").write_text("not a clip")
    with pytest.raises(SentifuseError, match=r"c\.mp4: can't be decoded"):
        segment(folder, table := saved(mine))
    (folder / "c.mp4").unlink()
    before, said = table.read_bytes(), segment(folder, table)[1]
    assert "b.wav: in the table already" in said and "hum.wav: no speech was heard" in said
    assert table.read_bytes() == before and b";speaker;speaker_channel\r\n1,5;a.wav;1;2;Mine;;\r\n" in before
    found = [(u.media, u.speaker, u.channel) for u in LabelTable.read([table], {}).utterances]
    assert found[1:] == [("day 2/b.wav", f"day 2/b-{channel}", channel) for channel in (1, 2, 1)]


@pytest.mark.parametrize(
    ("source", "output", "fault"),
    [
        ("hum.wav", "table.csv", "No speech was heard"),
        ("nothing.wav", "table.csv", "does not exist"),
        ("hum.wav", "table.xlsx", "ends in .csv or .tsv"),
        ("hum.wav", "other.csv", "adds only to a table with the columns"),
    ],
)
def test_what_cannot_be_done_is_explained_and_writes_nothing(tmp_path, saved, source, output, fault):
    write_clip(tmp_path / "hum.wav", tone(2, 50))
    other = saved("text,label\na,1\n", "other.csv")
    with pytest.raises(SentifuseError, match=fault):
        segment(tmp_path / source, tmp_path / output)
    assert len(list(tmp_path.iterdir())) == 2 and other.read_text() == "text,label\na,1\n"


def test_a_workspace_is_extracted_before_its_labels_come_and_then_trains_at_once(tmp_path):
    for number in range(6):
        write_clip(tmp_path / f"in/{number}.wav", joined(SOUNDS, 1)[0] * (0.4 + number / 10))
    segment(tmp_path / "in", tmp_path / "table.csv")
    notes = init_workspace(tmp_path / "study", tmp_path / "table.csv", tmp_path / "in", preset="best")
    assert notes[-1].endswith("sentifuse audit && dvc repro extract")
    with (study := Driver(tmp_path / "study", forks=True)).params() as params:
        params["features"] = {"voice": {"extractor": "acoustics", "measures": ["mfcc"], "mfccs": 4}}
        params["runs"] = {"linear": {"head": "ridge", "streams": {"audio": "voice"}, "seeds": 1}}
    assert "With no label" in study.run("sentifuse", "audit")
    done = study.repro(fails=True)
    assert done.counts == {"voice": (18, 0, 0)} and "has no labels yet" in done.output

    with study.labels() as rows:
        for number, row in enumerate(rows):
            row["label"] = ("joy", "anger")[number % 2]
    assert "label: {kind: class}" in study.repro(fails=True).output
    with study.params() as params:
        params["dataset"]["targets"] = {"label": {"kind": "class"}}
    assert study.repro("train").stages == {"plan", "train@linear"}


def test_a_table_with_a_column_that_may_be_its_labels_is_not_taken_for_unlabelled(tmp_path, saved):
    table = saved("text,valence\n" + "".join(f"Line {n},{n}\n" for n in range(30)))
    with pytest.raises(SentifuseError, match=r"--column label=valence\. If there are no labels yet"):
        init_workspace(tmp_path / "a", table)
    init_workspace(tmp_path / "a", table, columns={"label": ""}, given={"folds": 3})
    assert (tmp_path / "a/data/labels.csv").read_text().startswith("text,valence,label\nLine 0,0,\n")
    assert "Utterances" in Driver(tmp_path / "a", forks=True).run("sentifuse", "audit")
