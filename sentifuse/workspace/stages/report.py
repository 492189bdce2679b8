"""The report stage: gather every run, ablation and feature into one page."""

from sentifuse.cache.store import Store
from sentifuse.files import read_json, write_file
from sentifuse.report.page import AblationResult, Report
from sentifuse.report.results import TrialResult
from sentifuse.report.scores import ScoreTable
from sentifuse.report.tables import as_text, write_table
from sentifuse.workspace.auditing import audit_corpus
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.params import read_params
from sentifuse.workspace.paths import Workspace


def run(workspace: Workspace) -> None:
    params, ablations = read_params(workspace.params), {}
    for name, ablation in params.ablations.items():
        results = read_json(workspace.ablation(name) / "results.json")
        ablations[name] = AblationResult(ablation.about, ScoreTable.from_json(results["table"]), results["tsne"])
    corpus = Corpus(workspace, params.dataset)
    report = Report(
        title=params.dataset.title,
        protocol=params.dataset.protocol,
        manifest=corpus.manifest,
        audit=audit_corpus(corpus, params),
        features={name: Store(workspace.cache(name)).index for name in params.features},
        settings=params.runs,
        runs={name: TrialResult.read(workspace.run(name)) for name in params.runs},
        ablations=ablations,
    )
    write_file(workspace.report, report.render())
    for table in report.tables:
        write_table(table, workspace.report.with_name(table.split))
    print(as_text(report.tables[0]))
    if faults := ", ".join(f"{kind} ({len(cases)})" for kind, cases in report.audit.findings.items()):
        print(f"The audit found: {faults}")
    print(f"The report is {workspace.report.relative_to(workspace.root)}")
