"""Tables in the layouts that corpora are published in: each is read rightly, or stops with what settles it."""

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.manifests.doubts import check_reading
from sentifuse.manifests.labels import LabelTable, read_labels
from sentifuse.targets.score import Score
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.paths import Workspace


def table(header, row, count=12):
    return "\n".join([header, *map(row, range(count))]) + "\n"


def start(path, **options):
    notes = init_workspace(root := path.parent / "new", path, language="en", **options)
    params = read_params(root / "params.yaml")
    return Corpus(Workspace(root, root), params.dataset).manifest, params, "\n".join(notes)


SCENES = table("text,label,Scene,turn,Episode", lambda n: f"Line {n},1,{n // 3 % 2},{n % 3},{n // 6}")
BLOCKS = table("speaker,text,label", lambda n: "\n" * (n % 3 == 0) + f"A,Line {n},1")
ONSETS = table("dialogue,file,t0,t1,text,label", lambda n: f"{n // 3},{n // 3}.wav,{n % 3},{n % 3 + 1},Line {n},1")
CODED = table("text,label", lambda n: f"Line {n},{-999.0 if n == 4 else n % 5 + 1}")
NUMBERED = table("text,label,split", lambda n: f"Line {n},1,{n % 3}")


@pytest.mark.parametrize(
    ("text", "complaint", "options", "holds"),
    [
        (
            SCENES,
            "dialogue=Scene,Episode",
            {"columns": {"dialogue": "Episode,Scene"}},
            lambda m: len({u.dialogue for u in m}) == 4,
        ),
        (BLOCKS, "empty lines part its rows into 4", {"columns": {"dialogue": ""}}, lambda m: len(m) == 12),
        (
            ONSETS,
            "both take all of 0.wav.* in t0, t1",
            {"columns": {"start": "t0", "end": "t1"}},
            lambda m: m.utterances[1].end == 2,
        ),
        (
            CODED,
            "line 6: -999 looks like a code.*--missing -999",
            {"missing": ["-999"]},
            lambda m: len([u for u in m if u.label]) == 11,
        ),
        (CODED, "--range", {"given": {"range": [-999, 5]}}, lambda m: min(u.label for u in m) == -999),
        (
            NUMBERED,
            "holds 0, 1, 2.*--split 0=train",
            {"splits": {"0": "train", "1": "dev", "2": "test"}},
            lambda m: len(m.training) == 4,
        ),
    ],
    ids=["turns", "blank lines", "whole files", "code", "no code", "numbered splits"],
)
def test_a_doubt_stops_init_and_the_option_that_it_names_settles_it(saved, text, complaint, options, holds):
    with pytest.raises(SentifuseError, match=complaint):
        start(saved(text))
    assert holds(start(saved(text), **options)[0])


def test_what_the_values_make_evident_is_taken_and_said(saved):
    parts = ["Train", "Development", "Test1", "Test2"]
    rows = table("utterance,transcript_,label,Part", lambda n: f"{n}.wav,Line {n},1,{parts[n % 4]}")
    manifest, params, notes = start(saved(rows), columns={"text": "transcript_"})
    assert [sum(u.split == split for u in manifest) for split in ("train", "valid", "test")] == [3, 3, 6]
    assert "'Part' holds the names of splits" in notes
    assert all(line in notes for line in ("Unused columns: utterance.", "0 of 12 rows have context"))
    assert [run.window for run in params.runs.values()] == [{}, {}]


def test_file_names_are_no_transcripts(saved):
    with pytest.raises(SentifuseError, match=r"'utterance' holds file names.*no transcripts to learn from"):
        start(saved(table("dialogue,utterance,label", lambda n: f"{n},utterance_{n}.mp4,1")))


def test_a_code_that_is_typed_in_later_stops_the_workspace_too(saved):
    start(path := saved(CODED), missing=["-999"])
    with (path.parent / "new/data/labels.csv").open("a") as file:
        file.write("Another,99\n")
    with pytest.raises(SentifuseError, match="line 14: 99 looks like a code"):
        Corpus(Workspace(root := path.parent / "new", root), read_params(root / "params.yaml").dataset)


