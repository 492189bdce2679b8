from dataclasses import replace

import pytest

from sentifuse.errors import SentifuseError
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.config.editing import edited, one_line
from sentifuse.workspace.config.params import read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.paths import Workspace
from tests.media import DEMO, tone, write_clip
from tests.workspace.driver import Driver, shell

LABELS = "video_id,clip_id,text,label,mode\na,1,Good,1,train\na,2,Bad,-1,train\nb,1,Fine,0,valid\n"


def init(folder, *arguments, **options):
    notes = init_workspace(folder / "new", *arguments, **options)
    return read_params(folder / "new/params.yaml"), "\n".join(notes)


@pytest.mark.parametrize("dataset", [None, "mosei", "sims"])
@pytest.mark.parametrize("preset", ["light", "paper", "best"])
def test_every_preset_has_its_runs(tmp_path, preset, dataset):
    params, _ = init(
        tmp_path, DEMO / "labels.csv", DEMO / "clips", preset=preset, dataset=dataset, given={"range": [-3, 3]}
    )
    assert set(params.runs) - {"frozen"} == {"gcmn", "mcaf", "text"} | ({"best"} if preset == "best" else set())
    assert set(params.features) == {feature for run in params.runs.values() for feature in run.features}
    assert {bool(run.stream_dropout) for run in params.runs.values()} == {preset != "paper"}
    assert list(params.runs["text"].streams) == ["text"]
    assert {"chinese" in f.model for f in params.features.values() if f.reads == "text"} == {dataset == "sims"}


def test_the_best_preset_tunes_its_encoders_where_there_is_text_enough(tmp_path, saved):
    rows = "".join(f"It was {'very ' * n}good,{n % 3 - 1}\n" for n in range(200))
    params, _ = init(tmp_path, saved(f"text,label\n{rows}"), preset="best", language="en")
    assert [{bool(params.features[f].adapt) for f in params.runs[run].features} for run in ("best", "frozen")] == [
        {True},
        {False},
    ]


@pytest.mark.parametrize(("different", "label", "tuned"), [(200, "1", True), (2, "1", False), (200, "", False)])
def test_the_paper_preset_tunes_its_encoders_unless_there_is_nothing_to_tune_on(
    tmp_path, saved, different, label, tuned
):
    rows = "".join(f"It was good {n % different} times,{label and n % 3 - 1}\n" for n in range(200))
    params, _ = init(tmp_path, saved(f"text,label\n{rows}"), preset="paper", language="en")
    assert {name: feature.is_adapted for name, feature in params.features.items()} == {"roberta": tuned, "bert": tuned}


@pytest.mark.parametrize(("rows", "annealed"), [(900, set()), (2000, {"gcmn", "frozen"})])
def test_gcmn_on_frozen_features_gets_a_short_schedule_from_a_thousand_training_rows(tmp_path, saved, rows, annealed):
    table = "".join(f"It was good {n} times,{n % 3 - 1}\n" for n in range(rows))
    params, _ = init(tmp_path, saved(f"text,label\n{table}"), preset="best", language="en")
    assert {name for name, run in params.runs.items() if run.anneal} == annealed


def test_the_demo_is_the_light_preset(tmp_path):
    params, _ = init(tmp_path, DEMO / "labels.csv", DEMO / "clips")
    demo = read_params(DEMO.parent / "params.yaml")
    assert demo.features == params.features
    assert {name: replace(run, targets=()) for name, run in demo.runs.items()} == params.runs | {
        "emotion": params.runs["gcmn"]
    }
    assert (DEMO.parent / "dvc.yaml").read_text() == (tmp_path / "new/dvc.yaml").read_text()


def test_what_the_data_does_not_allow_is_left_out_and_said(tmp_path, saved):
    for name in "abc":
        write_clip(tmp_path / f"{name}.wav", tone(0.1))
    params, notes = init(tmp_path, saved("file,label,split\na.wav,1,train\nb.wav,0,train\nc.wav,1,valid\n"))
    assert list(params.features) == ["wav2vec2", "librosa"]
    assert "Left out dinov2: most clips have no video track." in notes
    assert "Left out roberta: most rows have no transcript." in notes


@pytest.mark.parametrize(
    "text", ["Der Film war wirklich gut und das Ende hat mir gefallen", "この映画は本当に良かった"]
)
def test_another_language_gets_multilingual_encoders(tmp_path, saved, text):
    params, _ = init(tmp_path, saved(LABELS.replace("Good", text).replace("Bad", text)))
    assert all("xlm" in f.model or "multilingual" in f.model for f in params.features.values())


