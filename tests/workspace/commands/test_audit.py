import json
import shutil

import numpy as np

from sentifuse.workspace.commands.init import init_workspace
from tests.media import FACE_CLIP, face_image, tone, write_clip
from tests.workspace.driver import Driver, write_rows


def test_each_fault_is_found_and_nothing_else(tmp_path):
    clips, face = tmp_path / "clips", face_image()
    for number, name in enumerate(["good", "wordy", "mute", "outlier", "a1", "a2", "a3", "a4", "twin1"]):
        write_clip(clips / f"{name}.mp4", tone(1, 200 + number), [face] * 4)
    shutil.copy(clips / "twin1.mp4", clips / "twin2.mp4")
    write_clip(clips / "silent.mp4", 0 * tone(1), [face] * 4)
    write_clip(clips / "short.mp4", tone(0.1), [face], fps=10)
    write_clip(clips / "deaf.mp4", None, [face] * 4)
    write_clip(clips / "faceless.mp4", tone(1), [face * 0] * 4)
    write_clip(clips / "crowd.mp4", tone(1), [np.hstack([face, face])] * 4)
    write_clip(clips / "terse.mp4", tone(20), [face] * 20, fps=1)
    whole = write_clip(clips / "cut.wav", tone(4)).read_bytes()
    (clips / "cut.wav").write_bytes(whole[: len(whole) // 4])
    (clips / "broken.mp4").write_bytes(b"not a clip")
    names = sorted([*(path.stem for path in clips.iterdir()), "absent"])
    shutil.copy(FACE_CLIP, clips / "spare.mp4")

    texts, splits = {"wordy": "word " * 40, "mute": ""}, {"twin2": "test", "a4": "valid"}
    rows = [
        {"file": n, "text": texts.get(n, "Fine"), "label": 22 if n == "outlier" else i % 3 - 1, "who": n[0] + n[-1]}
        | {"split": splits.get(n, "train"), "dialogue": "talk" if n in ("a3", "a4") else n, "turn": n}
        for i, n in enumerate(names)
    ]
    rows[names.index("a4")]["who"] = "a1"
    table = [
        {"id": f"{r['dialogue']}/{r['turn']}", "noise": i * 7 % 5, "rating": -r["label"]} for i, r in enumerate(rows)
    ]
    tables = [f"face:units={write_rows(tmp_path / 'units.csv', table)}"]
    init_workspace(tmp_path / "new", write_rows(tmp_path / "labels.csv", rows), clips, tables, {"speaker": "who"})

    driver = Driver(tmp_path / "new")
    assert "several faces: 1\n  crowd/crowd" in driver.run("sentifuse", "audit")
    audit = json.loads(driver.run("sentifuse", "audit", "--json"))  # with no progress bar, as nothing is read again
    assert {
        kind: [case.split("/")[0].split(":")[0] for case in cases] for kind, cases in audit["findings"].items()
    } == {
        "missing clip": ["absent"],
        "unreadable clip": ["broken"],
        "truncated clip": ["cut"],
        "silent clip": ["silent"],
        "very short clip": ["short"],
        "no audio track": ["deaf"],
        "no video track": ["cut"],
        "no face": ["faceless"],
        "several faces": ["crowd"],
        "empty transcript": ["mute"],
        "transcript far too long for its clip": ["wordy"],
        "transcript far too short for its clip": ["terse"],
        "file with no row": ["spare.mp4"],
        "dialogue in two splits": ["talk"],
        "speaker in two splits": ["a1"],
        "same clip in two splits": ["twin1"],
        "label far from all others": ["outlier"],
        "feature column that gives the label away": ["rating of units, with an r of -1.00"],
    }
    assert (audit["splits"]["train"]["Utterances"], audit["splits"]["test"]["Minutes of clips"]) == ("17", "0.0")


def test_the_report_shows_the_audit(finished):
    assert "Unreadable clip: 1" in (finished[0].root / "reports/index.html").read_text()
