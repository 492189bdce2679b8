"""Each utterance's ratings on each target, from the label table or a second one, and the labels that they give."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.columns import named_columns, rater_column
from sentifuse.manifests.feature_tables import TableKeys, open_feature_table
from sentifuse.manifests.formats.tables import NO_VALUE, Row, Table, is_number
from sentifuse.manifests.utterances import Utterance
from sentifuse.targets.agreement import krippendorff_alpha
from sentifuse.targets.base import PART, Label, Target
from sentifuse.targets.classes import Classes
from sentifuse.targets.score import Score


class Ratings:
    def __init__(self) -> None:
        self.targets: list[Target] = []
        self.by_target: dict[str, dict[str, list[Label]]] = {}  # by target or `target:stream`, then by id
        self.sources: list[tuple[Target, Table, list[list[Label]]]] = []  # each row's ratings, for the doubts
        self._titles: dict[str, str] = {}

    def add(self, target: Target, table: Table, columns: Sequence[int], ids: Sequence[Sequence[str]]) -> None:
        """Read a target from these columns. `ids` gives the utterances that each row of the table rates."""
        self.targets.append(target)
        self._titles[target.name] = ", ".join(table.titles[column].strip() for column in columns)
        self._titles[target.name] += f" in {table.path.name}" if target.table else ""
        streams = {f"{target.name}{PART}{s}": named_columns(table, [name]) for s, name in target.streams.items()}
        for name, own in ({target.name: columns} | streams).items():
            rows = target.read(table, own)
            by_id: dict[str, list[Label]] = defaultdict(list)
            for row_ids, ratings in zip(ids, rows, strict=True):
                for id_ in row_ids:
                    by_id[id_] += ratings
            self.by_target[name] = dict(by_id)
            self.sources.append((target, table, rows))

    def label(self, utterances: Sequence[Utterance]) -> list[Utterance]:
        """The utterances with their labels. A stream's own label is kept only beside the target's."""
        targets, first = {target.name: target for target in self.targets}, self.targets[0].name

        def labelled(utterance: Utterance) -> Utterance:
            labels: dict[str, Label] = {}
            for name, by_id in self.by_target.items():
                main = name.partition(PART)[0]
                label = targets[main].combine(by_id.get(utterance.id, ()))
                if label is not None and (name == main or main in labels):
                    labels[name] = label
            return replace(utterance, label=labels.pop(first, None), other_labels=labels)

        return list(map(labelled, utterances))

    def describe(self) -> Iterator[str]:
        """Yield a sentence about each target, with its raters' agreement. The plain role `label` needs none."""
        for target in self.targets:
            rated = [own for own in self.by_target[target.name].values() if own]
            several = [own for own in rated if len(own) > 1]
            if not several and not target.columns:
                continue
            sentence = (
                f"Target {target.name} ({target.kind}) = {self._titles[target.name]}, for {len(rated)} utterances."
            )
            if several:
                fitted = target.for_labels({rating for own in rated for rating in own})
                alpha = krippendorff_alpha(fitted, several)
                agreement = "" if alpha is None else f", with a Krippendorff's alpha of {alpha:.2f}"
                sentence += f" {len(several)} have several raters{agreement}."
            if ties := sum(target.combine(own) is None for own in several):
                sentence += f" {ties} have no label, since their vote is tied."
            yield sentence


def kind_of(table: Table, columns: Sequence[int]) -> type[Target]:
    """Numbers are a score and words are classes, except for negative, neutral and positive."""
    cells = [cell for row in table.rows for column in columns if (cell := table.name(row, column))]
    cells = [cell for cell in cells if cell.casefold() not in NO_VALUE] or cells
    return Score if Score.suits(cells, sum(map(is_number, cells))) else Classes


def read_target_table(path: Path, chosen: Mapping[str, str]) -> Table:
    """Read a second table of labels. Its rows are named as those of a feature table are."""
    table, rows = open_feature_table(path, chosen)
    return replace(table, rows=list(rows))


def rated_utterances(table: Table, utterances: Sequence[Utterance], chosen: Mapping[str, str]) -> list[list[str]]:
    """The ids of the utterances that each row of a second table rates."""
    keys, rows = TableKeys(table, chosen), table.rows
    for row in rows:
        keys.note(row)
    key, joined = keys.join(utterances)
    if not joined:
        raise SentifuseError(
            f"{table.path} shares no id with the label table, which has {utterances[0].id}. Write ids alike in both."
        )
    ids, rater = defaultdict(list), rater_column(table, {})
    first: dict[tuple[str, str], Row] = {}
    for id_, name in joined.items():
        ids[name].append(id_)
    for name, row in zip(key.names, rows, strict=True):
        if name and (other := first.setdefault((name, "" if rater is None else row.cells[rater]), row)) is not row:
            raise table.error(row, f"{name} is also on line {other.line}. Remove one, or add a column `rater`.")
    return [ids.get(name, []) for name in key.names]
