"""What an utterance hears depends on what its file holds, also on a clone that does not have the file."""

import json

import numpy as np

from sentifuse.cache.store import Store
from sentifuse.workspace.commands.init import init_workspace
from tests.media import face_image, tone, write_clip, write_recording
from tests.workspace.driver import Driver, write_rows


def test_cut_files_sound_files_and_gaps_are_known_to_a_clone_and_to_the_audit(tmp_path):
    clips = tmp_path / "project/clips"
    write_clip(clips / "cut.wav", tone(1, 110))
    write_clip(clips / "mute.mp4", None, [face_image()] * 4)
    write_clip(clips / "mute.wav", tone(1, 220))
    write_clip(clips / "long.wav", tone(3, 440))
    write_recording(clips / "gap.mp4", "aac", seconds=2, gap=(0.5, 1))
    times = [
        ("cut", 70, 71),
        ("mute", "", ""),
        ("gap", "", ""),
        ("long", -0.4, 1),
        ("long", 2, 4.5),
        ("long", 1.5, 1.5),
    ]
    rows = [
        {"file": file, "start": start, "end": end, "label": n, "split": "train" if n else "valid"}
        for n, (file, start, end) in enumerate(times)
    ]
    notes = init_workspace(root := tmp_path / "project/new", write_rows(tmp_path / "labels.csv", rows), clips)
    assert "2 of 6 rows have context, and 3 are cut from a recording." in notes
    with (driver := Driver(root, forks=True)).params() as params:
        params["features"] = {"voice": {"extractor": "acoustics", "measures": ["pitch"]}}
        params["runs"] = {"ridge": {"head": "ridge", "streams": {"audio": "voice"}}}
    assert driver.repro("extract").counts == {"voice": (5, 0, 1)}
    means = Store(root / "cache/voice").read("mean")
    np.testing.assert_allclose([means[i][0, 0] for i in ("cut/70000", "mute/1", "long/0")], [24, 36, 48], atol=0.5)
    driver.run("sentifuse", "audit")
    findings = json.loads(driver.run("sentifuse", "audit", "--json"))["findings"]
    assert [case.split(":")[0] for case in findings["cut clamped to its recording"]] == ["long/0", "long/2000"]
    assert ("mute/1" not in findings["no video track"], "no audio track" in findings) == (True, False)

    driver.share(tmp_path / "remote")
    assert driver.clone(tmp_path / "clone").repro("--force", "extract").counts == {"voice": (0, 5, 1)}
