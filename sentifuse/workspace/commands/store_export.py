"""`sentifuse store export`: writing a run's inputs as a pickle that the MMSA toolkit trains on."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from sentifuse.errors import SentifuseError
from sentifuse.files import replace_file, scratch_file
from sentifuse.fusion.heads.baselines.settings import MulTSettings
from sentifuse.fusion.training.inputs import PREDICTION_BATCH, Positions, RunData
from sentifuse.manifests.folds import has_only_folds
from sentifuse.manifests.formats.mmsa import MMSA_STREAMS, OWN_LABELS
from sentifuse.manifests.ids import MMSA_SEPARATOR
from sentifuse.manifests.labels import LabelTable
from sentifuse.manifests.languages import language_of
from sentifuse.pipeline.encoders.encoder import load_pretrained
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import current_planner

# Those of MMSA's models that fine-tune BERT read token ids, and it loads these two.
BERTS = {"en": "google-bert/bert-base-uncased", "zh": "google-bert/bert-base-chinese"}


def export_pickle(workspace: Workspace, path: Path, name: str | None) -> list[str]:
    """Write the run's streams, standardised and aligned as for a head that reads steps. Return the lines to print."""
    if path.exists():
        raise SentifuseError(f"{path} exists already. Remove it, or name another file.")
    params = (planner := current_planner(workspace)).params
    name = name or ("mcaf" if "mcaf" in params.runs else next(iter(params.runs)))
    run = replace(lookup(params.runs, name, "The run"), model=MulTSettings(), window={}, speakers="all")
    manifest = (corpus := Corpus(workspace, params.dataset)).manifest
    if not (scores := [target.name for target in manifest.targets if not target.names]):
        raise SentifuseError(
            "MMSA trains on a score, and this corpus has only classes or flags. Add a target of that kind."
        )
    if has_only_folds(manifest):
        raise SentifuseError("MMSA needs splits, and this corpus has only folds. Add a split column.")
    run = replace(run, targets=(scores[0],))
    data, own_labels = RunData(manifest, planner.stores(run), run, torch.device("cpu")), _own_labels(corpus.labels)
    bert = BERTS.get(language_of([u.text for u in manifest]), BERTS["en"])
    tokenizer = load_pretrained(transformers.AutoTokenizer.from_pretrained, TextSettings(model=bert))

    content, cut = {}, 0
    for split, rows in ((split, rows) for split, rows in data.labelled.items() if len(rows)):
        utterances = [manifest.utterances[row] for row in rows]
        texts = [u.text for u in utterances]
        cut += sum(len(ids) > run.steps for ids in tokenizer(texts).input_ids)
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=run.steps, return_tensors="np")
        content[split] = {
            "id": [f"{u.dialogue}{MMSA_SEPARATOR}{u.turn}" for u in utterances],
            "raw_text": texts,
            "text_bert": np.stack([tokens.input_ids, tokens.attention_mask, np.zeros_like(tokens.input_ids)], axis=1),
            "regression_labels": data.labels[rows, 0],
            **{key: np.array([own[u.id] for u in utterances], np.float32) for key, own in own_labels.items()},
            **_streams(data, rows, run.steps),
        }
    with scratch_file(path.parent) as scratch:
        with scratch.open("wb") as file:
            pickle.dump(content, file, protocol=4)
        replace_file(scratch, path)

    notes = [f"Wrote the streams of {name} to {path}: " + ", ".join(f"{len(p['id'])} {s}" for s, p in content.items())]
    if unlabelled := manifest.labels(scores[0]).count(None):
        notes.append(f"Left out {unlabelled} rows with no label, which MMSA can't hold.")
    if cut:
        notes.append(f"text_bert, the token ids for MMSA's own BERT, ends at {run.steps} tokens: {cut} rows have more.")
    return notes


def _streams(data: RunData, rows: Positions, steps: int) -> dict[str, Any]:
    """The three streams as padded arrays. MMSA needs all of them, so one that the run lacks is a column of 0."""
    arrays = {
        key: np.zeros((len(rows), steps, data.widths.get(ours, 1)), np.float32) for key, ours in MMSA_STREAMS.items()
    }
    for start in range(0, len(rows), PREDICTION_BATCH):
        batch = data.batch(rows[start : start + PREDICTION_BATCH])
        for key, ours in MMSA_STREAMS.items():
            if (values := batch.streams.get(ours)) is not None:
                arrays[key][start : start + len(values), : values.shape[1]] = values.numpy()
    # MMSA reads text to its last step, where its own files still hold BERT's states. Over zeros, an LSTM forgets.
    for text, length in zip(arrays["text"], data.lengths[rows], strict=True):
        text[length:] = text[:length].mean(axis=0)
    return arrays | {f"{key}_lengths": data.lengths[rows].tolist() for key in MMSA_STREAMS}


def _own_labels(labels: LabelTable) -> dict[str, dict[str, float]]:
    table = labels.table
    columns = {key: table.header.index(n.lower()) for n, key in OWN_LABELS.items() if n.lower() in table.header}
    rows = list(zip(labels.utterances, table.rows, strict=True))
    return {key: {u.id: table.number(row, column) for u, row in rows} for key, column in columns.items()}
