"""The commands. Each imports what it needs when it runs, so that none waits for another's libraries."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sentifuse import __version__
from sentifuse.errors import SentifuseError
from sentifuse.machine import tune_process
from sentifuse.manifests.benchmarks import BENCHMARKS
from sentifuse.pipeline.settings import WHISPER
from sentifuse.workspace.paths import Workspace

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
stage = typer.Typer(no_args_is_help=True, help="Run one stage. `dvc repro` calls these.")
store = typer.Typer(no_args_is_help=True, help="List, verify, clean up, import and export the cached features.")
app.add_typer(store, name="store")
app.add_typer(stage, name="stage")

Dataset = StrEnum("Dataset", list(BENCHMARKS))  # type: ignore[misc]
Preset = StrEnum("Preset", ["light", "paper", "best"])
Study = StrEnum("Study", ["cagmamba", "mcaf", "robustness", "missing", "baselines"])
Stores = Annotated[Path | None, typer.Argument(help="A store, or a folder of them. By default, the workspace's.")]
Protocol = StrEnum("Protocol", ["mosi", "sims", "plain"])
Split = StrEnum("Split", ["test", "cv", "valid"])
Side = StrEnum("Side", ["left", "right"])
Media = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of clips.")]
Language = Annotated[str | None, typer.Option(metavar="CODE", help="Such as en, de or zh. By default, it is detected.")]
Channel = Annotated[str | None, typer.Option(help="Hear only this one: left, right or a number from 1.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME[,NAME...]",
        help="Roles: dialogue, turn, text, label, split, media, start, end, duration, speaker, rater, channel, side.",
    ),
]


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Multimodal sentiment research from cached features. Start with `init`, then run `dvc repro`."""


def _pairs(flag: str, options: list[str] | None, example: str) -> dict[str, str]:
    if malformed := [option for option in options or [] if "=" not in option]:
        raise SentifuseError(f"{flag} {malformed[0]}: write it with an equals sign, such as {example}.")
    return dict(option.split("=", 1) for option in options or [])


def _columns(options: list[str] | None, example: str) -> dict[str, str]:
    """A role that is given twice has both columns, as if they were written with a comma."""
    names: dict[str, list[str]] = {}
    for option in options or []:
        [(role, name)] = _pairs("--column", [option], example).items()
        names.setdefault(role.strip().lower(), []).append(name)
    return {role: ",".join(dict.fromkeys(own)) for role, own in names.items()}


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the workspace.")],
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The label table, with a row for each utterance. Or once for each split."),
    ] = None,
    from_mmsa: Annotated[
        Path | None, typer.Option(metavar="PICKLE", help="A feature file of MMSA or MulT, in place of --labels.")
    ] = None,
    media: Media = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="STREAM:NAME=FILE", help="Ready-made audio, face or text features.")
    ] = None,
    column: Columns = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:score|class|flags]=COLUMN[,COLUMN...]", help="A label to learn. Give it once for each."
        ),
    ] = None,
    folds: Annotated[
        str | None,
        typer.Option(metavar="N|speaker|COLUMN", help="Score every run by cross-validation over these folds."),
    ] = None,
    dataset: Annotated[
        Dataset | None, typer.Option(case_sensitive=False, help="A benchmark, for its protocol.")
    ] = None,
    preset: Annotated[Preset, typer.Option(case_sensitive=False, help="Which encoders and schedules.")] = Preset.light,
    language: Language = None,
    label_range: Annotated[
        tuple[float, float] | None, typer.Option("--range", metavar="LOW HIGH", help="Refuse labels outside these.")
    ] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="A label that means none, such as -999.")
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="CELL=SPLIT", help="What a cell of the split column means, such as 0=train."),
    ] = None,
    channel: Channel = None,
    side: Annotated[Side | None, typer.Option(case_sensitive=False, help="Which of several faces to follow.")] = None,
) -> None:
    """Make a workspace in which `dvc repro` works at once."""
    from sentifuse.workspace.commands.init import init_from_mmsa, init_workspace

    if bool(labels) == bool(from_mmsa):
        raise SentifuseError("Give either --labels FILE or --from-mmsa PICKLE.")
    given = {
        "range": label_range and list(label_range),
        "channel": channel and channel.lower(),
        "side": side and side.value,
        "folds": folds and (int(folds) if folds.isdecimal() else "speaker" if folds.lower() == "speaker" else folds),
    }
    options: dict[str, Any] = {
        "media": media,
        "tables": table or [],
        "columns": _columns(column, "label=valence"),
        "targets": target or [],
        "missing": missing or [],
        "splits": _pairs("--split", split, "0=train"),
        "dataset": dataset and dataset.value,
        "preset": preset.value,
        "language": language and language.lower(),
        "given": {key: value for key, value in given.items() if value is not None},
    }
    notes = (
        init_from_mmsa(folder, from_mmsa, **options) if from_mmsa else init_workspace(folder, labels or [], **options)
    )
    print(*notes, sep="\n")


