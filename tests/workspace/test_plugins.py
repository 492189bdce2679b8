"""The examples of docs/plugins.md, as they stand there."""

import contextlib
import re

import pytest
from ruamel.yaml import YAML

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.fusion.saving import load_model
from sentifuse.workspace.predicting import Predictor
from tests.media import DEMO

HEAD, RUN, EXTRACTOR, FEATURE = re.findall(
    r"```\w+\n(.*?)```", (DEMO.parent / "docs/plugins.md").read_text(), re.DOTALL
)


def add_head(workspace, code=HEAD):
    write_file(workspace.root / "heads/attend.py", code)
    with workspace.params() as params:
        params["runs"] |= YAML().load(RUN.replace("roberta", "words") + "  epochs: 2\n")


def test_editing_a_head_trains_its_run_alone(workspace):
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
        assert len(Predictor("runs/attend")(text="good")[0].seeds) == 5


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
