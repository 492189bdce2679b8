"""What the pages share: their templates, and the way that they point to a clip."""

import os
from functools import cache
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

PLAYER_TITLES = {"text": "Text", "audio": "Voice", "face": "Face", "context": "Context"}


@cache
def templates() -> Environment:
    """Escaping is on for every value: transcripts, ids, titles and reasons come from users' files."""
    loader = PackageLoader("sentifuse.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals["PLAYER_TITLES"] = PLAYER_TITLES
    return environment


def link_to(path: Path, page: Path) -> str:
    """A relative URL, so that the page holds no part of the clip, and still plays when both are moved together."""
    return quote(os.fsencode(Path(os.path.relpath(path, page.parent)).as_posix()))