@app.command()
def audit(as_json: Annotated[bool, typer.Option("--json", help="Print every case as JSON.")] = False) -> None:
    """Show the corpus and what is wrong with it. This needs no encoder."""
    from sentifuse.workspace.config.params import read_params
    from sentifuse.workspace.corpus.corpus import Corpus
    from sentifuse.workspace.features.audit import audit_corpus

    params = read_params((workspace := Workspace.enter()).params)
    found = audit_corpus(Corpus(workspace, params.dataset), params)
    print(json.dumps(vars(found)) if as_json else "\n".join(found.lines(most_cases=10)))


@app.command()
def transcribe(
    table: Annotated[Path | None, typer.Argument(help="A label table. By default, the workspace's.")] = None,
    media: Media = None,
    column: Columns = None,
    model: Annotated[str, typer.Option(help="A Whisper model on the Hugging Face hub, or a folder.")] = WHISPER,
    language: Language = None,
    channel: Channel = None,
) -> None:
    """Fill the empty transcripts in with Whisper. After an interruption, run it again to go on."""
    from sentifuse.workspace.commands.transcribe import transcribe_table, transcribe_workspace

    if table:
        columns = _columns(column, "text=words")
        notes = transcribe_table(table, media or table.parent, columns, model, language, (channel or "mixed").lower())
    elif media or column or channel:
        raise SentifuseError("--media, --column and --channel go with a table. A workspace has its own in params.yaml.")
    else:
        notes = transcribe_workspace(Workspace.enter(), model, language)
    print(*notes, sep="\n")


@app.command()
def segment(
    source: Annotated[Path, typer.Argument(metavar="RECORDING_OR_FOLDER", help="Audio or video, of any length.")],
    output: Annotated[Path, typer.Option(metavar="TABLE", help="The CSV or TSV file to write, or to add to.")],
    model: Annotated[
        str, typer.Option(help="A Whisper model or its folder. With '', nothing is transcribed.")
    ] = WHISPER,
    language: Language = None,
    channel: Annotated[
        str | None,
        typer.Option(help="each, mixed, left, right or a number. By default, each if they differ by person."),
    ] = None,
) -> None:
    """Cut recordings into transcribed utterances, ready for labels. After an interruption, run it again to go on."""
    from sentifuse.workspace.commands.segment import segment_recordings

    for line in segment_recordings(source, output, model, language, channel and channel.lower()):
        print(line, flush=True)


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="A trained run's folder, such as runs/gcmn.")],
    source: Annotated[
        Path | None, typer.Argument(metavar="CLIP_OR_RECORDING_OR_TABLE", help="None, for plain text.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="The clip's transcript, or a text by itself.")] = None,
    media: Media = None,
    column: Columns = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="FEATURE=FILE", help="These rows' ready-made features.")
    ] = None,
    encoder: Annotated[
        list[str] | None, typer.Option(metavar="FEATURE=DIR", help="Where a model that was a folder lies now.")
    ] = None,
    code: Annotated[
        list[str] | None, typer.Option(metavar="FILE.py:CLASS", help="A head or extractor of your own that it may run.")
    ] = None,
    timeline: Annotated[
        bool | None,
        typer.Option("--timeline/--whole", help="Cut the file into utterances. By default, if over 30 s with no text."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Split each prediction by stream, context and word.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page that plays and explains.")
    ] = None,
    whisper: Annotated[str, typer.Option(help="Transcribes clips with no transcript. '' masks their text.")] = WHISPER,
    language: Language = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every seed's predictions as CSV.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the predictions as JSON, and nothing else.")] = False,
) -> None:
    """Predict a clip, each utterance of a recording, a table of clips or a text. Labels in a table are scored."""
    from sentifuse.workspace.commands.predict import format_results, remarks, write_page, write_table
    from sentifuse.workspace.predicting import Predictor

    if output and output.exists():
        raise SentifuseError(f"{output} exists already. Remove it, or name another file.")
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise SentifuseError(f"{html} exists already, and is no page. Name a file that ends in .html.")
    encoders = _pairs("--encoder", encoder, "roberta=my-model")
    predictor = Predictor(run, encoders, whisper, language, cluster=True, code=code or ())
    tables = {name.rpartition(":")[2]: path for name, path in _pairs("--table", table, "units=units.csv").items()}
    columns = _columns(column, "text=words")
    results = predictor(source, text, media, tables, columns, timeline=timeline, explain=explain or bool(html))
    if output:
        write_table(output, results, predictor.targets)
    if html:
        write_page(html, source.name if source else "Text", run.resolve().name, results, predictor.targets)
    if as_json:
        print(json.dumps([result.as_json() for result in results]))
    else:
        print(*format_results(results, predictor.targets), sep="\n")
    for line in remarks(results, predictor.targets):
        print(line, file=sys.stderr)