def test_a_placeholder_for_a_transcript_does_not_upset_the_shares(saved):
    manifest = start(saved(table("text,label", lambda n: f"{'none given' if n > 3 else n},1", 60)))[0]
    assert [sum(u.split == split for u in manifest) for split in ("valid", "test")] == pytest.approx([9, 9], abs=1)


def test_stripping_zeros_draws_no_split_anew(saved):
    before = start(path := saved(table("dialogue,text,label", lambda n: f"{n:04},Line {n},1", 40)))[0]
    (root := path.parent / "new").joinpath("data/labels.csv").write_text(
        table("dialogue,text,label", lambda n: f"{n},Line {n},1", 40)
    )
    after = Corpus(Workspace(root, root), read_params(root / "params.yaml").dataset).manifest
    assert {u.text: u.split for u in after} == {u.text: u.split for u in before}


def texts(path, **columns):
    return [u.text for u in read_labels(path, columns, split_seed=0)]


def test_in_a_tsv_with_whole_lines_a_quotation_mark_is_text(saved):
    rows = 'dialogue\ttext\tlabel\na\t"At first,\t1\na\tthen\t1\na\tno more."\t1\na\t"Jaws" is it\t1\na\t"""Up"""\t1\n'
    assert texts(saved(rows, "a.tsv")) == ['"At first,', "then", 'no more."', '"Jaws" is it', '"Up"']
    with pytest.raises(SentifuseError, match="line 2: a quotation mark opens a cell that takes in the rows below"):
        texts(saved(rows.replace("\t", ";")))


@pytest.mark.parametrize(
    ("rows", "order"),
    [
        ("a,F0,1,2,x\na,F1,5,6,z\na,M0,3,4,y", "xyz"),  # names say nothing of the order
        ("a,1,1,2,x\na,2,5,6,z\na,3,3,4,y", "xyz"),  # nor do numbers that the times contradict everywhere
        ("a,1,5,6,x\na,2,3,4,y" + "".join(f"\n{d},1,1,2,-\n{d},2,3,4,-" for d in "bcde"), "xy"),  # a slip in the times
        ("a,F0,0.2,3,x\na,M0,0.1,4,y", "xy"),  # times within each one's own file
    ],
)
def test_turns_are_ordered_by_their_times_where_those_know_better(saved, rows, order):
    path = saved("dialogue,turn,start,end,text,label\n" + rows.replace("\n", ",1\n") + ",1")
    assert "".join(texts(path)).strip("-") == order


def test_a_start_and_a_duration_cut_and_several_label_columns_are_raters(saved):
    [u] = read_labels(saved("file,start,duration,R1,R2,R3\na.wav,1.5,2,1,,2\n"), {"label": "R1,R2,R3"}, split_seed=0)
    assert (u.start, u.end, u.label) == (1.5, 3.5, 1.5)


@pytest.mark.parametrize(("cell", "cause"), [("#NAME?", "a formula"), ("1.23457E+11", "rounded it")])
def test_what_a_spreadsheet_did_to_an_id_is_named(saved, cell, cause):
    with pytest.raises(SentifuseError, match=f"line 2: .*{cause}"):
        texts(saved(f"dialogue,text,label\n{cell},a,1\n"))


def test_nan_is_no_transcript(saved):
    assert texts(saved('{"text": NaN, "label": 1}\n{"text": "nan", "label": 1}', "a.jsonl")) == ["", ""]


@pytest.mark.parametrize(
    ("name", "called"), [("a.json", "JSON"), ("a.ASS", "a subtitle file"), ("a.mp4", "a recording")]
)
def test_another_format_is_named_with_those_that_are_read(saved, name, called):
    with pytest.raises(SentifuseError, match=f"is {called}, not a table. Tables are read as CSV"):
        texts(saved("{}", name))


@pytest.mark.parametrize(
    "text",
    [
        table("dialogue,turn,file,rater,label", lambda n: f"{n // 3},{n},{n // 3}.wav,{n % 3},1"),
        table("dialogue,file,text,label", lambda n: f"{n},{max(n, 1)}.wav,Line {n},1"),
    ],
    ids=["raters", "one slip"],
)
def test_some_rows_may_share_a_whole_file(saved, text):
    check_reading(LabelTable.read([saved(text)], {}).read_targets([Score()]))
    assert len(read_labels(saved(text), split_seed=0)) == 12
