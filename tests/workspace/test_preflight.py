"""Faults that stop `dvc repro` in its first stage, before anything is encoded."""

import pytest

from sentifuse.files import write_file

CODE = """
import torch

class Head(torch.nn.Module):
    def __init__(self, widths, hidden=4):
        super().__init__()

    def forward(self, batch): ...

class Plain:
    def __init__(self, file): ...
"""


def refusal(study):
    with study.labels() as rows:
        rows[0]["text"] += " good"  # so that there is something to encode
    stopped = study.repro(fails=True)
    assert stopped.stages == set()
    return stopped.output


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"folds": 9}, "runs.text: 9 folds need as many"),
        ({"head": "own/mine.py:Haed"}, "defines no 'Haed', which params.yaml names. Did you mean 'Head'?"),
        ({"head": "own/mine.py:Plain"}, "runs.text: own/mine.py:Plain is no torch.nn.Module"),
        ({"head": "own/mine.py:Head", "model": {"hiden": 2}}, "takes no option 'hiden'. Did you mean 'hidden'?"),
    ],
)
def test_a_runs_fault(study, change, complaint):
    write_file(study.root / "own/mine.py", CODE)
    with study.params() as params:
        params["runs"]["text"] |= change
    assert complaint in refusal(study)


def test_a_variants_fault(study):
    with study.params() as params:
        params["ablations"]["context"]["variants"]["many"] = {"folds": 9}
    assert "ablations.context.variants.many: 9 folds" in refusal(study)


@pytest.mark.parametrize(
    ("feature", "change", "complaint"),
    [
        ("lexicon", {"options": {"flie": "own/scores.json"}}, "takes no option 'flie'. Did you mean 'file'?"),
        ("lexicon", {"options": {}}, "missing a required argument: 'file'"),
        ("lexicon", {"extractor": "own/mine.py:Plain"}, "has no __call__ method"),
        ("lexicon", {"extractor": "own/absent.py:Any"}, "own/absent.py, line 1: ModuleNotFoundError"),
        ("words", {"layers": [7]}, "has no layer 7. Choose layers from 0 to"),
    ],
)
def test_a_features_fault(study, feature, change, complaint):
    write_file(study.root / "own/mine.py", CODE.replace("import torch", "").replace("(torch.nn.Module)", ""))
    write_file(study.root / "own/absent.py", "import not_a_package\n")
    with study.params() as params:
        params["features"][feature] |= change
    output = refusal(study)
    assert f"features.{feature}: " in output and complaint in output


def test_a_teammate_needs_no_package_of_an_extractor_whose_rows_are_shared(study, tmp_path, monkeypatch):
    helper = "import os\nSCALE = 1\nif os.environ.get('BARE'):\n    import not_a_package\n"
    write_file(study.root / "own/helper.py", helper)
    study.repro()
    study.share(tmp_path / "remote")
    monkeypatch.setenv("BARE", "1")
    assert study.clone(tmp_path / "clone").repro("--force", "extract@lexicon").counts == {"lexicon": (0, 18, 0)}
