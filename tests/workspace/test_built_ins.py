"""docs/contributing.md's steps for a new head and a new extractor, followed in a copy of the package."""

import json
import shutil

import pytest

from sentifuse.cache.store import Store
from tests.media import DEMO
from tests.workspace.test_manual import blocks


@pytest.mark.slow
def test_each_is_one_file_and_one_line(study, tmp_path, monkeypatch):
    package = shutil.copytree(DEMO.parent / "sentifuse", tmp_path / "changed/sentifuse")
    head, extractor = blocks("docs/contributing.md", "python")
    for folder, name, code, settings in (
        ("fusion/heads", "summed", head, "SummedSettings"),
        ("pipeline/extractors", "letters", extractor, "LettersSettings"),
    ):
        (package / folder / f"{name}.py").write_text(code)
        registry = package / folder / "__init__.py"
        registry.write_text(registry.read_text().replace("__name__,", f'__name__, {name}="{name}:{settings}",'))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    study.forks = False
    with study.params() as params:
        params["features"] = {"letters": {"extractor": "letters", "alphabet": "abo"}}
        params["runs"] = {"new": {"head": "summed", "model": {"hidden": 3}, "streams": {"text": "letters"}, "seeds": 1}}
        params["ablations"] = {}
    assert study.repro("train").counts == {"letters": (18, 0, 0)}
    assert Store(study.root / "cache/letters").rows("mean").width == 3
    assert isinstance(
        json.loads(study.run("sentifuse", "predict", "runs/new", "--text", "ab", "--json"))[0]["prediction"], float
    )
