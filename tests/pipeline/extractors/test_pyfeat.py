"""py-feat's real detector, on random weights: its own are licensed for non-commercial use only.

`make test-pyfeat` runs this in an environment that has py-feat.
"""

import json
from importlib.util import find_spec

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.encoders.pyfeat_import import import_pyfeat, pyfeat_fault
from sentifuse.pipeline.extractors.pyfeat import PyFeatSettings
from sentifuse.pipeline.settings import Unreadable
from tests.media import face_image, write_clip

if not find_spec("feat"):
    pytest.skip("run by `make test-pyfeat`", allow_module_level=True)
import_pyfeat()


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    from feat.face_detectors.Retinaface import Retinaface_test as retinaface
    from feat.multitask.model_v2 import MEGraphAUv2, ModelV2Config

    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    config = {"n_au": 20, "n_emotion": 7, "n_blendshape": 52, "use_head_v3": True, "drop_mefl": True}
    weights = MEGraphAUv2(ModelV2Config(**config, pretrained=False)).state_dict()
    save_file(weights, folder / "multitask.safetensors", {"config": json.dumps(config)})
    weights = retinaface.RetinaFace(retinaface.RETINAFACE_R34_CFG).state_dict()
    save_file(weights, folder / "retinaface.safetensors")

    def download(repo_id, filename, cache_dir=None):
        assert cache_dir is None, "the hub's client chooses the place, by HF_HOME"
        return str(folder / ("retinaface.safetensors" if "retinaface" in repo_id.lower() else "multitask.safetensors"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub, "hf_hub_download", download)
        return PyFeatSettings(pooling=("mean", "sequence"), rate=4).load()


def test_the_whole_detector_runs_and_leaves_gradients_on(tmp_path, extractor, monkeypatch):
    # Untrained, it sees faces at random: keep its two surest.
    for name, value in {"detection_threshold": 0.0, "confidence_threshold": 0.0, "keep_top_k": 2}.items():
        monkeypatch.setattr(extractor.detector.face_detector, name, value)
    monkeypatch.setattr(extractor.detector, "face_detection_threshold", 0.0)
    [views] = extractor.encode([extractor.read([Clip(write_clip(tmp_path / "a.mp4", frames=[face_image()] * 2))])])
    assert views["sequence"].shape == (2, 20 + 7 + 3)
    assert np.isfinite(views["mean"]).all()
    assert views["mean"][0, 20:27].sum() == pytest.approx(1, abs=1e-4)  # the emotions
    assert torch.is_grad_enabled()


def test_one_face_is_followed_and_a_frame_with_none_is_masked(tmp_path, extractor, monkeypatch):
    main, other = [45, 25, 115, 105, 0.9], [0, 0, 20, 20, 0.99]
    clip = write_clip(tmp_path / "a.mp4", frames=[face_image()] * 5)

    def read(*sightings):
        frames = iter(sightings)
        monkeypatch.setattr(extractor.detector, "face_detector", lambda images: [next(frames) for _ in images])
        return extractor.read([Clip(clip)])

    crowded, alone = read([other, main], [], [other], [main, other], [main]), read(*[[main]] * 5)
    assert np.isnan(crowded).mean(axis=1).tolist() == [0, 1, 1, 0, 0]
    np.testing.assert_allclose(crowded[[0, 3, 4]], alone[[0, 3, 4]], atol=1e-4)
    with pytest.raises(Unreadable, match="no face found"):
        read(*[[]] * 5)


def test_another_release_is_not_swapped_in():
    with pytest.raises(SentifuseError, match=r"made with py-feat 0\.1"):
        PyFeatSettings(revision="0.1").load()


@pytest.mark.parametrize(("broken", "fault"), [("torchcodec", None), ("torchvision", "libcudart.so.13")])
def test_a_torchcodec_that_cannot_load_does_no_harm_and_another_fault_is_named(tmp_path, monkeypatch, broken, fault):
    (tmp_path / f"{broken}.py").write_text("raise OSError('libcudart.so.13: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert fault in pyfeat_fault() if fault else pyfeat_fault() is None
