"""Parquet and JSON Lines tables, and the messages for files that are no table."""

import datetime
import gzip
import pickle
import sys
from pathlib import Path

import polars
import pytest

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.tables import read_table

COLUMNS = ["wav", "speaker", "start"]


def test_parquet_cells_are_text():
    columns = {
        "WAV": ["a.wav", "b.wav"],
        "speaker": [7.0, float("nan")],
        "start": [datetime.timedelta(seconds=83.5), None],
        "audio": [b"RIFF", b"RIFF"],
    }
    polars.DataFrame(columns).write_parquet("take [1].parquet")
    assert read_table(Path("take [1].parquet"), COLUMNS).to_dict("index") == {
        1: {"wav": "a.wav", "speaker": "7", "start": "83.5", "audio": ""},
        2: {"wav": "b.wav", "speaker": "", "start": "", "audio": ""},
    }


def test_json_lines_rows_have_their_line_numbers():
    text = (
        '\ufeff{"path": "a\u2028b.wav", "speaker": "007\\u0000"}\r\n\r\n{"speaker": 8, "tags": ["é"], "path": null}\r\n'
    )
    Path("table.jsonl").write_text(text, encoding="utf-8")
    assert read_table(Path("table.jsonl"), COLUMNS, columns={"wav": "path"}).to_dict("index") == {
        1: {"wav": "a\u2028b.wav", "speaker": "007", "tags": ""},
        3: {"wav": "", "speaker": "8", "tags": '["é"]'},
    }


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    Path("table.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="needs the parquet extra"):
        read_table(Path("table.parquet"), COLUMNS)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("table.csv", b"PAR1\x15\x04\xff", "is a Parquet file"),
        ("table.parquet", b"wav,speaker\na.wav,x\n", "cannot be read as Parquet"),
        ("table.ods", b"PK\x03\x04\x14\x00", "is a zip archive"),
        ("table.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel 97-2003"),
        ("table.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1", "password-protected"),
        ("table.xlsx", b"wav,speaker\n", "Rename a text table"),
        ("table.csv.gz", gzip.compress(b"wav", mtime=0), "is compressed"),
        ("table.pkl", pickle.dumps(COLUMNS), "is a Python pickle"),
        ("clip.wav", b"RIFF\x24\x08\x00\x00WAVE", "is an audio file"),
        ("table.bin", b"\x01\xfe\x00\x00\x00\x07", "is a binary file"),
        ("table.csv", "wav,speaker\n".encode("utf-16-le"), "set the encoding key"),
        ("table.json", b'{"a": {"wav": "a.wav"}}', "is JSON, not a table"),
        ("table.jsonl", b'{"wav": "a.wav"}\n{"wav": \n', "line 2 is not JSON"),
        ("table.jsonl", b'["a.wav"]\n', "line 1 is not a JSON object"),
    ],
)
def test_message_names_the_cause(name, content, expected_message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_table(Path(name), COLUMNS)
