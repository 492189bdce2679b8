"""The report stage: train each run's text-only twin, and gather every run, ablation and feature into one page."""

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import remove, write_file
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import Perturbation
from sentifuse.report.page import Report
from sentifuse.report.rendering import link_to
from sentifuse.report.results import RunResults
from sentifuse.report.scores import SPLIT_TITLES, AblationResults
from sentifuse.report.tables import as_text, table_name, write_table
from sentifuse.report.titles import ONE_STEP, twin_title
from sentifuse.workspace.config.params import Variant
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.audit import audit_corpus
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import current_planner
from sentifuse.workspace.runs.ablation_folder import AblationFolder
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.runs.plans import Planner
from sentifuse.workspace.runs.result_cache import ResultCache

RANKING = "ranking"  # the name of the files that set run against run


def run(workspace: Workspace) -> None:
    params = (planner := current_planner(workspace)).params
    runs = {name: _current_run(planner, name) for name in params.runs}
    ablations = {name: _current_ablation(planner, name) for name in params.ablations}
    twins, no_twin = _twins(planner)
    corpus = Corpus(workspace, params.dataset)
    report = Report(
        title=params.dataset.title,
        manifest=corpus.manifest,
        audit=audit_corpus(corpus, params),
        features={name: Store(workspace.cache(name)).index for name in params.features},
        settings=params.runs,
        runs=runs,
        twins=twins,
        no_twin=no_twin,
        ablations=ablations,
        clips=_clip_links(corpus),
    )
    write_file(workspace.report, report.render())
    if corpus.withdrawals.mark:
        write_file(workspace.report_mark, corpus.withdrawals.mark)
    for path in (path for name in (*SPLIT_TITLES, RANKING) for path in workspace.report.parent.glob(f"{name}[.-]*")):
        remove(path)
    for section in report.sections:
        tables = {table.split: table for table in section.tables} | (
            {RANKING: section.ranking} if section.ranking else {}
        )
        for name, table in tables.items():
            stem = table_name(name, table, report.sections[0].target.name)
            write_table(table, workspace.report.with_name(stem), params.dataset.latex_names)
        if len(report.sections) > 1:
            print(f"\n{section.target.name}")
        print(*(as_text(table) for table in (section.tables[0], section.ranking) if table), sep="\n\n")
    for name, reason in no_twin.items():
        print(f"{name} is not set against text alone, since its head fails on that: {reason}")
    for name in (name for name, result in runs.items() if result.has_one_step):
        print(f"{name} {ONE_STEP}")
    if faults := ", ".join(f"{kind} ({len(cases)})" for kind, cases in report.audit.findings.items()):
        print(f"The audit found: {faults}")
    print(f"The report is {workspace.report.relative_to(workspace.root)}")


def _clip_links(corpus: Corpus) -> dict[str, str]:
    """A browser plays a stretch of a file if the URL ends in its times."""
    clips = {id_: found.audio.clip for id_, found in corpus.clips.recordings.items()} if corpus.clips else {}
    page = corpus.workspace.home / corpus.workspace.report.relative_to(corpus.workspace.root)
    links = {path: link_to(path, page) for path in {clip.path for clip in clips.values()}}
    return {
        id_: links[clip.path] + ("" if clip.start is None else f"#t={max(clip.start, 0):.3f},{clip.end:.3f}")
        for id_, clip in clips.items()
    }


def _current_run(planner: Planner, name: str) -> RunResults:
    folder = RunFolder(planner.workspace.run(name))
    if folder.key != planner.key(planner.params.runs[name], Perturbation()):
        raise _behind(f"runs/{name}", f"train@{name}")
    return folder.read()


def _current_ablation(planner: Planner, name: str) -> AblationResults:
    ablation, folder = planner.params.ablations[name], AblationFolder(planner.workspace.ablation(name))
    if not (results := folder.read(planner.ablation_plan(ablation), ablation)):
        raise _behind(f"ablations/{name}", f"ablate@{name}")
    return results


def _behind(output: str, stage: str) -> SentifuseError:
    return SentifuseError(
        f"{output} is behind the data or its settings. Run `dvc repro`, with `--force {stage}` if that skips it."
    )


def _twins(planner: Planner) -> tuple[dict[str, RunResults], dict[str, str]]:
    """Return the results of each run on its text alone, and the errors of the heads that fail on that."""
    cache, twins, reasons = ResultCache(planner, planner.workspace.report.parent), {}, {}
    for name, settings in planner.params.runs.items():
        if twin := settings.on_text_alone():
            try:
                twins[name] = cache.get(twin_title(name), Variant(twin, Perturbation()))
            except Exception as error:
                # A head of the user's own may insist on its streams. The machine's trouble is no such case.
                if not isinstance(twin.model, CustomHeadSettings) or _is_passing(error):
                    raise
                reasons[name] = f"{type(error).__name__}: {error}"
    return twins, reasons


def _is_passing(error: Exception) -> bool:
    return isinstance(error, OSError | MemoryError) or "memory" in str(error).lower()
