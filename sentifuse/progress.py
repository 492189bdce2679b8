"""Showing how far a long job has come."""

import shutil
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

REDRAW_SECONDS = 0.25  # at a terminal
FIRST_LOG_SECONDS, LOG_SECONDS = 2, 30  # where standard error goes to a file or a pipe


class StatusLine:
    """One line on standard error: rewritten in place at a terminal, and repeated now and then in a log.

    Unlike a bar it has no thread and leaves the terminal as it is, so the process can fork or stop in a debugger.
    """

    def __init__(self) -> None:
        self._at_terminal, self._length = sys.stderr.isatty(), 0
        self._next = time.monotonic() + (REDRAW_SECONDS if self._at_terminal else FIRST_LOG_SECONDS)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def show(self, text: str) -> None:
        self._next = time.monotonic() + (REDRAW_SECONDS if self._at_terminal else LOG_SECONDS)
        if not self._at_terminal:
            print(text, file=sys.stderr, flush=True)
            return
        text = text[: shutil.get_terminal_size().columns - 1]
        print(text.ljust(self._length), end="\r", file=sys.stderr, flush=True)
        self._length = len(text)

    def clear(self) -> None:
        if self._length:
            print(" " * self._length, end="\r", file=sys.stderr, flush=True)
            self._length = 0


def progress_bar(transient: bool = False) -> Progress:
    """Make a bar whose tasks each have a field `count`. A transient bar shows only at a terminal, and is erased."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        TextColumn("spent"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=(console := Console(stderr=True)),
        transient=transient,
        disable=transient and not console.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=300,
    )
