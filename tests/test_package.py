"""What the package needs, and what its wheel holds."""

import sys
import zipfile

import pytest

import sentifuse
from tests.media import DEMO, save_tiny_speech
from tests.workspace.driver import shell

ROOT = DEMO.parent


def run_without(modules, code):
    return shell(ROOT, sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({modules}))\n{code}")


def test_heads_store_and_encoders_run_on_a_bare_gpu_machine(tmp_path, tiny_bert):
    code = f"""
import numpy, sentifuse.cache.store, sentifuse.fusion.training.saving, sentifuse.fusion.evaluation.predictions
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.text import TextSettings
text = TextSettings(model={tiny_bert!r}).load().encode(["good"])
speech = SpeechSettings(model={save_tiny_speech(tmp_path, "data2vec-audio")!r}).load().encode([numpy.ones(9000, "f")])
print(text[0]["mean"].shape, speech[0]["mean"].shape)
"""
    assert "(1, 16) (1, 16)" in run_without(["av", "librosa", "dask", "distributed", "dvc", "pydantic", "cv2"], code)


def test_commands_that_need_no_torch_do_not_import_it():
    code = """
import sentifuse.cli, sentifuse.workspace.commands.init, sentifuse.workspace.runs.plans
from sentifuse.workspace.stages import extract, manifest, plan, report
sys.argv[1:] = ["--help"]
sentifuse.cli.main()
"""
    assert "Usage: sentifuse" in run_without(["torch", "transformers"], code)


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    shell(ROOT, sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path)
    files = {path for path in (ROOT / "sentifuse").rglob("*") if path.is_file() and "__pycache__" not in path.parts}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {ROOT / name for name in wheel.namelist() if name.startswith("sentifuse/")} == files


def test_the_demo_corpus_is_small():
    assert sum(path.stat().st_size for path in DEMO.rglob("*")) < 5_000_000


def test_dvc_finds_the_demos_stages_and_no_others():
    stages = shell(ROOT, "dvc", "stage", "list", "--all", "--name-only").split()
    assert [stage for stage in stages if "@" not in stage] == ["manifest", "plan", "report"]


def test_the_short_names_are_the_real_ones_and_are_imported_only_when_used():
    assert "0." in run_without(["torch", "numpy", "h5py"], "import sentifuse; print(sentifuse.__version__)")
    assert "Store" in run_without(["torch"], "from sentifuse import Store, Unreadable, read_labels; print(Store)")
    assert [getattr(sentifuse, name).__name__ for name in sentifuse.__all__] == sentifuse.__all__
    assert set(sentifuse.__all__) <= set(dir(sentifuse)) and not hasattr(sentifuse, "Trainer")


@pytest.mark.parametrize(
    "place",
    [
        "cache.store:Store",
        "fusion.batch:Batch",
        "fusion.batch:Output",
        "fusion.batch:context_and_main",
        "fusion.dataset:UtteranceDataset",
        "manifests.labels:read_labels",
        "pipeline.settings:Unreadable",
        "workspace.predicting:Predictor",
    ],
)
def test_the_long_names_of_earlier_manuals_are_their_real_homes(place):
    module, name = place.split(":")
    assert getattr(sentifuse, name).__module__ == f"sentifuse.{module}"


def test_every_registered_class_has_its_name_and_loads_no_heavy_library():
    code = """
from sentifuse.fusion.heads import HEADS
from sentifuse.pipeline.extractors import EXTRACTORS
print(all(kind.name == name for registry in (HEADS, EXTRACTORS) for name, kind in registry.items()))
"""
    assert "True" in run_without(["torch", "transformers", "av", "cv2"], code)
