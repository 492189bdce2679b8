"""`sentifuse init`: making a workspace in which `dvc repro` works at once."""

import itertools
import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sentifuse.errors import SentifuseError
from sentifuse.manifests.audit import context_and_cuts
from sentifuse.manifests.benchmarks import BENCHMARKS
from sentifuse.manifests.columns import find_roles, named_columns, rater_column, role_columns
from sentifuse.manifests.doubts import check_reading, doubts_about
from sentifuse.manifests.feature_tables import read_feature_table
from sentifuse.manifests.folds import fold_names, with_folds
from sentifuse.manifests.formats.mmsa import MMSAPickle
from sentifuse.manifests.formats.tables import TABLE_SUFFIXES, Table, is_delimited, is_transcript, parse_number
from sentifuse.manifests.grouping import GROUPS_FILE, format_groups
from sentifuse.manifests.labels import LabelTable, read_label_table
from sentifuse.manifests.languages import language_of
from sentifuse.manifests.media import SUFFIXES, MediaFolder, MediaInfo
from sentifuse.manifests.splits import split_called, split_named_in
from sentifuse.manifests.ties import choose_ties
from sentifuse.manifests.utterances import SPLITS, Manifest
from sentifuse.pipeline.encoders.pyfeat_import import pyfeat_fault
from sentifuse.pipeline.media.decoding import media_info, tracks_of
from sentifuse.workspace.commands.init_targets import TargetOption, place_of, second_tables, target_entries
from sentifuse.workspace.config.params import NAME, DatasetSettings, parse_params
from sentifuse.workspace.config.presets import Entries, fit_preset
from sentifuse.workspace.config.scaffold import render_params, write_workspace
from sentifuse.workspace.config.schema import build
from sentifuse.workspace.corpus.clips import locate_media
from sentifuse.workspace.corpus.corpus import check_splits
from sentifuse.workspace.corpus.recordings import find_recordings
from sentifuse.workspace.features.imports import Import, pickle_imports
from sentifuse.workspace.paths import Workspace

TABLE_OPTION = re.compile(rf"(text|audio|face):({NAME.pattern})=(.+)")
CLIPS_PROBED = 25
FEWEST_TRANSCRIPTS = 100  # different ones, for an encoder to be tuned on


