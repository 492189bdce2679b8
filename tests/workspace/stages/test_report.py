import json
import re

from tests.browser import browsing, wait_until


def page(workspace):
    return (workspace.root / "reports/index.html").read_text()


def test_it_leads_with_the_run_that_validation_chooses(finished):
    metrics = {run.name: json.loads((run / "metrics.json").read_text()) for run in finished[0].root.glob("runs/*")}
    leader = min(metrics, key=lambda name: metrics[name]["valid"]["mae"]["mean"])
    top = re.sub(r"<.*?>", "", page(finished[0]).partition('<div id="answer">')[2].partition("<table")[0])
    assert " ".join(top.split()).startswith(f"{leader} scores MAE {metrics[leader]['test']['mae']['mean']:.3f} ±")
    assert "Does fusion help?" in top and "unreadable clip (1)" in top


def test_published_scores_are_shown_only_for_their_own_benchmark(workspace):
    assert "Self-MM" not in page(workspace)
    with workspace.params() as params:
        params["dataset"]["title"] = "CH-SIMS"
    workspace.repro()
    assert "<td>MMML</td>" in page(workspace) and "not comparable" in page(workspace)
    assert "(here)" not in page(workspace) and "90.09" not in page(workspace)


def test_a_latex_name_reaches_every_table_and_trains_nothing(study):
    with study.params() as params:
        params["dataset"]["latex_names"] = {"text": r"\textsc{Text}", "one turn": "$k=1$"}
    done = study.repro()
    assert done.stages == {"plan", "ablate@context", "report"} and "seed 0" not in done.output
    assert "\n\\textsc{Text} & " in (study.root / "reports/test.tex").read_text()
    assert "\n$k=1$ & " in (study.root / "ablations/context/table.tex").read_text()
    assert "| one turn |" in (study.root / "ablations/context/table.md").read_text()


def test_the_worst_errors_play_in_a_browser_and_no_clip_is_copied(workspace):
    assert "data:video" not in page(workspace) and 'src="../clips/synthetic04/' in page(workspace)
    with browsing(workspace.root / "reports/index.html") as browser:
        browser.get_by_text("gcmn: settings").click()
        assert browser.locator("table.uses:visible td:first-child").all_inner_texts() == ["Text", "Voice", "Context"]
        browser.get_by_text("Play", exact=True).first.click()
        browser.evaluate("document.querySelector('video').play()")
        wait_until(browser, "document.querySelector('video').currentTime > 0.1")