@app.command()
def probe(
    feature: Annotated[str, typer.Argument(help="A text, speech or face feature in params.yaml.")],
    folds: Annotated[int, typer.Option(help="Cross-validate, in place of the validation split.")] = 0,
    group: Annotated[
        str, typer.Option(help="What no two folds share: the dataset's groups, dialogue or speaker.")
    ] = "dataset",
    target: Annotated[str | None, typer.Option(help="Which of the corpus's targets. By default, the first.")] = None,
) -> None:
    """Score a linear head on each layer of a feature's encoder, and plot the scores."""
    from sentifuse.workspace.commands.probe import probe_layers

    for line in probe_layers(Workspace.enter(), feature, folds, group, target):
        print(line, flush=True)


@app.command()
def search(
    run: Annotated[str, typer.Argument(help="A name under `runs` in params.yaml.")],
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUES", help="Such as lr=0.0001:0.01 or model.layers=1,2,3.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="How many settings to try, the run's own first.")] = 20,
    seeds: Annotated[int, typer.Option(min=1, help="For each trial.")] = 2,
    folds: Annotated[int | None, typer.Option(help="Cross-validate. By default, as the run does.")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Write the best settings to params.yaml.")] = False,
) -> None:
    """Search a run's settings for the best validation score of its first target. The test split takes no part."""
    from sentifuse.workspace.commands.search import search_run

    scoring = {"seeds": seeds} | ({} if folds is None else {"folds": folds})
    for line in search_run(Workspace.enter(), run, vary or [], trials, scoring, apply):
        print(line, flush=True)


@app.command()
def add_ablations(study: Annotated[Study, typer.Argument(case_sensitive=False, help="Whose ablations.")]) -> None:
    """Add a paper's ablations, or ours, to params.yaml."""
    from sentifuse.workspace.commands.add_ablations import add_ablation_set

    print(*add_ablation_set(Workspace.enter().params, study.value), "Next: dvc repro", sep="\n")


@app.command()
def train(run: Annotated[str, typer.Argument(help="A name under `runs` in params.yaml.")]) -> None:
    """Train one run from the cached features. It works outside DVC too, as under a debugger."""
    from sentifuse.workspace.stages import train

    train.run(Workspace.enter(), run)


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(help="A table with the columns id, split, seed, label, prediction.")],
    protocol: Annotated[
        Protocol | None, typer.Option(case_sensitive=False, help="mosi also serves MOSEI. By default, by the labels.")
    ] = None,
    split: Annotated[Split | None, typer.Option(case_sensitive=False, help="By default test, or else cv.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Leave a class out of the F1 scores.")
    ] = None,
    ensemble: Annotated[bool, typer.Option("--ensemble", help="Score the mean of the seeds' predictions.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the means as JSON, and nothing else.")] = False,
) -> None:
    """Score the held-out rows of a table of predictions, averaged over seeds, by the metrics that fit the labels."""
    from sentifuse.workspace.commands.score import score_file

    print(score_file(predictions, protocol and protocol.value, split and split.value, ignore or [], ensemble, as_json))


