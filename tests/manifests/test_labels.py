import csv
import datetime
import io
import json
import zipfile
from functools import partial

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.errors import SentifuseError
from sentifuse.manifests import labels
from sentifuse.manifests.casing import normalise_case
from sentifuse.manifests.labels import LabelTable, read_label_table
from sentifuse.manifests.utterances import Utterance
from sentifuse.targets.score import Score

read_labels = partial(labels.read_labels, split_seed=0)

CLEAN = 'video_id,clip_id,text,label,mode\n007,10,"Bad, really",-1.5,test\n007,2,Good,2,train\n-x,0001,NA,0,valid\n'
EXPECTED = [
    Utterance("-x", "0001", "valid", 0.0, "Na"),
    Utterance("007", "2", "train", 2.0, "Good"),
    Utterance("007", "10", "test", -1.5, "Bad, really"),
]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",10,", ",10.0,"),
        "My corpus, version 2\n\n" + CLEAN.replace("\n007,2", "\n\n,,,,\n007,2") + ",,,,\n",
        CLEAN.replace("\n-x", "\nvideo_id,clip_id,text,label,mode\n-x"),
        "sep=;\nVideo ID;Clip-ID;Text;Label;Mode\n"
        "007;10;Bad, really;−1,5;TEST\n007;2;Good;+2;Train\n-x;0001;NA;0;dev\n",
        "split\tlabel\ttranscript\tturn\tdialogue\n"
        "test\t-1.5\tBad, really\t10\t007\ntrain\t2\tGood\t2\t007\nval\t0\tNA\t0001\t-x",
        "video_id, clip_id, text, label, mode,\n"
        '007, 10, "Bad,\n really", -1.5, test,\n007, 2, Good , 2, train\n-x, 0001, NA, 0, valid',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert read_labels(saved(text)).utterances == EXPECTED


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("007,2,Again,1,train", "line 5: 007/2 is also on line 3"),
        ("a,1,Hi,high,train", "line 5: 'high' in column 'label' is not a number"),
        ("a,1,Hi,Positive,train", "line 5: the label on line 5 is a word, and that on line 2 a number"),
        ("a,1,Hi,1,", "line 5: '' in column 'mode' is not a split"),
        ("a,1,Hi,1_0,train", "line 5: '1_0' in column 'label' is not a number"),
        ("a,1,Hi,inf,train", "line 5: the label 'inf' is not finite"),
        ('a,1,Hi,"1,250",train', "line 5: the comma in '1,250' may mark decimals or thousands"),
        ("a,1,Hi,1,trian", "line 5: 'trian' in column 'mode' is not a split"),
        ("a,1,Hi, you,1,train", "line 5: more cells than the header"),
        ('a,1,"Hi,1,train\nb,1,Ho,1,train', "line 5: a quoted cell is malformed"),
        (",1,Hi,1,train", "line 5: 'video_id' is empty"),
        ("a,,Hi,1,train", "line 5: 'clip_id' is empty"),
    ],
)
def test_a_bad_row_is_named(saved, row, complaint):
    with pytest.raises(SentifuseError, match=f"table.csv, {complaint}"):
        read_labels(saved(CLEAN + row))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no header row"),
        ("video_id,clip_id,text,label,mode\n", "no rows"),
        ("video_id,clip_id,text,mode\na,1,Hi,train", "no label column among video_id, clip_id, text, mode"),
        ("video_id,label,Label,mode\na,1,1,train", "two columns named 'label'"),
    ],
)
def test_a_bad_header_is_explained(saved, text, complaint):
    with pytest.raises(SentifuseError, match=complaint):
        read_labels(saved(text))


def test_another_encoding_is_refused_with_the_remedy(saved):
    with pytest.raises(SentifuseError, match=r"line 3: .*CSV UTF-8"):
        read_labels(saved(CLEAN.replace("Good", "Très bien"), encoding="cp1252"))


