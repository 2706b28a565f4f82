"""A text table gives the same segments as the clean file, or an error that names the cause."""

import pytest

from speechbrain_ser import InputError
from speechbrain_ser.storage import tables
from tests.support.table_files import CLEAN_CSV, assert_reads_as_clean, read_segments, write_table

VARIANTS = {
    "clean": CLEAN_CSV,
    "bom and crlf": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "semicolons": 'sep=;\nwav;speaker;label;start;stop;text\na/x.wav;01;fear;1,5;83,25;It costs $5, "really"\n'
    "a/y.wav;NA;none;0;2;null",
    "tabs": 'wav\tspeaker\tlabel\tstart\tstop\ttext\na\\x.wav\t01\tfear\t00:01.5\t0:01:23.25\tIt costs $5, "really"\n'
    "a\\y.wav\tNA\tnone\t0\t2\tnull",
    "title": "Calls, March; label list\n\n" + CLEAN_CSV.replace("\na/y", "\n,,,,,\n\na/y") + " \n",
    "case and spaces": CLEAN_CSV.replace("wav,speaker,label", " WAV , Speaker,LABEL ").replace(",fear,", ", Fear ,"),
    "repeated header": CLEAN_CSV.replace("\na/y", "\nwav,speaker,label,start,stop,text\na/y"),
    "empty columns": CLEAN_CSV.replace("\n", ",,\n"),
    "aliases": CLEAN_CSV.replace("start,stop,text", "Start Time,end_time,transcript"),
}
FRENCH_CSV = CLEAN_CSV.replace("wav,speaker,label", "Fichier,speaker,Émotion")


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_equals_clean_table(name):
    assert_reads_as_clean(write_table(VARIANTS[name]))


def test_encoding_and_columns_settings():
    path = write_table(FRENCH_CSV, "cp1252")
    assert_reads_as_clean(path, encoding="cp1252", columns={"wav": "fichier", "label": "émotion"})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_rejects_undeclared_encoding(encoding):
    with pytest.raises(InputError, match=r"not UTF-8 .* encoding key"):
        read_segments(write_table(FRENCH_CSV, encoding))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wav,label,text\na.wav,x,one, two\n", "row 2: 4 cells under 3 headers"),
        ("wav,label,Label\na.wav,x,y\n", "'label' appears twice"),
        ("wav,label,start\na.wav,x,1\n", "no stop column"),
        ("", "no rows"),
        (FRENCH_CSV, "no wav or label column.*Fichier"),
        (CLEAN_CSV.replace(",01,", ",#REF!,"), "row 2: speaker '#REF!'"),
    ],
    ids=["extra cell", "duplicate column", "start only", "empty", "unknown headers", "error value"],
)
def test_rejects_invalid_table(text, message):
    with pytest.raises(InputError, match=message):
        read_segments(write_table(text))


def test_reads_quoted_line_break():
    path = write_table('wav,label,text\na.wav,x,"one, two,\nthree"\n')
    assert read_segments(path)["text"].tolist() == ["one, two,\nthree"]


def test_reads_quote_inside_cell():
    path = write_table('wav\tlabel\ttext\na.wav\tx\tsay "no"\nb.wav\tx\tnow"\n')
    assert read_segments(path)["text"].tolist() == ['say "no"', 'now"']


@pytest.mark.parametrize("cell", ['"Help', '"No" he said'])
def test_invalid_quoting_error_names_row(cell):
    path = write_table(f"wav\tlabel\ttext\na.wav\tx\tyes\nb.wav\tx\t{cell}\nc.wav\tx\tno\n")
    with pytest.raises(InputError, match=r"row 3: .* quote"):
        read_segments(path)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "header", ["speaker label text wav", "text speaker label wav", "speaker label text", "wav label text notes"]
)
def test_stray_quote_pair_error_names_row(header, separator):
    column_names = header.split()
    lines = [separator.join(column_names)]
    for index, text in enumerate(['"Help', "me", 'now"', "thanks"]):
        cells = {"speaker": f"s{index}", "label": "fear", "text": text, "wav": f"{index}.wav"}
        lines.append(separator.join(cells[name] for name in column_names if name in cells))
    with pytest.raises(InputError, match=r"row 2: .* lines 2 to 4.* stray quotes"):
        tables.read_table(write_table("\n".join(lines)), column_names)


def test_row_limit_excludes_title(monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    assert len(read_segments(write_table("A title\n" + CLEAN_CSV))) == 2


@pytest.mark.parametrize("limit_name", ["MAX_ROWS", "MAX_TABLE_BYTES"])
def test_rejects_table_above_limit(limit_name, monkeypatch):
    monkeypatch.setattr(tables, limit_name, 1)
    with pytest.raises(InputError, match="above the limit"):
        read_segments(write_table(CLEAN_CSV))
