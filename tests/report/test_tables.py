import csv
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.fusion.evaluation.bootstrap import Difference
from sentifuse.fusion.evaluation.predictions import MeanStd
from sentifuse.manifests.formats.tables import format_csv, unguard
from sentifuse.report.scores import ScoreRow, ScoreTable
from sentifuse.report.tables import as_csv, as_latex, as_markdown, as_text

SCORES = {"mae": MeanStd(0.6123, 0.01), "corr": MeanStd(None, None), "acc2": MeanStd(0.8765, None)}
TABLE = ScoreTable(
    "test",
    [
        ScoreRow("base", SCORES),
        ScoreRow(r"=a_b | \input{x} 5%", SCORES, {"mae": Difference(-0.02, -0.03, -0.01)}, base="base"),
        ScoreRow("close", SCORES, {"mae": Difference(0.01, -0.01, 0.03)}, base="base"),
        ScoreRow("far", SCORES, {"mae": Difference(0.2, 0.1, 0.3)}, base="base"),
    ],
)


def test_csv_has_the_numbers_in_full_and_a_plain_verdict():
    rows = list(csv.DictReader(as_csv(TABLE).splitlines()))
    assert [row["verdict"] for row in rows] == ["base", "better", "within noise", "worse"]
    assert [rows[1][name] for name in ("mae", "corr", "mae_diff_low")] == ["0.6123", "", "-0.03"]
    assert rows[1]["variant"].startswith("'=")


def test_the_terminal_shows_each_column_once_however_few_the_scores():
    plain = [replace(row, scores={m: SCORES[m] for m in ("mae", "corr")}) for row in TABLE.rows]
    header = as_text(ScoreTable("test", plain)).splitlines()[0]
    assert header.split() == ["Test", "MAE", "r", "ΔMAE", "[95%", "interval]", "Verdict"]


@pytest.mark.parametrize("render", [as_csv, as_latex, as_markdown, as_text])
def test_every_format_says_which_rows_a_score_leaves_out_and_what_was_tuned_on(render):
    scores = SCORES | {"acc2_non0": MeanStd(0.9, None)}
    rows = [replace(row, scores=scores, tuned_on=row.title == "base") for row in TABLE.rows]
    text = render(ScoreTable("cv", rows, zeros=37))
    assert re.search("37 rows labelled 0|labelled 0: 37", text)
    assert ("these rows" in text, "not held out" in text, "better" in text) == (True, True, False)
    assert "labelled 0" not in render(ScoreTable("cv", rows, zeros=0))


def test_markdown_and_latex_keep_a_title_as_text():
    scores = "0.612 ± 0.010 | n/a | 87.6 | -0.020 [-0.030, -0.010] | better"
    assert as_markdown(TABLE).splitlines()[3] == rf"| =a\_b \| \\input{{x}} 5% | {scores} |"
    assert r"=a\_b \textbar{} \textbackslash{}input\{x\} 5\% & \textbf{0.612 $\pm$ 0.010} &" in as_latex(TABLE)


@given(st.text("=+-@'(a1/", min_size=1, max_size=6))
def test_no_cell_calls_a_function_in_a_spreadsheet_and_each_reads_back(text):
    [cell] = next(csv.reader([format_csv([text], [])]))
    assert cell[0] not in "=+@" and not (cell[0] == "-" and "(" in cell)
    assert unguard(cell) == text


def test_an_id_that_starts_with_a_dash_is_written_as_it_is():
    assert format_csv(["-3g5yACwYnA/10"], []) == "-3g5yACwYnA/10\n"


def test_latex_bolds_each_scores_best_and_writes_a_name_raw_only_when_asked():
    def row(title, mae, corr, **more):
        return ScoreRow(title, {"mae": MeanStd(mae, None), "corr": MeanStd(corr, None)}, **more)

    rows = [row("$a$", 0.5, 0.7001), row("b", 0.6, 0.7004), row("c", 0.9, None), row("d", 0.1, 0.9, tuned_on=True)]
    assert as_latex(ScoreTable("cv", rows), {"b": r"$\beta$", "d": r"\textsc{d}"}).splitlines()[4:8] == [
        r"\$a\$ & \textbf{0.500} & \textbf{0.700} \\",
        r"$\beta$ & 0.600 & \textbf{0.700} \\",
        r"c & 0.900 & n/a \\",
        r"\textsc{d} (tuned on these rows) & 0.100 & 0.900 \\",
    ]
