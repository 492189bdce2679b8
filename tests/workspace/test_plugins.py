"""The examples of docs/plugins.md, as they stand there."""

import contextlib
import re
import shutil

import numpy as np
import pytest
from ruamel.yaml import YAML

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.fusion.training.saving import load_model
from sentifuse.pipeline.extractors.custom import CustomSettings
from sentifuse.workspace.predicting import Predictor
from tests.media import DEMO
from tests.workspace.driver import forked

HEAD, RUN, EXTRACTOR, FEATURE = re.findall(
    r"```\w+\n(.*?)```", (DEMO.parent / "docs/plugins.md").read_text(), re.DOTALL
)


def add_head(workspace, code=HEAD):
    write_file(workspace.root / "heads/attend.py", code)
    with workspace.params() as params:
        params["runs"] |= YAML().load(RUN.replace("roberta", "words") + "  epochs: 2\n")


def test_editing_a_head_trains_its_run_alone(workspace, tmp_path):
    assert len(HEAD.splitlines()) < 40
    add_head(workspace)
    assert workspace.repro().stages == {"plan", "train@attend", "report"}
    before = (workspace.root / "runs/attend/predictions.csv").read_text()
    add_head(workspace, HEAD.replace("0.01 *", "9.01 *"))
    assert workspace.repro().stages == {"plan", "train@attend", "report"}
    assert (workspace.root / "runs/attend/predictions.csv").read_text() != before  # so its own loss counts
    with pytest.raises(SentifuseError, match="loading runs no code"):
        load_model(workspace.root / "runs/attend/model")
    with pytest.raises(SentifuseError, match="runs no code"):
        Predictor(workspace.root / "runs/attend")
    with contextlib.chdir(workspace.root):
        [inside] = Predictor("runs/attend")(text="good")
    shutil.copytree(workspace.root / "runs/attend", tmp_path / "model")
    shutil.copy(workspace.root / "heads/attend.py", tmp_path / "theirs.py")
    command = ["sentifuse", "predict", "model", "--text", "good", "--explain", "--code", "theirs.py:Attend"]
    assert len(inside.seeds) == 5 and f"{inside.prediction:+.3f}  text/1" in forked(tmp_path, *command)


def test_a_breakpoint_in_a_head_opens_the_debugger(workspace):
    add_head(workspace, HEAD.replace("        vectors =", "        breakpoint()\n        vectors ="))
    typed = "p sorted(batch.streams)\\nimport os; os._exit(0)\\n"
    assert "['audio', 'text']" in workspace.run("sh", "-c", f"printf '{typed}' | sentifuse train attend")


def test_editing_an_extractor_redoes_its_feature_alone(workspace):
    with workspace.params() as params:
        params["features"] |= YAML().load(FEATURE)
    for code in (EXTRACTOR, EXTRACTOR.replace("part.min()", "part.min(), part.std()")):
        write_file(workspace.root / "extractors/peaks.py", code)
        assert workspace.repro("extract").counts == {"peaks": (19, 0, 1)}
    assert Store(workspace.root / "cache/peaks").read("sequence")["synthetic01/1"].shape == (8, 3)


def test_a_helper_beside_an_extractor_and_a_file_in_its_options_are_watched(study, tmp_path):
    def edit(name, text):
        write_file(study.root / "own" / name, text)
        return study.repro("extract").counts

    assert edit("helper.py", "SCALE = 2\n") == {"lexicon": (18, 0, 0)}
    assert edit("deeper/scale.py", "SCALE = 3\n") == {}
    assert edit("helper.py", "from deeper.scale import SCALE\n") == {"lexicon": (18, 0, 0)}
    assert edit("deeper/scale.py", "SCALE = 4\n") == edit("scores.json", '{"it": 100}') == {"lexicon": (18, 0, 0)}
    values = np.concatenate(list(Store(study.root / "cache/lexicon").read("mean").values()))
    assert (set(values[:, 2]), values[:, 1].max() % 100, values[:, 1].any()) == ({4}, 0, True)

    study.share(tmp_path / "remote")
    (clone := study.clone(tmp_path / "clone")).run("git", "rm", "own/scores.json")  # as if git did not hold it
    assert clone.repro("--force", "extract@lexicon").counts == {"lexicon": (0, 18, 0)}


def test_a_heads_helper_is_watched_too_and_a_changed_head_does_not_predict(workspace):
    write_file(workspace.root / "heads/sizes.py", "WEIGHT = 0.01\n")
    add_head(workspace, "from . import sizes\n" + HEAD.replace("0.01 *", "sizes.WEIGHT *"))
    workspace.repro("train@attend")
    write_file(workspace.root / "heads/sizes.py", "WEIGHT = 9.01\n")
    assert "changed since training" in workspace.run("sentifuse", "predict", "runs/attend", "--text", "a", fails=True)
    assert workspace.repro("train").stages == {"plan", "train@attend"}


def test_two_plugins_may_have_helpers_of_one_name_and_shadow_no_package(tmp_path):
    code = (
        "import json\n\nclass Own:\n    def __call__(self, text):\n        import common\n        return common.VALUE\n"
    )
    extractors = []
    for value in (1, 2):
        write_file(tmp_path / f"{value}/common.py", f"VALUE = [{value}]\n")
        write_file(tmp_path / f"{value}/json.py", code + "json.dumps\n")
        extractors.append(CustomSettings(code=f"{tmp_path}/{value}/json.py:Own", reads="text").load())
    assert [extractor.read(["text"]).item() for extractor in extractors * 2] == [1, 2, 1, 2]


def test_a_run_with_an_extractor_of_ones_own_predicts_elsewhere_once_that_is_named(finished_study, tmp_path):
    run = shutil.copytree(finished_study.root / "runs/all", tmp_path / "model")
    own = shutil.copytree(finished_study.root / "own", tmp_path / "their code/own")
    with pytest.raises(SentifuseError, match=r"--code FILE\.py:Lexicon"):
        Predictor(run)
    with contextlib.chdir(finished_study.root):
        [expected] = Predictor("runs/all")(text="good film")
    before = set(tmp_path.rglob("*.json"))
    assert Predictor(run, code=f"{own}/lexicon.py:Lexicon")(text="good film")[0].prediction == expected.prediction
    assert set(tmp_path.rglob("*.json")) == before
    write_file(own / "scores.json", "{}")
    with pytest.raises(SentifuseError, match="is not the code that the run was trained with"):
        Predictor(run, code=f"{own}/lexicon.py:Lexicon")
