"""Classes in the user's own Python files, named as `path/to/file.py:Class`, and the files that they depend on."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from sentifuse.errors import SentifuseError, suggest
from sentifuse.files import digest, file_digest


def is_plugin(name: object) -> bool:
    return isinstance(name, str) and ".py:" in name


def plugin_file(reference: str) -> Path:
    return Path(reference.rpartition(":")[0])


def source_files(path: Path) -> list[Path]:
    """The plug-in's file, then all that it imports from its own folder, directly or not. No code is run."""
    return list(filter(Path.is_file, source_places(path)))


def source_places(path: Path) -> list[Path]:
    """Like `source_files`, but also with the paths at which a new file would be imported."""
    places = [path]
    for source in filter(Path.is_file, places):  # which grows meanwhile
        for module in _imported_modules(source, path.parent):
            candidates = (module.with_name(f"{module.name}.py"), module / "__init__.py")
            places += [file for file in candidates if file not in places]
    return places


def source_version(path: Path) -> str:
    """A hash that changes with any of the source files, and not with their place."""
    own, *imported = source_files(path)
    hashes = sorted([file.relative_to(path.parent).as_posix(), file_digest(file)] for file in imported)
    return digest([file_digest(own), hashes]) if imported else file_digest(own)


def _imported_modules(source: Path, folder: Path) -> Iterator[Path]:
    """Where each module that the file imports would lie within `folder`, and each package above it."""
    try:
        tree = ast.parse(source.read_bytes(), source)
    except SyntaxError as error:
        raise SentifuseError(f"{source}, line {error.lineno}: {error.msg}. Correct it.") from None
    for node in ast.walk(tree):
        base, names = folder, []
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom() if node.level <= len(source.relative_to(folder).parts):
                base = source.parents[node.level - 1] if node.level else folder
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            case ast.Call(args=[ast.Constant(str(name)), *_]) if "import" in ast.unparse(node.func):
                names = [name]
        for parts in (name.split(".") for name in names):
            yield from (base.joinpath(*parts[:n]) for n in range(1, len(parts) + 1) if parts[n - 1].isidentifier())


@dataclass
class _Imports:
    """The modules that one version of one plug-in has imported from its folder."""

    folder: Path
    names: set[str]  # of the top-level ones
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def enter(self) -> None:
        sys.path.append(str(self.folder))  # last, so that extractors/opensmile.py can import the real opensmile
        sys.modules.update(self.modules)

    def leave(self) -> None:
        with suppress(ValueError):
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(self.folder))]
        own = [name for name in self.names if name in sys.modules and self._holds(sys.modules[name])]
        self.modules = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in own} if own else {}

    def _holds(self, module: ModuleType) -> bool:
        places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
        return any(Path(place).parent == self.folder for place in places)


_imports: dict[str, _Imports] = {}  # by the plug-in's module name
_active: _Imports | None = None  # one at a time, since two plug-ins may each have a helper of the same name


def _activate(imports: _Imports | None) -> None:
    global _active
    if imports is not _active:
        if _active:
            _active.leave()
        if imports:
            imports.enter()
        _active = imports


class Plugin:
    """A class in the user's own file. Only params.yaml can name one: a store or a saved model can't."""

    def __init__(self, reference: str) -> None:
        self.path, self.name = plugin_file(reference).absolute(), reference.rpartition(":")[2]
        self._module_name = f"sentifuse_plugin_{digest([str(self.path), source_version(self.path)])}"
        if self._module_name not in _imports:
            sources = source_files(self.path)
            for source in sources:  # cached bytecode misses an edit of the same length within the same second
                with suppress(OSError):
                    Path(importlib.util.cache_from_source(str(source))).unlink()
            importlib.invalidate_caches()
            names = {source.relative_to(self.path.parent).parts[0].removesuffix(".py") for source in sources[1:]}
            _imports[self._module_name] = _Imports(self.path.parent, names)

    def load(self) -> Any:
        """Run the file, and give its class. The files beside it can be imported from then on."""
        _activate(_imports[self._module_name])
        if (module := sys.modules.get(self._module_name)) is None:
            beside = [str(self.path.parent)]  # as a package, so that `from . import helper` works too
            spec = importlib.util.spec_from_file_location(
                self._module_name, self.path, submodule_search_locations=beside
            )
            assert spec and spec.loader
            sys.modules[self._module_name] = module = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[self._module_name]
                raise
        if not hasattr(module, self.name):
            own = [n for n, x in vars(module).items() if isinstance(x, type) and x.__module__ == self._module_name]
            hint = suggest(self.name, own) if own else "Define that class there."
            raise SentifuseError(f"{self.path} defines no '{self.name}', which params.yaml names. {hint}")
        return getattr(module, self.name)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Within this block, an import finds the files beside this plug-in and not those of any other."""
        before = _active
        _activate(_imports[self._module_name])
        try:
            yield
        finally:
            _activate(before)