def init_workspace(
    folder: Path,
    labels: Path | Sequence[Path],
    media: Path | None = None,
    tables: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    dataset: str | None = None,
    preset: str = "light",
    language: str | None = None,
    given: Mapping[str, Any] | None = None,
    imports: Sequence[Import] = (),
    missing: Sequence[str] = (),
    splits: Mapping[str, str] | None = None,
    targets: Sequence[str] = (),
) -> list[str]:
    """Make a workspace, and return the lines to print. All checks come first, so a refusal leaves nothing behind.

    `given` holds further keys of params.yaml's `dataset`. `missing` holds the codes that stand for no label,
    and `splits` the split that each cell of the split column means.
    """
    paths = _label_files([labels] if isinstance(labels, Path) else labels)
    known: dict[str, Any] = {}
    if dataset:
        benchmark = BENCHMARKS[dataset]
        known = {"title": benchmark.title}
        if benchmark.label_range:
            known |= {"range": list(benchmark.label_range), "protocol": benchmark.protocol}
        if benchmark.target and not targets and "label" not in (columns or {}):
            targets = [benchmark.target]
        language = language or benchmark.language
    known |= given or {}
    options = list(map(TargetOption.parse, targets))
    second = second_tables(paths, options, columns or {})
    paths = [path for path in paths if path not in second]
    table, settled = _read(paths, dict(columns or {}), known, missing, splits or {}, options, second)
    columns = {role: name for role, name in table.chosen.items() if role != "fold"}
    manifest, groups, about_splits = _split(table, known, has_recordings=bool(media or tables or imports))
    notes = [about_splits[0], *table.describe_columns(), *settled, *about_splits[1:]]
    if "speaker" in table.roles and "speaker" not in columns:
        columns["speaker"] = table.title("speaker")
    check_splits(manifest, paths[0])
    # Anything else becomes CSV, which git can merge.
    as_it_is = len(paths) == 1 and is_delimited(paths[0]) and not (missing or splits or manifest.awaits_labels)
    name = "data/labels" + (".tsv" if table.table.separator == "\t" else ".csv")
    copies: dict[str, Path | str] = {name: paths[0] if as_it_is else table.table.as_csv()}
    copies |= {f"data/{GROUPS_FILE}": groups} if groups else {}
    copies |= {place_of(path): own.as_csv() for path, own in second.items()}
    if media is None and any(u.media for u in manifest) and MediaFolder(paths[0].parent).find_all(manifest):
        media = paths[0].parent  # the table names its own clips, by their paths from where it lies

    lacking = _lacking_in_media(media, manifest, notes)
    if preset == "paper" and "video" not in lacking and (fault := pyfeat_fault()):
        lacking["pyfeat"] = fault
    if 2 * sum(bool(u.text) for u in manifest) < len(manifest):
        lacking["text"] = "most rows have no transcript"
    language = language or language_of([u.text for u in manifest])
    ready = {one.name: one.feature for one in imports} | _table_features(tables, manifest, columns, copies, notes)
    few = len({u.text for u in manifest.expected_training}) < FEWEST_TRANSCRIPTS
    sections = [dataset or ("few_transcripts" if few else None), "unlabelled" if manifest.awaits_labels else None]
    sections += ["folds" if known.get("folds") else None, "voice" if few and "audio" not in lacking else None]
    fitted = fit_preset(preset, list(filter(None, sections)), language, lacking, ready, manifest)
    if "text" in fitted.runs and list(fitted.runs["gcmn"]["streams"]) == ["text"]:
        del fitted.runs["text"]  # gcmn is that run already
    if not fitted.runs:
        remedy = f"{paths[0]} has no transcripts to learn from. Add a text column, --media or --table."
        raise SentifuseError(" ".join([*settled, remedy]))

    settings: dict[str, Any] = {"title": folder.resolve().name, "labels": name}
    ignored = []
    if media is not None:
        inside = media.resolve().is_relative_to(folder.resolve())
        # A path from the workspace stays right when a folder that holds both is moved or copied.
        near = not media.is_absolute() or media.resolve().is_relative_to(folder.resolve().parent)
        place = Path(os.path.relpath(media.resolve(), folder.resolve())) if near else media.resolve()
        settings["media"] = place.as_posix()
        ignored += [f"*{suffix}" for lower in SUFFIXES for suffix in (lower, lower.upper())] if inside else []
    values = [u.label for u in manifest if isinstance(u.label, float)]
    protocol = "mosi" if not values or -3 <= min(values) < 0 < max(values) <= 3 else "plain"
    settings |= ({"columns": columns} if columns else {}) | {"protocol": protocol} | known  # DVC needs a protocol
    params = render_params(settings, fitted.features, fitted.runs)
    parse_params(YAML(typ="safe", pure=True).load(params))

    write_workspace(folder, params, copies, ignored)
    if media is not None:
        locate_media(Workspace(folder.resolve(), folder.resolve()), settings["media"])  # which notes the place
    for one in imports:
        notes.append(
            f"{one.name} has {len(one.columns)} columns for {len(one.write(folder / one.feature['file']))} utterances."
        )
    if settings["protocol"] == "plain" and values:
        notes.append(
            f"The labels run from {min(values):g} to {max(values):g}, so they are scored by MAE, r and CCC alone."
        )
    for_language = "" if language == "en" else f" (for the language {language})"
    notes += [f"Features: {', '.join(fitted.features)}{for_language}."]
    notes += [f"Runs: {', '.join(fitted.runs)}."]
    notes += [f"Left out {name}: {reason}." for name, reason in fitted.left_out.items()]
    if "audio" not in lacking and (empty := sum(not u.text for u in manifest)):
        notes.append(f"{empty} rows have no transcript. `sentifuse transcribe` in the workspace fills them in.")
    last_step = "dvc repro extract" if manifest.awaits_labels else "dvc repro"
    return [*notes, f"Next: cd {shlex.quote(str(folder))} && sentifuse audit && {last_step}"]


def init_from_mmsa(folder: Path, path: Path, **options: Any) -> list[str]:
    """Make a workspace from a feature pickle. If it has transcripts, they are used instead of its text features."""
    pickle = MMSAPickle(path)
    imports = pickle_imports(pickle, "mmsa", with_text=not pickle.has("raw_text"))
    with tempfile.TemporaryDirectory() as scratch:
        (labels := Path(scratch, "labels.csv")).write_text(pickle.label_table(), encoding="utf-8")
        try:
            return init_workspace(folder, labels, imports=imports, **options)
        except SentifuseError as error:
            raise SentifuseError(str(error).replace(str(labels), f"{path}, as a table")) from None


