"""Changing params.yaml for the user, with its comments kept."""

import copy
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.emitter import RoundTripEmitter

from sentifuse.files import write_file
from sentifuse.workspace.config.params import parse_params, read_params


class QuotingEmitter(RoundTripEmitter):
    """Quotes a value such as `roberta:mask` in brackets. DVC can't read it bare if ruamel's C parser is installed."""

    def choose_scalar_style(self) -> Any:
        return super().choose_scalar_style() or ("'" if self.flow_level and {":", "?"} & set(self.event.value) else "")


@contextmanager
def edited(params_file: Path) -> Iterator[Any]:
    """Yield params.yaml as a document to change. It is written back only if it is valid both before and after."""
    read_params(params_file)
    yaml, text = YAML(), io.StringIO()
    yaml.width, yaml.preserve_quotes, yaml.Emitter = 10**6, True, QuotingEmitter
    document = yaml.load(params_file)
    yield document
    yaml.dump(document, text)
    parse_params(YAML(typ="safe", pure=True).load(text.getvalue()))
    write_file(params_file, text.getvalue())


def one_line(value: Any) -> Any:
    """Mark a mapping or list to be written on one line, in brackets."""
    if not isinstance(value, dict | list):
        return value
    value = copy.deepcopy(value)  # a part that is shared would be written as an alias
    line = CommentedMap(value) if isinstance(value, dict) else CommentedSeq(value)
    line.fa.set_flow_style()
    return line


def add_entry(section: Any, name: str, entry: dict[str, Any]) -> Any:
    """Add a preset's feature or run, unless the name is taken.

    It is inserted first, since at the end it would land below the next section's comment.
    """
    if name not in section:
        section.insert(0, name, {key: one_line(x) for key, x in entry.items() if key not in ("about", "stream")})
    return section[name]
