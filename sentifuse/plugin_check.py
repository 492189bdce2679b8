"""Checking a plug-in's class and options without building it.

The file is imported in a process of its own, since importing it may change torch's settings or load a model.
"""

import inspect
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sentifuse.errors import SentifuseError, suggest
from sentifuse.files import read_json, write_json
from sentifuse.plugins import Plugin, plugin_file

Kind = Literal["head", "extractor"]


class Fault(NamedTuple):
    message: str
    lacks_package: bool = False  # then the plug-in may still work on another machine


def find_fault(kind: Kind, reference: str, options: dict[str, Any], folder: Path) -> Fault | None:
    """Say what is wrong with `path/to/file.py:Class`, if anything. `folder` is the workspace."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "fault.json")
        command = [sys.executable, "-P", "-m", __name__, kind, reference, str(answer), *map(str, options)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONBREAKPOINT": "0"}
        subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        return Fault(*read_json(answer)) if answer.exists() else None


def _inspect(kind: str, reference: str, options: list[str]) -> Fault | None:
    try:
        made = Plugin(reference).load()
    except SentifuseError as error:
        return Fault(str(error))
    except Exception as error:
        path = plugin_file(reference).absolute()
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == path]
        place = f"{plugin_file(reference)}, line {lines[-1]}" if lines else reference
        return Fault(f"{place}: {type(error).__name__}: {error}. Correct it.", isinstance(error, ImportError))
    if message := _wrong_class(kind, made) or _wrong_options(kind, made, options):
        return Fault(f"{reference} {message}")
    return None


def _wrong_class(kind: str, made: Any) -> str | None:
    if not callable(made):
        return "is no class. Correct the name after the colon."
    if not isinstance(made, type):  # a function that returns the head or extractor
        return None
    if kind == "extractor":
        return None if "__call__" in dir(made) else "has no __call__ method. Add one that takes an utterance's content."
    from torch import nn

    if not issubclass(made, nn.Module):
        return "is no torch.nn.Module. Derive it from that class, or correct the name after the colon."
    return "has no forward method. Add one that takes a Batch." if made.forward is nn.Module.forward else None


def _wrong_options(kind: str, made: Any, options: list[str]) -> str | None:
    signature, section = inspect.signature(made), "`model`" if kind == "head" else "`options`"
    positional = ["widths"] if kind == "head" else []
    parameters = list(signature.parameters.values())
    names = [p.name for p in parameters[len(positional) :] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    if not takes_any and (unknown := [name for name in options if name not in names]):
        return f"takes no option '{unknown[0]}'. " + (suggest(unknown[0], names) if names else f"Empty its {section}.")
    options = [*options, "outputs"] if kind == "head" and "outputs" in names else options  # which the trainer passes
    try:
        signature.bind(*positional, **dict.fromkeys(options))
    except TypeError as error:
        call = ", ".join([*positional, *(f"{name}=..." for name in options)])
        return f"can't be built as Class({call}): {error}. Correct its __init__, or its {section}."
    return None


if __name__ == "__main__":
    if fault := _inspect(sys.argv[1], sys.argv[2], sys.argv[4:]):
        write_json(Path(sys.argv[3]), fault)