def _label_files(given: Sequence[Path]) -> list[Path]:
    """Replace each folder by the tables in it that are named after a split, or else by its timed transcripts."""
    paths = []
    for path in given:
        tables = [p for p in sorted(path.glob("[!.~]*")) if p.suffix.lower() in TABLE_SUFFIXES]
        of_splits = [p for p in tables if split_named_in(p.stem) and not is_transcript(p)]
        paths += of_splits or list(filter(is_transcript, tables)) or [path]
    return paths


def _read(
    paths: Sequence[Path],
    columns: dict[str, str],
    known: dict[str, Any],
    missing: Sequence[str],
    splits: Mapping[str, str],
    options: Sequence[TargetOption],
    second: Mapping[Path, Table],
) -> tuple[LabelTable, list[str]]:
    """Read the label tables, and add their targets to `known`.

    A doubt with only one answer is settled and reported, and any other is an error.
    """
    columns = build(DatasetSettings, known | {"labels": "", "columns": columns}, "dataset").roles
    table = read_label_table(paths, columns)
    found = role_columns(table, find_roles(table, columns), columns)
    if unknown := [name for name in splits.values() if not split_called(name)]:
        raise SentifuseError(f"--split names the split '{unknown[0]}'. Write train, valid or test, as --split 0=train.")
    if splits and "split" not in found:
        raise SentifuseError("--split needs a split column. Name it with --column split=NAME.")
    _recode(table, found.get("split", ()), splits)
    _recode(table, found.get("label", ()), dict.fromkeys(missing, ""))
    for own, option in itertools.product((table, *second.values()), options):
        _recode(own, named_columns(own, option.names(own)) if option.is_in(own) else (), dict.fromkeys(missing, ""))
    if "rater" not in columns and (rater := rater_column(table, columns)) is not None:
        columns["rater"] = table.titles[rater].strip()  # which joins the raters' rows even if they have no ids
    labels, notes = LabelTable(table, columns), []
    for doubt in (doubt for doubt in list(doubts_about(labels)) if doubt.evident):
        columns |= doubt.evident
        notes.append(f"{doubt.cause}, and is read so.")
    labels = LabelTable(table, columns) if notes else labels
    if not options and "label" not in (*labels.roles, *table.header):
        labels = _with_empty_labels(labels)
    known |= {"targets": entries} if (entries := target_entries(labels, options, second)) else {}
    targets = build(DatasetSettings, known | {"labels": ""}, "dataset").all_targets
    check_reading(labels.read_targets(targets, {place_of(path): own for path, own in second.items()}))
    return labels, notes


def _with_empty_labels(labels: LabelTable) -> LabelTable:
    """Add a column for labels that are still to come, unless another column may hold them."""
    table, chosen = labels.table, dict(labels.chosen)
    if chosen.pop("label", None) is None and (unused := labels.unused_columns()):
        raise SentifuseError(
            f"{table.source} has no label column among {', '.join(table.header)}. Name it, as in --column "
            f"label={table.titles[unused[-1]].strip()}. If there are no labels yet, say so with --column label= ."
        )
    rows = [replace(row, cells=[*row.cells, ""]) for row in table.rows]
    return LabelTable(replace(table, titles=[*table.titles, "label"], rows=rows), chosen)


def _recode(table: Table, columns: Sequence[int], meanings: Mapping[str, str]) -> None:
    """Replace each of these codes in these columns by what it means."""
    codes = {_code(cell): value for cell, value in meanings.items()}
    for row, column in itertools.product(table.rows if codes else (), columns):
        row.cells[column] = codes.get(_code(row.cells[column]), row.cells[column])


def _code(cell: str) -> str | float:
    """Normalise a cell, so that -999 and -999.0 are the same code."""
    return cell.casefold() if (number := parse_number(cell)) is None else number


