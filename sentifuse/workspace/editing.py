"""Changing params.yaml for the user, with its comments kept."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from sentifuse.files import write_file
from sentifuse.workspace.params import parse_params, read_params


@contextmanager
def edited(params_file: Path) -> Iterator[Any]:
    """The document. It is written back only if it was valid before and is valid after."""
    read_params(params_file)
    yaml, text = YAML(), io.StringIO()
    yaml.width, yaml.preserve_quotes = 10**6, True
    document = yaml.load(params_file)
    yield document
    yaml.dump(document, text)
    parse_params(YAML(typ="safe").load(text.getvalue()))
    write_file(params_file, text.getvalue())


def one_line(value: Any) -> Any:
    """A mapping or list that is written in brackets."""
    if not isinstance(value, dict | list):
        return value
    line = CommentedMap(value) if isinstance(value, dict) else CommentedSeq(value)
    line.fa.set_flow_style()
    return line


def as_entry(preset_entry: dict[str, Any]) -> dict[str, Any]:
    """A preset's feature or run, as params.yaml holds it."""
    return {key: one_line(value) for key, value in preset_entry.items() if key not in ("about", "stream")}
