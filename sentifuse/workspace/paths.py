"""Where things lie in a workspace."""

import os
from dataclasses import dataclass
from pathlib import Path

from sentifuse.errors import SentifuseError

PARAMS_FILE = "params.yaml"
HASHES_FILE = "hashes.json"
FOLD_PREFIX = "fold-"
OUTPUTS = ("manifests", "cache", "plans", "runs", "ablations", "reports")  # the folders that the stages write


@dataclass(frozen=True)
class Workspace:
    root: Path
    home: Path  # the real repository: the same as root, except in DVC's temporary copy for an experiment

    @classmethod
    def enter(cls) -> "Workspace":
        """Find the workspace that holds the current folder, and change to its root, as DVC does."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / PARAMS_FILE).is_file():
                os.chdir(folder)
                return cls(folder, Path(os.environ.get("DVC_ROOT", folder)))
        raise SentifuseError(f"No {PARAMS_FILE} here. Go to a workspace, or make one with `sentifuse init`.")

    @property
    def params(self) -> Path:
        return self.root / PARAMS_FILE

    @property
    def local(self) -> Path:
        """The folder of this machine's own caches, which can be deleted."""
        return self.home / ".sentifuse"

    @property
    def hashes(self) -> Path:
        """The file that remembers the hash of every clip, model and data file that this machine has read."""
        return self.local / HASHES_FILE

    @property
    def stamps(self) -> Path:
        return self.local / "stamps.json"

    @property
    def media_memo(self) -> Path:
        return self.local / "media.json"

    @property
    def withdrawn(self) -> Path:
        return self.root / "data" / "withdrawn.csv"

    @property
    def cleaned(self) -> Path:
        """The mark of the withdrawals that this machine has carried out."""
        return self.local / "withdrawn"

    @property
    def pools(self) -> Path:
        return self.local / "pool"

    @property
    def result_cache(self) -> Path:
        return self.local / "trials"

    @property
    def manifests(self) -> Path:
        return self.root / "manifests"

    @property
    def utterances(self) -> Path:
        return self.manifests / "utterances.csv"

    @property
    def revisions(self) -> Path:
        return self.manifests / "revisions.json"

    @property
    def versions(self) -> Path:
        return self.manifests / "versions.json"

    @property
    def report(self) -> Path:
        return self.root / "reports" / "index.html"

    @property
    def report_mark(self) -> Path:
        """The mark of the withdrawals that the report was made after."""
        return self.report.with_name(".withdrawn")

    @property
    def requests(self) -> Path:
        return self.manifests / "features"

    @property
    def caches(self) -> Path:
        return self.root / "cache"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def ablations(self) -> Path:
        return self.root / "ablations"

    def request(self, feature: str) -> Path:
        """A fold's store has no request of its own: its feature's changes whenever it would."""
        return self.requests / f"{feature_of(feature)}.json"

    def cache(self, feature: str) -> Path:
        return self.caches / feature

    def plan(self, section: str, name: str) -> Path:
        return self.root / "plans" / section / f"{name}.json"

    def ablation(self, name: str) -> Path:
        return self.ablations / name

    def run(self, run: str) -> Path:
        return self.runs / run

    def find(self, path: str) -> Path:
        """Resolve a path from params.yaml. An experiment's copy lacks what git ignores, so that comes from `home`."""
        own = self.root / Path(path).expanduser()
        return own if own.exists() else self.home / Path(path).expanduser()


def fold_store(feature: str, number: int) -> str:
    """The name of an adapted feature's store for one fold, counted from 0. It lies within the feature's own."""
    return f"{feature}/{FOLD_PREFIX}{number + 1}"


def feature_of(store: str) -> str:
    return store.partition("/")[0]
