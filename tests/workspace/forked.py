"""Running `dvc` and `sentifuse` in forks of one process that has imported their libraries.

Starting a process is most of what a test of the stages would otherwise spend. DVC, git and every file are real.
Dask is left out: a stage encodes in its own process. DVC gets a quicker YAML parser, in `parse_yaml`.
The two figures that every GCMN run has are built but not drawn, which the tests with real processes see to.
"""

import collections
import copy
import functools
import gc
import importlib
import os
import re
import shlex
import sys
import traceback
from unittest import mock

import dvc.api
import dvc.cli
import dvc.cli.parser
import dvc.stage.run
import dvc.utils.serialize._yaml as dvc_yaml
import torch
import transformers
import yaml
from dvc.stage.exceptions import StageCmdFailedError
from dvc.utils import strictyaml

from sentifuse import cli
from sentifuse.fusion.heads.gcmn import cpu_kernel
from sentifuse.pipeline import cluster, lora  # noqa: F401
from sentifuse.pipeline.extractors.acoustics import AcousticSettings
from sentifuse.pipeline.media import decoding, face_detection  # noqa: F401
from sentifuse.pipeline.tasks import run_task
from sentifuse.report import plots, rendering
from sentifuse.workspace import predicting  # noqa: F401
from sentifuse.workspace.commands import search, store_export  # noqa: F401
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.runs import training  # noqa: F401
from sentifuse.workspace.stages import report  # noqa: F401
from tests.media import DEMO

LATE_IMPORTS = [
    *("networkx", "pathspec", "pydantic.dataclasses", "dvc_data.index", "pygit2"),
    *("dulwich.porcelain", "dvc.repo.reproduce", "dvc.repo.index", "dvc.parsing", "dvc.dependency", "dvc.fs.dvc"),
    *("dvc.repo.experiments.queue.celery", "dvc.repo.datasets", "dvc.repo.plots"),
    *("matplotlib.backends.backend_svg", "matplotlib.backends.backend_agg", "sklearn.manifold", "cloudpickle"),
]


def run_stage(_shell, command, cwd, env, **_):
    sys.stdout.flush()
    if not (child := os.fork()):
        run(shlex.split(command), cwd, env)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise StageCmdFailedError(command, status)


def run(command, folder, environment, output=None):
    """It ends the process."""
    status = 1
    try:
        if output:
            for stream in (1, 2):
                os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv[:] = command
        status = dvc.cli.main(command[1:]) if command[0] == "dvc" else cli.main()
    except SystemExit as end:
        status = end.code or 0
        if isinstance(status, str):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


class LockLoader(yaml.CSafeLoader):
    """In C, and with YAML 1.2's floats, such as 1e-05."""


LockLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^-?\d+e[-+]\d+$"), "-0123456789")


class LockDumper(yaml.CSafeDumper):
    def ignore_aliases(self, _data):
        return True


LockDumper.add_multi_representer(dict, LockDumper.represent_dict)
LockDumper.add_representer(collections.OrderedDict, LockDumper.represent_dict)


def parse_yaml(text, path, typ="safe"):
    """For each stage, DVC would parse its lock file in Python, and the same params.yaml several times."""
    if str(path).endswith("dvc.lock") and "<<<<<<<" not in text:
        return yaml.load(text, LockLoader)
    return copy.deepcopy(_parsed_once(text, path)) if typ == "safe" else _parse_yaml(text, path, typ)


def dump_yaml(data, stream):
    """And it would write the whole lock file in Python. Only that file is plain data, with no comments to keep."""
    if type(data) is dict and "schema" in data:
        return yaml.dump(data, stream, LockDumper, sort_keys=False, allow_unicode=True)
    return _dump_yaml(data, stream)


_dump_yaml, dvc_yaml._dump = dvc_yaml._dump, dump_yaml
_parse_yaml, _parsed_once = dvc_yaml.parse_yaml, functools.cache(dvc_yaml.parse_yaml)
dvc_yaml.parse_yaml = strictyaml.parse_yaml = parse_yaml
dvc.stage.run._run = run_stage
for name in LATE_IMPORTS:
    importlib.import_module(name)
cluster.run_tasks = lambda settings, tasks: (run_task(settings, jobs) for jobs in tasks)
undrawn = mock.patch.object(plots, "_data_url", lambda _figure: "data:,")
plots.run_figure, plots.gates_figure = undrawn(plots.run_figure), undrawn(plots.gates_figure)
read_params(DEMO.parent / "params.yaml")  # which makes the validators
for name in rendering.templates().list_templates(["html"]):
    rendering.templates().get_template(name)
AcousticSettings().load()
_ = transformers.BertModel, transformers.BertTokenizer, transformers.AutoModel, transformers.AutoTokenizer
cpu_kernel.DecayedReach.apply(*(torch.ones(shape, requires_grad=True) for shape in ((1, 1, 1), (1, 1), (1, 1, 1))))
gc.freeze()  # or each fork would copy all these objects' pages as it searches them for garbage
gc.set_threshold(100_000)
