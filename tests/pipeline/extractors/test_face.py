from dataclasses import replace

import cv2
import numpy as np
import pytest

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.extractors.face import FaceSettings
from sentifuse.pipeline.media.face_detection import FaceFinder
from sentifuse.pipeline.media.face_tracking import Face, follow_face
from sentifuse.pipeline.settings import Unreadable
from tests.media import face_image, write_clip


@pytest.fixture(scope="module", params=[(-1,), (4,)])
def encoder(request):
    settings = {"size": 112, "rate": 4, "pooling": ("mean", "sequence"), "precision": "exact"}
    return FaceSettings(model="facebook/dinov2-small", layers=request.param, **settings).load()


def test_a_frame_with_no_face_is_masked_and_not_averaged(tmp_path, encoder):
    face = face_image()
    [views] = encoder.encode([encoder.read([Clip(write_clip(tmp_path / "a.mp4", frames=[face, face * 0, face]))])])
    assert np.isnan(views["sequence"]).mean(axis=1).tolist() == [0, 1, 0]
    np.testing.assert_allclose(views["mean"][0], views["sequence"][[0, 2]].mean(axis=0), atol=1e-5)


def test_a_clip_with_no_face_has_a_reason(tmp_path, encoder):
    with pytest.raises(Unreadable, match="no face found"):
        encoder.read([Clip(write_clip(tmp_path / "a.mp4", frames=[face_image() * 0]))])


def test_the_larger_of_two_faces_is_cropped(encoder):
    face = face_image()
    found = encoder.find(np.hstack([np.pad(face[::2, ::2], ((32, 32), (0, 0), (0, 0)), mode="edge"), face]))
    assert len(found) == 2
    assert follow_face([found])[0] is max(found, key=lambda f: f.x).found


def test_one_face_is_followed_while_others_come_and_go():
    frames = [
        [Face(100, 50, 40, "main"), Face(300, 50, 30, "other")],
        [Face(295, 50, 50, "other, leaning in"), Face(110, 52, 41, "main")],
        [Face(300, 50, 30, "other")],
        [],
        [Face(125, 55, 42, "main"), Face(120, 55, 10, "a button")],
    ]
    assert follow_face(frames) == ["main", "main", None, None, "main"]


@pytest.mark.parametrize(("side", "followed"), [("", "large"), ("left", "small"), ("right", "large")])
def test_a_side_picks_among_the_people_and_not_among_specks(side, followed):
    frames = [[Face(10, 5, 8, "speck"), Face(100, 50, 30, "small"), Face(300, 50, 50, "large")]] * 3
    assert follow_face(frames, side) == [followed] * 3


def faces_at(*lefts):
    face = face_image()
    image = np.full((len(face), 600, 3), 128, np.uint8)
    for left in lefts:
        image[:, left : left + face.shape[1]] = face
    return image


def test_between_whole_searches_a_face_is_found_as_it_moves_or_jumps_and_only_a_late_newcomer_waits():
    def places(search_every, *frames):
        found = FaceFinder(size=32).in_each((faces_at(*lefts) for lefts in frames), search_every)
        return [[(face.x, face.y, face.side) for face in faces] for faces in found]

    frames = [0], [4], [8], [400], [0, 400], [0, 400], [0, 400]
    every = places(1, *frames)
    assert list(map(len, every)) == [1, 1, 1, 1, 2, 2, 2]
    assert places(5, *frames) == [*every[:4], every[4][1:], *every[5:]]
    assert list(map(len, places(5, [0], [0, 400], [0, 400], [0, 400]))) == [1, 2, 2, 2]


def test_the_face_on_the_side_that_is_asked_for_is_not_missed_between_whole_searches(tmp_path, encoder, monkeypatch):
    monkeypatch.setattr(encoder, "settings", replace(encoder.settings, search_every=60))
    path = write_clip(tmp_path / "a.mp4", frames=[faces_at(0)] * 2 + [faces_at(0, 400)] * 2)
    assert [crop is not None for crop in encoder.read([Clip(path, side="right")])] == [False, False, True, True]


def test_faces_are_found_where_opencv_can_open_no_file_by_its_name(monkeypatch):
    """As on Windows, under a path that is not ASCII."""
    classifier = cv2.CascadeClassifier
    monkeypatch.setattr(cv2, "CascadeClassifier", lambda *_: classifier())
    assert len(FaceFinder(32)(face_image())) == 1