@app.command(context_settings={"ignore_unknown_options": True})  # a name may start with a dash
def withdraw(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="DIALOGUE_OR_SPEAKER...", help="With none, finish the withdrawals that were pulled."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask first, even at a terminal.")] = False,
) -> None:
    """Remove speakers or dialogues from everything in the workspace, for good, and say what remains elsewhere."""
    from sentifuse.workspace.commands.withdraw import Withdrawal

    withdrawal = Withdrawal(Workspace.enter(), names or [])
    if not yes and sys.stdin.isatty():
        typer.confirm(withdrawal.question(), abort=True)
    print(*withdrawal.carry_out(), sep="\n")


@app.command()
def forget_missing() -> None:
    """Go on from the cached features, without the clips or model folders that this machine no longer has."""
    from sentifuse.workspace.corpus.clips import forget_missing

    forget_missing(Workspace.enter())
    print("What is missing is now known by its hash, as on a teammate's clone. Next: dvc repro")


@store.command()
def ls(folder: Stores = None) -> None:
    """Show each feature's recipe, rows, missing rows and size."""
    from sentifuse.cache.store import Store
    from sentifuse.workspace.commands.store_ls import describe, store_folders

    for path in store_folders(folder):
        print(describe(Store(path)))


@store.command()
def verify(folder: Stores = None) -> None:
    """Check every byte of every shard."""
    from sentifuse.workspace.commands.store_ls import store_folders, store_name
    from sentifuse.workspace.commands.store_verify import faults_of

    faults = {path: faults_of(path) for path in store_folders(folder)}
    for path, own in faults.items():
        print(*own or [f"{store_name(path)}: intact"], sep="\n")
    raise typer.Exit(1 if any(faults.values()) else 0)


@store.command()
def gc(
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Also cut rows that have left the corpus from shards.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")] = False,
) -> None:
    """Show what the workspace no longer uses, and remove it if you agree."""
    from sentifuse.workspace.commands.store_gc import collect, find_garbage

    garbage = find_garbage(workspace := Workspace.enter(), rewrite)
    print(*(lines := list(garbage.lines(workspace))) or ["Nothing to remove."], sep="\n")
    if lines and (yes or typer.confirm("Remove these?", abort=True)):
        collect(workspace, garbage)
        print("Removed. DVC's own cache keeps its copies until you run `dvc gc --workspace`.")


@store.command("import")
def import_(
    source: Annotated[Path, typer.Argument(help="A feature pickle, or a folder of OpenFace's or py-feat's tables.")],
    name: Annotated[str | None, typer.Option(help="The feature's name. By default, after its source.")] = None,
) -> None:
    """Add features that were made elsewhere to the workspace."""
    from sentifuse.workspace.commands.store_import import import_features

    source = source.absolute()
    print(*import_features(Workspace.enter(), source, name), "Next: dvc repro", sep="\n")


@store.command()
def export(
    pickle: Annotated[Path, typer.Argument(help="The file to write.")],
    run: Annotated[str | None, typer.Option(help="Whose streams. By default, those of mcaf.")] = None,
) -> None:
    """Write a run's features as a pickle that the MMSA toolkit trains on."""
    from sentifuse.workspace.commands.store_export import export_pickle

    pickle = pickle.absolute()
    print(*export_pickle(Workspace.enter(), pickle, run), sep="\n")


@stage.command()
def manifest() -> None:
    """Check the settings and the corpus, and write down what each feature needs."""
    from sentifuse.workspace.stages import manifest

    manifest.run(Workspace.enter())


@stage.command()
def extract(feature: str) -> None:
    """Encode the rows of one feature that nobody has encoded yet."""
    from sentifuse.workspace.stages import extract

    extract.run(Workspace.enter(), feature)


@stage.command()
def plan() -> None:
    """Name the shards and labels that each run and ablation reads."""
    from sentifuse.workspace.stages import plan

    plan.run(Workspace.enter())


@stage.command()
def ablate(name: str) -> None:
    """Train the variants of one ablation that nobody has trained yet."""
    from sentifuse.workspace.stages import ablate

    ablate.run(Workspace.enter(), name)


@stage.command()
def report() -> None:
    """Write reports/index.html."""
    from sentifuse.workspace.stages import report

    report.run(Workspace.enter())


def main() -> None:
    tune_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="sentifuse")
    except (SentifuseError, OSError) as error:
        sys.exit(f"sentifuse: {error}")
