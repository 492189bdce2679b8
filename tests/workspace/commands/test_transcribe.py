import shutil
from functools import partial

import numpy as np
import pytest

from sentifuse.manifests import labels
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.decoding import read_audio
from sentifuse.pipeline.transcribing import clips as transcription
from sentifuse.pipeline.transcribing import transcriber as whisper
from sentifuse.workspace.commands import transcribe
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.commands.transcribe import transcribe_table
from sentifuse.workspace.config.params import read_params
from tests.media import DEMO, shared_words, tone, write_clip
from tests.media import TINY_WHISPER as TINY
from tests.workspace.driver import Driver, demo_rows

read_labels = partial(labels.read_labels, split_seed=0)

SPOKEN = [row["text"] for row in demo_rows({"synthetic01": "train"})]


def test_a_workspace_with_no_transcripts_gets_them_and_its_text_features(tmp_path, saved):
    clips = shutil.copytree(DEMO / "clips/synthetic01", tmp_path / "clips")
    write_clip(clips / "quiet.wav", 0 * tone(1))
    table = "My corpus\nFile;Label;Split;Notes\n1.mp4;1,5;train;keep\n2.mp4;-1;valid;\nquiet.wav;0;train;\n"
    assert "`sentifuse transcribe`" in init_workspace(tmp_path / "new", saved(table), clips)[-2]
    driver = Driver(tmp_path / "new", forks=True)
    said = driver.run("sentifuse", "transcribe", "--model", TINY, "--language", "en")
    assert "quiet/1 stays empty: it is silent" in said
    assert "2 transcribed, 0 kept, 1 still empty" in said
    assert (
        (driver.root / "data/labels.csv")
        .read_text()
        .startswith("My corpus\nFile;Label;Split;Notes;text\n1.mp4;1,5;train;keep;")
    )
    first, second, _ = read_labels(driver.root / "data/labels.csv")
    assert min(shared_words(first.text, SPOKEN[0]), shared_words(second.text, SPOKEN[1])) > 0.6
    assert "&id" not in (driver.root / "params.yaml").read_text()
    runs = read_params(driver.root / "params.yaml").runs
    assert (list(runs["gcmn"].streams), list(runs["text"].streams)) == (["text", "audio", "face"], ["text"])


def test_an_interrupted_run_keeps_its_work_and_the_users_corrections(saved, monkeypatch):
    path, calls = saved("file,text,label\n1.mp4,,1\n2.mp4,Mine,1\n3.mp4,,1\n4.mp4,,1\n5.mp4,,1\n"), []

    def hear(_, waveforms):
        calls.append(len(waveforms))
        if len(calls) == 2:
            path.write_text(path.read_text().replace("1.mp4,,", "1.mp4,Corrected,"))
            raise KeyboardInterrupt
        return ["=heard"] * len(waveforms)

    monkeypatch.setattr(transcription, "CLIPS_AT_ONCE", 2)
    monkeypatch.setattr(whisper.Transcriber, "__call__", hear)
    with pytest.raises(KeyboardInterrupt):
        transcribe_table(path, DEMO / "clips/synthetic01", {}, TINY, None)
    assert [u.text for u in read_labels(path)] == ["Corrected", "Mine", "=heard", "", ""]
    assert "2 transcribed, 3 kept" in transcribe_table(path, DEMO / "clips/synthetic01", {}, TINY, None)[-1]
    assert ",=heard" not in path.read_text()


def test_a_transcript_that_the_user_empties_meanwhile_stays_empty_and_the_file_private(saved, monkeypatch):
    (path := saved("file,text,label\n1.mp4,,1\n2.mp4,,1\n")).chmod(0o600)

    def hear(*_):
        path.write_text(path.read_text().replace("1.mp4,heard,", "1.mp4,,"))
        return ["heard"]

    monkeypatch.setattr(transcription, "CLIPS_AT_ONCE", 1)
    monkeypatch.setattr(transcribe, "SAVE_SECONDS", 0)
    monkeypatch.setattr(whisper.Transcriber, "__call__", hear)
    transcribe_table(path, DEMO / "clips/synthetic01", {}, TINY, None)
    assert [u.text for u in read_labels(path)] == ["", "heard"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_clip_of_over_half_a_minute_is_heard_to_its_end():
    rows = demo_rows({f"synthetic0{n}": "train" for n in range(1, 10)})
    waves = [read_audio([Clip(DEMO / f"clips/{row['video_id']}/{row['clip_id']}.mp4")], 16_000) for row in rows]
    count = np.searchsorted(np.cumsum(list(map(len, waves))), 38 * 16_000) + 1
    [heard] = whisper.Transcriber(TINY, "en")([np.concatenate(waves[:count])])
    assert shared_words(heard[-2 * len(rows[count - 1]["text"]) :], rows[count - 1]["text"]) > 0.6


def test_a_table_is_transcribed_from_the_channel_that_is_named(tmp_path, saved):
    voice = read_audio([Clip(DEMO / "clips/synthetic01/1.mp4")], 16_000)
    write_clip(tmp_path / "a.wav", np.stack([voice, 0 * voice]))
    notes = transcribe_table(saved("file,label\na.wav,1\n"), tmp_path, {}, TINY, None, "right")
    assert notes[0] == "  a/1 stays empty: it is silent"


def test_noise_gets_no_words_and_no_other_byte_of_the_table_changes(tmp_path, saved):
    write_clip(tmp_path / "hum.wav", tone(3, 100))
    write_clip(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.05, 48_000).astype(np.float32))
    write_clip(tmp_path / "quiet.wav", 0.02 * read_audio([Clip(DEMO / "clips/synthetic01/1.mp4")], 16_000))
    text = "file, text,label,note\r\nhum.wav,,1\r\n\r\nhiss.wav,,1,=A1\r\n"
    text += 'x.wav,- yeah right ,"1"\r\nquiet.wav,,1, -a b\r\n'
    notes = transcribe_table(path := saved(text), tmp_path, {}, TINY, "en")
    assert sorted(notes[:2]) == [f"  {name}/1 stays empty: no speech was heard" for name in ("hiss", "hum")]
    before, _, after = text.partition("quiet.wav,")
    written = path.read_bytes().decode()
    assert (written.startswith(before), written.endswith(after), "book" in written) == (True, True, True)


def test_words_that_take_more_tokens_than_fit_are_not_cut_off(monkeypatch):
    """As in Telugu, where seven words take 158."""
    rows = demo_rows({"synthetic01": "train"})
    waves = [read_audio([Clip(DEMO / f"clips/synthetic01/{row['clip_id']}.mp4")], 16_000) for row in rows]
    monkeypatch.setattr(whisper, "MOST_TOKENS", 16)
    [heard] = whisper.Transcriber(TINY, "en")([np.concatenate(waves)])
    assert len(heard.split()) > 16
    assert shared_words(heard, " ".join(row["text"] for row in rows)) > 0.8


def test_a_short_clip_that_still_runs_into_the_limit_stays_empty(saved, monkeypatch):
    monkeypatch.setattr(whisper, "MOST_TOKENS", 2)
    notes = transcribe_table(saved("file,label\n1.mp4,1\n"), DEMO / "clips/synthetic01", {}, TINY, "en")
    assert notes[0] == "  1/1 stays empty: Whisper only repeats itself"
