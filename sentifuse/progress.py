"""The progress bar that every long job shows."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn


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
