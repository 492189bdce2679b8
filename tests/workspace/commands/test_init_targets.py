"""From `init`'s options and people's tables to each utterance's labels."""

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.paths import Workspace

SPLITS = ["train", "train", "valid", "test"]


def table(header, *rows, splits=SPLITS):
    lines = [f"d{n},1,Line {n},{split},{row}" for n, (row, split) in enumerate(zip(rows, splits, strict=True))]
    return "\n".join([f"dialogue,turn,text,split,{header}", *lines]) + "\n"


@pytest.fixture
def init(tmp_path, saved):
    """Gives the manifest that the stages would read, and what `init` printed."""

    def run(*tables, **options):
        paths = [saved(text, f"table{number}.csv") for number, text in enumerate(tables)]
        notes = init_workspace(root := tmp_path / "study", paths, language="en", **options)
        workspace = Workspace(root, root)
        return Corpus(workspace, read_params(workspace.params).dataset).manifest, "\n".join(notes)

    return run


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "2.5", "3", ""], [1, 2.5, 3, None]),
        (["Negative", "neutral", "POSITIVE", "neutral"], [-1, 0, 1, 0]),
        (["joy", "Neutral ", "JOY", "joy"], ["joy", "Neutral", "joy", "joy"]),
        (["gêné", "ge\u0302ne\u0301.", "gêné", "x"], ["gêné", "gêné", "gêné", "x"]),
        (["no joy", "x", "\uff4e\uff4f  joy", "no joy"], ["no joy", "x", "no joy", "no joy"]),
        (["joy", "anger", "joy", "N/A"], ["joy", "anger", "joy", None]),
        (["none", "anger", "none", "anger"], ["none", "anger", "none", "anger"]),
    ],
)
def test_numbers_are_a_score_and_words_are_classes(init, cells, labels):
    assert init(table("feeling", *cells), columns={"label": "feeling"})[0].labels("label") == labels


def test_a_named_kind_makes_classes_of_numbers_and_of_polarities(init):
    rows = ["1,negative", "2.0,positive", "2,neutral", "10,negative"]
    manifest, _ = init(table("code,sentiment", *rows), targets=["code:class=code", "mood:class=Sentiment"])
    assert manifest.labels("code") == ["1", "2", "2", "10"]
    assert [target.names for target in manifest.targets] == [("1", "2", "10"), ("negative", "neutral", "positive")]


def test_a_slip_among_numbers_is_an_error_and_not_a_class(init):
    with pytest.raises(SentifuseError, match="line 4: 'hihg'"):
        init(table("label", "1", "2", "hihg", "3"))


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (["1,0", "0.33,2", "0,0", ",1"], ["joy", "joy|sad", "none", "?joy|sad"]),
        (["x,", "X,x", ",", ",x"], ["joy", "joy|sad", "none", "sad"]),
        (["TRUE,false", "yes,Y", "no,no", ","], ["joy", "joy|sad", "none", None]),
    ],
)
def test_flags_as_people_mark_them(init, rows, labels):
    assert init(table("joy,sad", *rows), targets=["felt:flags=joy,sad"])[0].labels("felt") == labels


def test_raters_as_columns_give_a_mean_or_a_vote_and_their_agreement(init):
    rows = ["1,2,,a,a,b", "4,4,4,b,b,b", "2,,,a,,", "5,5,2,a,b,"]
    manifest, notes = init(table("v1,v2,v3,e1,e2,e3", *rows), targets=["valence=v1,v2,v3", "emotion=e1,e2,e3"])
    assert manifest.labels("valence") == [1.5, 4, 2, 4]
    assert manifest.labels("emotion") == ["a", "b", "a", None]
    assert "3 have several raters, with a Krippendorff's alpha of 0.45" in notes
    assert "1 have no label, since their vote is tied" in notes


@pytest.mark.parametrize("key", ["dialogue,turn,text", "id,x,text", "x,y,text"])
def test_raters_as_rows_are_one_utterance(init, key):
    rows = [f"d{n},1,Line {n},{split},r{rater},{n + rater}" for rater in range(2) for n, split in enumerate(SPLITS)]
    manifest, notes = init("\n".join([f"{key},split,Annotator,label", *rows]))
    assert manifest.labels("label") == [0.5, 1.5, 2.5, 3.5] and "4 have several raters" in notes


def test_raters_rows_that_differ_in_their_text_say_so(init):
    with pytest.raises(SentifuseError, match=r"line 6: d0/1 is also on line 2\. Its text differs"):
        init(table("rater,label", "a,1", "a,2", "a,3", "a,4") + "d0,1,Lime 0,train,b,2\n")


def test_a_column_that_a_second_table_lacks_is_named(init):
    with pytest.raises(SentifuseError, match=r"table1\.csv.*'sad'"):
        init(table("label", "1", "2", "3", "4"), "dialogue,turn,joy\nd0,1,1\n", targets=["felt:flags=joy,sad"])


def test_a_second_table_is_joined_by_id_and_may_lack_rows(init):
    second = "turn;dialogue;joy;sad\n1;d2;1;0\n1;d0;0;1\n1;d9;1;1\n1;d1;0;0\n"
    manifest, _ = init(table("label", "1", "", "3", "4"), second, targets=["mood=label", "felt:flags=joy,sad"])
    assert manifest.labels("felt") == ["sad", "none", "joy", None]
    assert [u.is_labelled for u in manifest] == [True] * 4


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["emotion"], "write NAME=COLUMN"),
        (["emotion:clas=feeling"], "Did you mean 'class'"),
        (["emotion=feelin"], "feeling"),
        (["emotion=feeling", "emotion=feeling"], "Two targets are called"),
        (["felt:flags=feeling"], "line 2: 'joy'"),
    ],
)
def test_a_wrong_target_is_named(init, options, complaint):
    with pytest.raises(SentifuseError, match=complaint):
        init(table("feeling", "joy", "sad", "joy", "sad"), targets=options)


STUDY = "dialogue,speaker,part,text,label\n" + "".join(
    f"d{n},p{n % 6},{'abc'[n % 3]},Line {n},{n % 5}\n" for n in range(24)
)


@pytest.mark.parametrize(("folds", "count"), [(3, 3), ("speaker", 6), ("Part", 3)])
def test_with_folds_and_no_splits_every_row_is_in_one_fold_with_its_speaker(init, folds, count):
    manifest, notes = init(STUDY, given={"folds": folds})
    assert {u.split for u in manifest} == {"train"} and f"held out once, in one of {count} folds" in notes
    assert len({(u.speaker, u.fold) for u in manifest}) == 6 and all(u.fold for u in manifest)