def test_files_by_split_become_one_table_and_a_validation_split_is_drawn(tmp_path, saved):
    saved("".join(f'{{"dialogue": {n}, "text": "=A{n}", "label": {n % 5 + 1}}}\n' for n in range(20)), "train.jsonl")
    saved("label;text;dialogue\n2,5;Fine;0\n", "test.csv")
    params, notes = init(tmp_path, tmp_path)
    assert (
        "Drew a validation split from the training rows, by dialogue and sentence: 17 train, 3 valid, 1 test." in notes
    )
    assert params.dataset.protocol == "plain"
    assert ";'=A3" in (tmp_path / "new" / params.dataset.labels).read_text()
    rows = {u.id: u for u in Corpus(Workspace(tmp_path / "new", tmp_path / "new"), params.dataset).manifest}
    assert (rows["test/0/1"].label, rows["train/3/1"].text) == (2.5, "=A3")


def test_chinese_text_gets_chinese_encoders(tmp_path, saved):
    params, _ = init(tmp_path, saved(LABELS.replace("Good", "很好").replace("Bad", "不好")))
    assert {feature.model for feature in params.features.values()} == {"google-bert/bert-base-chinese"}


def test_tables_alone_train_both_heads(tmp_path, saved):
    labels = saved(LABELS.replace("text", "notes").replace("label", "Valence").replace("-1", "7"), "labels.csv")
    units = saved("id;smile\na/1;0,9\na/2;0,1\n")
    shell(
        tmp_path,
        "sentifuse",
        "init",
        "new",
        "--labels",
        labels,
        "--column",
        "label=Valence",
        "--table",
        f"face:au={units}",
    )
    with (driver := Driver(tmp_path / "new", forks=True)).params() as params:
        for run in params["runs"].values():
            run["seeds"] = 1
    assert driver.repro().counts == {"au": (2, 0, 1)}
    assert sorted(path.parent.name for path in tmp_path.glob("new/runs/*/predictions.csv")) == ["gcmn", "mcaf"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"media": DEMO}, "holds no clip of the label table. Put a/1 at a/1.mp4"),
        ({"tables": ["voice:a=b.csv"]}, "write audio:NAME=FILE"),
        ({"tables": ["audio:a=absent.csv"]}, "absent.csv: No such file"),
        ({"given": {"range": [0, 1]}}, "line 3: the label -1 is outside 0 to 1"),
        ({"given": {"channel": "top"}}, "channel must be mixed, left"),
        ({"columns": {"lable": "x"}}, "Did you mean 'label'"),
    ],
)
def test_a_refusal_leaves_nothing_behind(tmp_path, saved, options, complaint):
    with pytest.raises(SentifuseError, match=complaint):
        init(tmp_path, saved(LABELS), **options)
    assert not (tmp_path / "new").exists()


def test_a_corpus_needs_validation_rows(tmp_path, saved):
    with pytest.raises(SentifuseError, match="no labelled row in the split 'valid'"):
        init(tmp_path, saved(LABELS.replace("valid", "test")))


@pytest.mark.parametrize("existing", ["params.yaml", "data/labels.csv", "reports/thesis.tex"])
def test_a_users_files_are_never_written_over(tmp_path, saved, existing):
    (path := tmp_path / "new" / existing).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(SentifuseError, match="another folder"):
        init(tmp_path, saved(LABELS))
    assert path.read_text() == "mine"


def test_a_first_validation_row_does_not_silently_replace_a_drawn_split(tmp_path, saved):
    rows = "dialogue,turn,text,label,split\n" + "".join(f"d{i},1,good,{i % 3},train\n" for i in range(40))
    init_workspace(root := tmp_path / "new", saved(rows), language="en")
    (root / "data/labels.csv").write_text(rows + "new,1,bad,1,valid\n")
    with pytest.raises(SentifuseError, match=r"line 42.*remove dataset\.split_seed"):
        Corpus(Workspace(root, root), read_params(root / "params.yaml").dataset)


def test_text_alone_gets_no_second_run_of_the_same_model(tmp_path):
    assert list(init(tmp_path, DEMO / "labels.csv")[0].runs) == ["gcmn", "mcaf"]


def test_a_colon_in_brackets_is_quoted_as_dvcs_c_parser_needs(tmp_path):
    init_workspace(tmp_path, [DEMO / "labels.csv"])
    params = tmp_path / "params.yaml"
    assert "[bert, 'roberta:mask']" in params.read_text()
    with edited(params) as document:
        document["runs"]["gcmn"]["streams"] = one_line({"text": ["roberta:mean"]})
    assert "{text: ['roberta:mean']}" in params.read_text()
