"""Driving a workspace as its user does, through the installed commands."""

import contextlib
import csv
import importlib
import multiprocessing
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from tests.media import DEMO

ENVIRONMENT = {
    "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
    "DVC_NO_ANALYTICS": "1",
    **{f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def shell(folder, *command, fails=False):
    """What the command printed."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return _checked(done.returncode, done.stdout, fails)


def forked(folder, *command, fails=False):
    """As `shell`, for `dvc` or `sentifuse`, without waiting for their imports. See forked.py."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.workspace.forked"])
    with contextlib.chdir(DEMO.parent), tempfile.NamedTemporaryFile("r") as output:
        arguments = (list(map(str, command)), folder, dict(os.environ | ENVIRONMENT), output.name)
        (process := context.Process(target=_run_forked, args=arguments)).start()
        process.join()
        return _checked(process.exitcode, output.read(), fails)


def _run_forked(*arguments):
    importlib.import_module("tests.workspace.forked").run(*arguments)


def _checked(status, output, fails):
    """With `fails=None` the command may do either, and a failure gives `Failed`."""
    assert fails is None or bool(status) == fails, output
    assert "Traceback" not in output, output
    return Failed(output) if status else output


class Failed(str):
    """What a command that failed printed."""


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def demo_rows(dialogues):
    """Some dialogues of the demo corpus, given with their splits."""
    with (DEMO / "labels.csv").open() as file:
        return [
            row | {"mode": dialogues[row["video_id"]]} for row in csv.DictReader(file) if row["video_id"] in dialogues
        ]


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@dataclass
class Repro:
    output: str

    @property
    def stages(self):
        return set(re.findall(r"Running stage '(.+)'", self.output)) - {"manifest"}

    @property
    def counts(self):
        """(encoded, reused, missing) for each feature that was extracted."""
        lines = re.findall(r"^(\S+): (\d+) encoded, (\d+) reused, (\d+) missing$", self.output, re.MULTILINE)
        return {name: tuple(map(int, numbers)) for name, *numbers in lines}


@dataclass
class Driver:
    root: Path
    forks: bool = False  # otherwise each command is a new process, and each extraction starts a Dask cluster

    def run(self, *command, fails=False):
        run = forked if self.forks and command[0] in ("dvc", "sentifuse") else shell
        return run(self.root, *command, fails=fails)

    def repro(self, *arguments, fails=False):
        return Repro(self.run("dvc", "repro", *arguments, fails=fails))

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--allow-empty", "--message", "Work")

    def share(self, remote, **options):
        """Commit, and push to a new default remote."""
        self.run("dvc", "remote", "add", "--default", "team", remote)
        for name, value in options.items():
            self.run("dvc", "remote", "modify", "team", name, value)
        self.commit()
        self.run("dvc", "push")

    def clone(self, folder):
        self.run("git", "clone", ".", folder)
        return Driver(folder, self.forks)

    def start(self, *command, **options):
        """Run a command in the background, in a process group of its own."""
        return subprocess.Popen(
            list(map(str, command)), cwd=self.root, env=os.environ | ENVIRONMENT, start_new_session=True, **options
        )

    @contextmanager
    def params(self):
        yaml = YAML()
        params = yaml.load(self.root / "params.yaml")
        yield params
        yaml.dump(params, self.root / "params.yaml")

    @contextmanager
    def labels(self):
        with (self.root / "data/labels.csv").open() as file:
            rows = list(csv.DictReader(file))
        yield rows
        write_rows(self.root / "data/labels.csv", rows)
