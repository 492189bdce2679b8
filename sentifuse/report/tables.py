"""A table of scores as CSV, Markdown and LaTeX."""

import re
from collections.abc import Mapping
from pathlib import Path

from sentifuse.files import write_file
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.report.scores import SPLIT_TITLES, ScoreRow, ScoreTable, format_difference, format_score, metric_title
from sentifuse.targets.score_metrics import WITHOUT_ZEROS

COSTS = {  # title, unit and decimals
    "parameters": ("Fusion parameters (M)", 1e6, 2),
    "all_parameters": ("All parameters (M)", 1e6, 2),
    "flops": ("MFLOPs", 1e6, 1),
    "microseconds": ("Time (µs)", 1, 0),
}
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "µ": r"$\mu$", "Δ": r"$\Delta$"},
}


def format_costs(row: ScoreRow) -> list[str]:
    return [f"{row.costs[name] / unit:.{digits}f}" for name, (_, unit, digits) in COSTS.items() if name in row.costs]


def cost_titles(table: ScoreTable) -> list[str]:
    return [title for name, (title, *_) in COSTS.items() if name in table.rows[0].costs]


def table_name(stem: str, table: ScoreTable, first_target: str) -> str:
    """The first target's table has the plain name, and each other's has its target's name after that."""
    return stem if table.target == first_target else f"{stem}-{table.target}"


def write_table(table: ScoreTable, stem: Path, latex_names: Mapping[str, str]) -> None:
    write_file(stem.with_suffix(".csv"), as_csv(table))
    write_file(stem.with_suffix(".md"), as_markdown(table))
    write_file(stem.with_suffix(".tex"), as_latex(table, latex_names))


def as_csv(table: ScoreTable) -> str:
    """Format the table with every number in full, and accuracies as fractions."""
    parts, costs = ("", "_std", "_diff", "_diff_low", "_diff_high"), list(table.rows[0].costs)
    metrics = [*table.metrics, *table.per_class()]
    header = ["variant", "split", *(metric + part for metric in metrics for part in parts), "verdict", *costs]
    header += ["base", "tuned_on", "left_out"]
    partial = " and ".join(metric for metric in table.metrics if metric in WITHOUT_ZEROS)
    left_out = f"{partial} leave out the rows labelled 0: {table.zeros}" if partial and table.zeros else ""
    rows = (
        [
            row.title,
            table.split,
            *(value for m in metrics for value in (*row.scores[m], *row.differences.get(m, [None] * 3))),
            table.verdict(row),
            *(row.costs[name] for name in costs),
            row.base,
            "these rows" if row.tuned_on else "",
            left_out,
        ]
        for row in table.rows
    )
    return format_csv(header, rows)


def as_markdown(table: ScoreTable) -> str:
    header, *rows = ([re.sub(r"([\\`*_<>|&!]|\](?=[(\[]))", r"\\\1", cell) for cell in line] for line in _cells(table))
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))


def as_latex(table: ScoreTable, latex_names: Mapping[str, str] | None = None) -> str:
    """Format the table for LaTeX's booktabs package, with each score's best value in bold.

    Every cell is escaped. Only a title that `latex_names` maps to LaTeX is replaced by that, as it is.
    """
    cells = [[cell.translate(str.maketrans(LATEX)) for cell in line] for line in _cells(table)]
    for row, line in zip(table.rows, cells[1:], strict=True):
        if latex_names and row.title in latex_names:
            line[0] = latex_names[row.title] + row.note
        for column, metric in enumerate(_headline(table), start=1):
            if table.is_best(row, metric):
                line[column] = rf"\textbf{{{line[column]}}}"
    header, *rows = (" & ".join(line) + r" \\" for line in cells)
    begin = r"\begin{tabular}{l" + "r" * (len(cells[0]) - 1) + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def as_text(table: ScoreTable) -> str:
    """Format the main columns for the terminal."""
    scores = len(_headline(table))
    lines = [[*line[: 1 + min(3, scores)], *line[1 + scores :]] for line in _cells(table)]
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]
    return "\n".join("".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _headline(table: ScoreTable) -> list[str]:
    """The scores that the papers print, which fit across a page."""
    return table.metrics[:4] + table.metrics[4:][-1:]


def _cells(table: ScoreTable) -> list[list[str]]:
    metrics = _headline(table)
    header = [SPLIT_TITLES[table.split].capitalize(), *(metric_title(m, table.zeros) for m in metrics)]
    header += cost_titles(table)
    lines = [[*header, f"{table.difference_title} [95% interval]", "Verdict"]]
    for row in table.rows:
        difference = format_difference(table.main, row.differences[table.main]) if row.differences else ""
        scores = [format_score(metric, row.scores[metric]) for metric in metrics]
        lines.append(
            [" ".join(row.title.split()) + row.note, *scores, *format_costs(row), difference, table.verdict(row)]
        )
    return lines if table.bases else [line[: len(header)] for line in lines]