def test_a_table_may_name_each_clip_and_leave_labels_out(saved):
    manifest = read_labels(saved("file,valence,split\nday 1\\a.wav,1,train\nb.mp4,,test\n"), {"label": "Valence"})
    assert [(u.id, u.label, u.media) for u in manifest] == [("b/1", None, "b.mp4"), ("day 1/a/1", 1.0, "day 1/a.wav")]


def test_with_no_turn_column_the_rows_give_the_order(saved):
    manifest = read_labels(saved("dialogue,text,label,split\nb,one,1,train\na,x,1,train\nb,two,1,train\n"))
    assert [(u.id, u.text) for u in manifest] == [("a/1", "x"), ("b/1", "one"), ("b/2", "two")]


def test_a_misspelt_column_points_to_the_nearest(saved):
    with pytest.raises(SentifuseError, match=r"no column 'txet'\. Did you mean 'text'"):
        read_labels(saved(CLEAN), {"text": "txet"})


@given(st.lists(st.text("ab 1,;|\t\"'\n", max_size=12), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_any_transcript_survives_any_separator(tmp_path_factory, texts, separator):
    text = io.StringIO()
    rows = [["video_id", "clip_id", "text", "label", "mode"], *(["v", i, t, 1, "train"] for i, t in enumerate(texts))]
    csv.writer(text, delimiter=separator).writerows(rows)
    (path := tmp_path_factory.mktemp("table") / "table.csv").write_bytes(text.getvalue().encode())
    assert [u.text for u in read_labels(path)] == [" ".join(t.split()) for t in texts]


@pytest.mark.parametrize(
    ("text", "normalised"),
    [
        ("AND I LIKED IT. IT IS FUN", "And I liked it. It is fun"),
        ("I'M IN", "I'm in"),
        ("It was GREAT", "It was GREAT"),
        ("我不想", "我不想"),
    ],
)
def test_only_all_capitals_text_is_recased(text, normalised):
    assert normalise_case(text) == normalised


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this corpus"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_and_json_lines_read_as_the_csv_does(tmp_path, saved):
    header = ["Video ID", "clip_id", "text", "label", "mode"]
    rows = [["007", 10, "Bad, really", -1.5, "test"], ["007", 2.0, "Good", 2, "train"], ["-x", "0001", "NA", 0, "val"]]
    book = workbook(tmp_path / "a.xlsx", data=[["My corpus"], [], header, rows[0], [], *rows[1:]])
    lines = saved("\n\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows), "a.JSONL")
    assert read_labels(book).utterances == read_labels(lines).utterances == EXPECTED


def test_a_cell_that_is_merged_downwards_counts_for_each_of_its_rows(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["dialogue", "label"], ["a", 1], [None, 2], ["b", 3]])
    book = openpyxl.load_workbook(path)
    book["data"].merge_cells("A2:A3")
    book.save(path)
    assert [u.id for u in read_labels(path)] == ["a/1", "a/2", "b/1"]


def test_a_bad_workbook_or_json_line_is_named(tmp_path, saved):
    with pytest.raises(SentifuseError, match=r"a\.xlsx, sheet 'data', line 2: 'high'"):
        read_labels(workbook(tmp_path / "a.xlsx", data=[["text", "label"], ["Hi", "high"], ["Bye", 1]]))
    with pytest.raises(SentifuseError, match="can't be read as a workbook"):
        read_labels(saved(CLEAN, "b.xlsx"))
    with pytest.raises(SentifuseError, match="line 2: this is no JSON object"):
        read_labels(saved('{"text": "Hi", "label": 1}\n{"text": "cut', "a.jsonl"))


@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
def test_the_original_ch_sims_table_has_no_header(saved, separator):
    rows = (
        "video_0001,0001,我不想,-1.0,-1.0,-1.0,-1.0,Negative,train\nvideo_0001,0002,好,0.8,1.0,0.8,1.0,Positive,valid\n"
    )
    assert [(u.id, u.text, u.label, u.split) for u in read_labels(saved(rows.replace(",", separator)))] == [
        ("video_0001/0001", "我不想", -1, "train"),
        ("video_0001/0002", "好", 0.8, "valid"),
    ]


def test_labels_may_be_words_and_a_range_is_held_to(saved):
    path = saved("text,sentiment\na,Negative\nb,neutral\nc,POSITIVE\nd,\n")
    assert [u.label for u in read_labels(path)] == [-1, 0, 1, None]
    with pytest.raises(SentifuseError, match="line 2: the label -1 is outside 0 to 1"):
        LabelTable(read_label_table([path], {}), {}).read_targets([Score(range=(0, 1))])


@pytest.mark.parametrize("start", ["62.5", '"62,5"', "1:02.5", "01:02.50", '"00:01:02,500"', "0:1:2.5"])
def test_times_are_seconds_or_on_a_clock(saved, start):
    [u] = read_labels(saved(f"file,start,end,label\ntalk.wav,{start},1:00:00,1\n"))
    assert (u.id, u.start, u.end) == ("talk/62500", 62.5, 3600)


def test_a_workbooks_times_are_read_too(tmp_path):
    times = [datetime.time(0, 1, 2, 500_000), datetime.timedelta(hours=1)]
    [u] = read_labels(workbook(tmp_path / "a.xlsx", data=[["file", "start", "end", "label"], ["a.wav", *times, 1]]))
    assert (u.start, u.end) == (62.5, 3600)


@pytest.mark.parametrize("times", ["5,4", "5,", "1:75,200"])
def test_times_that_are_no_stretch_are_named_and_can_be_ignored(saved, times):
    path = saved(f"file,start,end,label\na.wav,{times},1\n")
    with pytest.raises(SentifuseError, match="line 2: '"):
        read_labels(path)
    assert read_labels(path, {"start": ""}).utterances[0].start is None


def test_channel_and_side_are_read_only_when_asked_for(saved):
    path = saved("file,label,channel,side\na.mp4,1,Right,L\nb.mp4,1,,\n")
    assert {(u.channel, u.side) for u in read_labels(path)} == {(0, "")}
    asked = read_labels(path, {"channel": "channel", "side": "side"})
    assert [(u.channel, u.side) for u in asked] == [(2, "left"), (0, "")]


def test_times_order_the_turns_of_a_recording_but_not_those_of_separate_files(saved):
    rows = "a,a.wav,9,10,1\na,a.wav,2,3,2\nb,b1.wav,0,4,3\nb,b2.wav,0,2,4\n"
    manifest = read_labels(saved(f"dialogue,file,start,end,label\n{rows}"))
    assert [(u.id, u.label) for u in manifest] == [("a/2000", 2), ("a/9000", 1), ("b/1", 3), ("b/2", 4)]


def test_an_id_column_names_the_utterances_where_nothing_else_does(saved):
    assert [u.id for u in read_labels(saved("id,text,label\nv$_$3,a,1\nv/4,a,1\nw,a,1\n"))] == ["v/3", "v/4", "w/1"]
    assert [u.id for u in read_labels(saved("id,file,label\n7,day/a.wav,1\n"))] == ["day/a/1"]


@pytest.mark.parametrize("footer", ["Exported on Monday", "Total,12"])
def test_a_footer_is_not_taken_for_an_utterance(saved, footer):
    with pytest.raises(SentifuseError, match=r"line 3: .* Remove it"):
        read_labels(saved(f"file,label\na.wav,1\n{footer}\n"))


def test_splits_are_not_drawn_with_a_guessed_seed(saved):
    with pytest.raises(SentifuseError, match="Pass split_seed"):
        labels.read_labels(saved("text,label\na,1\n"))


def test_a_table_past_the_limit_is_refused_unread(saved):
    with (path := saved(CLEAN)).open("ab") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(SentifuseError, match="larger than 1 GB"):
        read_labels(path)


def test_an_opendocument_spreadsheet_is_read(tmp_path):
    def cell(text):
        return f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    rows = "".join(f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>" for a, b in [("text", "label"), ("Hi", 2)])
    with zipfile.ZipFile(path := tmp_path / "labels.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<office:body><table:table table:name="a">{rows}</table:table></office:body>')
    assert [(u.text, u.label) for u in read_labels(path)] == [("Hi", 2)]
