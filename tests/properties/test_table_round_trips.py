"""Text and times are unchanged by writing and reading a table."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_ser import InputError
from speechbrain_ser.data.parsing import parse_seconds
from speechbrain_ser.storage.tables import read_output_csv, write_csv
from tests.support.table_files import read_segments

SPECIAL_CHARACTERS = "ab é,;|\t\"'=+-@$"


def build_cell_lists(alphabet):
    return st.lists(st.text(alphabet, max_size=12).map(str.strip), min_size=10, max_size=30)


def write_texts(texts, directory):
    path = directory / "table.csv"
    write_csv(pd.DataFrame({"wav": "a.wav", "label": "x", "text": texts}), path)
    return path


@given(texts=build_cell_lists(SPECIAL_CHARACTERS + "\n"))
def test_output_csv_round_trips(texts, tmp_path):
    assert read_output_csv(write_texts(texts, tmp_path))["text"].tolist() == texts


@given(texts=build_cell_lists(SPECIAL_CHARACTERS + "\n"))
def test_written_text_is_no_formula(texts, tmp_path):
    cells = pd.read_csv(write_texts(texts, tmp_path), keep_default_na=False, dtype=str)["text"]
    assert not cells.str.match(r"[=+\-@]").any()


@given(texts=build_cell_lists(SPECIAL_CHARACTERS))
def test_single_line_text_round_trips(texts, tmp_path):
    assert read_segments(write_texts(texts, tmp_path))["text"].tolist() == texts


@given(texts=build_cell_lists(SPECIAL_CHARACTERS + "\n"))
def test_multiline_text_is_never_misread(texts, tmp_path):
    path = write_texts(texts, tmp_path)
    # In a table of three columns, a separator after a line break could start a row.
    is_ambiguous = any("," in text.partition("\n")[2] for text in texts)
    if is_ambiguous:
        with pytest.raises(InputError, match=r"row \d+: .* stray quotes"):
            read_segments(path)
    else:
        assert read_segments(path)["text"].tolist() == texts


@given(milliseconds=st.integers(0, 9_999_999))
def test_time_parses_in_every_notation(milliseconds):
    total_seconds = milliseconds / 1000
    minutes, seconds = divmod(total_seconds, 60)
    notations = [
        f"{total_seconds}",
        f"{total_seconds:,.3f}",
        f"{minutes:.0f}:{seconds:06.3f}",
        f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}",
    ]
    for text in notations:
        decimal_comma_text = text.translate(str.maketrans(".,", ",."))
        assert parse_seconds(text) == pytest.approx(total_seconds)
        assert parse_seconds(decimal_comma_text) == parse_seconds(text)