def _split(table: LabelTable, known: dict[str, Any], has_recordings: bool) -> tuple[Manifest, str | None, list[str]]:
    """Choose the grouping and any split seed, and add them to `known`.

    Return the manifest, the text of the groups' file if one is needed, and the lines to print.
    """
    ties, impossible = choose_ties(table, has_recordings)
    only_folds = "folds" in known and "split" not in table.roles
    if only_folds:
        table.put_all_in_training()
    record = table.groups(ties).to_record()
    splitter = table.groups(ties, record).splitter()
    draws = bool(splitter.shares) and not only_folds
    known |= {"split_seed": splitter.best_seed()} if draws else {}
    known["group_by"] = ties
    manifest = table.manifest(known.get("split_seed"), ties, record)
    notes = [f"{len(manifest)} utterances in {len({u.dialogue for u in manifest})} dialogues."]
    if "folds" in known and not manifest.awaits_labels:
        manifest = with_folds(manifest, known["folds"])
        held_out = "Every row is" if only_folds else "Every row outside the test split is"
        notes.append(f"{held_out} held out once, in one of {len(fold_names(manifest))} folds.")
    if draws:
        names = {"dialogue": "dialogue" if "dialogue" in table.roles else "file", "text": "sentence"}
        names |= {"speaker": f"speaker ({table.title('speaker')})"} if "speaker" in table.roles else {}
        sizes = ", ".join(f"{sum(u.split == split for u in manifest)} {split}" for split in SPLITS)
        what = "the splits" if "test" in splitter.shares else "a validation split from the training rows"
        notes.append(f"Drew {what}, by {' and '.join(names.get(tie, tie) for tie in ties) or 'row'}: {sizes}.")
        notes += [
            f"Could not keep each {names.get(tie, tie)} on one side: that leaves too few groups to split. "
            f"So the scores do not hold for an unseen {tie if tie != 'text' else 'sentence'}."
            for tie in impossible
        ]
    groups = format_groups(table.name_role(ties), record) if draws and ties != ["dialogue"] else None
    if manifest.awaits_labels:
        notes.append("There are no labels yet. Extract the features now, and fill the labels in under data/ later.")
    elif unlabelled := sum(not u.is_labelled for u in manifest):
        notes.append(f"{unlabelled} have no label: they serve as context and get predictions.")
    return manifest, groups, notes


def _lacking_in_media(media: Path | None, manifest: Manifest, notes: list[str]) -> dict[str, str]:
    if media is None:
        notes.append(context_and_cuts(manifest, 0))
        return dict.fromkeys(("audio", "video"), "no --media was given")
    folder = MediaFolder(media)
    if not (clips := folder.find_all(manifest)):
        raise SentifuseError(
            f"{folder.nothing_found(manifest)} Or correct --media, or name the files' column with --column media=NAME."
        )
    # No clip is hashed yet. Only a few are opened, and those that have times, which may be cut already.
    sample = list(clips)[:: -(-len(clips) // CLIPS_PROBED)]
    opened = {clips[id_].path for id_ in sample} | {clip.path for clip in clips.values() if clip.start is not None}
    found = find_recordings(
        folder,
        manifest.utterances,
        lambda paths: {p: ("", media_info(p) if p in opened else MediaInfo()) for p in paths},
    )
    notes.append(f"Found the clips of {len(clips)} of them.")
    notes.append(context_and_cuts(manifest, sum(one.audio.clip.start is not None for one in found.values())))
    tracks = [
        kinds
        for id_ in sample
        if (kinds := tracks_of(found[id_].video.clip.path) | tracks_of(found[id_].audio.clip.path))
    ]
    absent = [kind for kind in ("audio", "video") if 2 * sum(kind in found for found in tracks) < len(tracks)]
    return {kind: f"most clips have no {kind} track" for kind in absent}


def _table_features(
    options: Sequence[str],
    manifest: Manifest,
    columns: Mapping[str, str],
    copies: dict[str, Path | str],
    notes: list[str],
) -> Entries:
    features: Entries = {}
    for option in options:
        if not (match := TABLE_OPTION.fullmatch(option)):
            raise SentifuseError(f"--table {option}: write audio:NAME=FILE, face:NAME=FILE or text:NAME=FILE.")
        stream, name, path = match[1], match[2], Path(match[3]).expanduser()
        if name in features:
            raise SentifuseError(f"Two tables are called '{name}'. Give each its own name.")
        table = read_feature_table(path, manifest, columns)
        notes.append(
            f"{name} has {len(table.columns)} columns for {len(table.rows)} utterances, joined by {table.joined_by}."
        )
        if table.left_out:
            notes.append(f"Left out of {name}, as labels or not numbers: {', '.join(table.left_out)}.")
        suffix = path.suffix.lower() if path.suffix.lower() in TABLE_SUFFIXES else ".csv"
        copies[copy := f"data/tables/{name}{suffix}"] = path
        pooling = ["mean", "std", "sequence"] if any(len(steps) > 1 for steps in table.rows.values()) else ["mean"]
        features[name] = {"stream": stream, "extractor": "table", "file": copy, "pooling": pooling}
    return features
