"""The copies of our stages' outputs in DVC's cache. `dvc gc` would also take the old versions of a user's own data."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from ruamel.yaml import YAML, YAMLError

from sentifuse.files import read_json, remove
from sentifuse.workspace.git import EVERY_COMMIT, git
from sentifuse.workspace.paths import OUTPUTS, Workspace


class DvcCache:
    def __init__(self, workspace: Workspace) -> None:
        from dvc.repo import Repo  # here, since DVC is slow to import

        self.workspace = workspace
        with Repo(str(workspace.root)) as repo:
            self.folder, self._run_cache = Path(repo.cache.local.path), Path(repo.stage_cache.cache_dir)
            self.remotes: list[str] = sorted(repo.config["remote"])
            # Other workspaces' files may be links to a cache that is shared.
            self.is_shared = not self.folder.resolve().is_relative_to(Path(repo.root_dir).resolve())

    def objects_except_of(self, leaving: Collection[Path]) -> dict[Path, str]:
        """Every cached version of our outputs, with its file name, except the current ones that are not `leaving`."""
        if self.is_shared:
            return {}
        lock = self.workspace.root / "dvc.lock"
        latest = list(_outputs([lock.read_bytes()] if lock.exists() else []))
        paths = ((self.workspace.root / path, md5) for path, md5 in latest)
        staying = [(p.name, md5) for p, md5 in paths if p.exists() and not any(map(p.is_relative_to, leaving))]
        listed = git(self.workspace, "rev-list", *EVERY_COMMIT, "--reflog", "--objects", "--", "dvc.lock")
        blobs = (line.split()[0] for line in listed.decode().splitlines() if line.endswith("dvc.lock"))
        records = [git(self.workspace, "cat-file", "blob", blob) for blob in blobs]
        records += [path.read_bytes() for path in self._run_cache.rglob("*") if path.is_file()]
        kept = self._objects(staying)
        return {path: name for path, name in self._objects([*latest, *_outputs(records)]).items() if path not in kept}

    def remove(self, objects: Iterable[Path]) -> None:
        # The lists of files go last, so that an interrupted removal still finds the files.
        for path in sorted(objects, key=lambda path: path.suffix == ".dir"):
            remove(path)
        if not self.is_shared:
            remove(self._run_cache)

    def _objects(self, outputs: Iterable[tuple[str, str]]) -> dict[Path, str]:
        found = {}
        for name, md5 in outputs:
            if (path := self.folder / md5[:2] / md5[2:]) not in found and path.exists():
                found[path] = PurePosixPath(name).name
                if md5.endswith(".dir"):
                    found |= self._objects((file["relpath"], file["md5"]) for file in read_json(path))
        return found


def _outputs(records: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """The path and hash of our outputs in each dvc.lock, or record of one stage's run."""
    for content in records:
        try:
            record = YAML(typ="safe", pure=True).load(content) or {}
        except YAMLError:  # as with a merge's conflict marks
            continue
        for stage in record.get("stages", {"": record}).values():
            for output in stage.get("outs", ()):
                if "md5" in output and PurePosixPath(output["path"]).parts[0] in OUTPUTS:
                    yield output["path"], output["md5"]
