"""The report stage: train each run's text-only twin, and gather every run, ablation and feature into one page."""

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import read_json, remove, write_file
from sentifuse.fusion.settings import CustomHeadSettings, Disturbance
from sentifuse.report.page import AblationResult, Report
from sentifuse.report.results import TrialResult
from sentifuse.report.scores import SPLIT_TITLES, ScoreTable
from sentifuse.report.tables import as_text, write_table
from sentifuse.workspace.auditing import audit_corpus
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.params import Variant
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.plans import Planner
from sentifuse.workspace.trial_pool import TrialPool

RANKING = "ranking"  # the name of the files that set run against run


def run(workspace: Workspace) -> None:
    params = (planner := Planner(workspace)).params
    runs = {name: _current_run(planner, name) for name in params.runs}
    ablations = {name: _current_ablation(planner, name) for name in params.ablations}
    twins, no_twin = _twins(planner)
    corpus = Corpus(workspace, params.dataset)
    report = Report(
        title=params.dataset.title,
        protocol=planner.protocol,
        manifest=corpus.manifest,
        audit=audit_corpus(corpus, params),
        features={name: Store(workspace.cache(name)).index for name in params.features},
        settings=params.runs,
        runs=runs,
        twins=twins,
        no_twin=no_twin,
        ablations=ablations,
    )
    write_file(workspace.report, report.render())
    if corpus.withdrawals.mark:
        write_file(workspace.report_mark, corpus.withdrawals.mark)
    tables = {table.split: table for table in report.tables} | ({RANKING: report.ranking} if report.ranking else {})
    for path in (path for name in (*SPLIT_TITLES, RANKING) for path in workspace.report.parent.glob(f"{name}.*")):
        remove(path)
    for name, table in tables.items():
        write_table(table, workspace.report.with_name(name))
    print(*(as_text(table) for table in (report.tables[0], report.ranking) if table), sep="\n\n")
    for name, reason in no_twin.items():
        print(f"{name} is not set against text alone, since its head fails on that: {reason}")
    if faults := ", ".join(f"{kind} ({len(cases)})" for kind, cases in report.audit.findings.items()):
        print(f"The audit found: {faults}")
    print(f"The report is {workspace.report.relative_to(workspace.root)}")


def _current_run(planner: Planner, name: str) -> TrialResult:
    folder, key = planner.workspace.run(name), planner.key(planner.params.runs[name], Disturbance())
    if not (folder / "trial.json").exists() or read_json(folder / "trial.json")["key"] != key:
        raise _behind(f"runs/{name}", f"train@{name}")
    return TrialResult.read(folder)


def _current_ablation(planner: Planner, name: str) -> AblationResult:
    ablation, path = planner.params.ablations[name], planner.workspace.ablation(name) / "results.json"
    if not path.exists() or (results := read_json(path)).get("plan") != planner.ablation_plan(ablation):
        raise _behind(f"ablations/{name}", f"ablate@{name}")
    return AblationResult(ablation.about, ScoreTable.from_json(results["table"]), results["tsne"])


def _behind(output: str, stage: str) -> SentifuseError:
    return SentifuseError(
        f"{output} is behind the data or its settings. Run `dvc repro`, with `--force {stage}` if that skips it."
    )


def _twins(planner: Planner) -> tuple[dict[str, TrialResult], dict[str, str]]:
    """Each run on its text alone, and the reasons of those that can't be had."""
    pool, twins, reasons = TrialPool(planner, planner.workspace.report.parent), {}, {}
    for name, settings in planner.params.runs.items():
        if twin := settings.on_text_alone():
            try:
                twins[name] = pool.result(f"{name}, text alone", Variant(twin, Disturbance()))
            except Exception as error:
                # A head of the user's own may insist on its streams. The machine's trouble is no such case.
                if not isinstance(twin.model, CustomHeadSettings) or _is_passing(error):
                    raise
                reasons[name] = f"{type(error).__name__}: {error}"
    return twins, reasons


def _is_passing(error: Exception) -> bool:
    return isinstance(error, OSError | MemoryError) or "memory" in str(error).lower()
