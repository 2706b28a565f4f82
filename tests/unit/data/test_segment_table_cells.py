"""Times, channels, paths and turn order in the cells of a user's table."""

import pandas as pd
import pytest

from speechbrain_ser import InputError
from speechbrain_ser.data.context import build_dialogue_context
from speechbrain_ser.data.row_errors import list_row_errors
from tests.support.table_files import CLEAN_CSV, assert_reads_as_clean, read_segments, write_table

NFC_PATH = "caf\u00e9/\u00e9.wav"
NFD_PATH = "cafe\u0301/e\u0301.wav"
LATIN1_PATH = "caf\udce9/\udce9.wav"


def test_invalid_cells_are_listed_by_row():
    text = "wav;label;start;stop;channel\n\na.wav;x;soon;2;0\na.wav;x;0.5;1.5;top\na.wav;x;1;1,234;R\na.wav;x;;3;0\n"
    errors = list_row_errors(read_segments(write_table(text)))
    prefixes = ["row 3: start 'soon'", "row 4: channel 'top'", "row 5: stop '1,234' is ambiguous", "row 6: give both"]
    for error, prefix in zip(errors, prefixes, strict=True):
        assert error.startswith(prefix)


def test_unknown_time_header_requires_mapping():
    path = write_table(CLEAN_CSV.replace("start,stop", "onset_ms,offset_ms"))
    with pytest.raises(InputError, match=r"'onset_ms' looks like a time.*--columns"):
        read_segments(path)
    assert_reads_as_clean(path, columns={"start": "onset_ms", "stop": "offset_ms"})
    assert "start" not in read_segments(path, columns={"start": None, "stop": None})


@pytest.mark.parametrize("stored_path", [NFC_PATH, NFD_PATH, LATIN1_PATH], ids=ascii)
@pytest.mark.parametrize("table_path", [NFC_PATH, NFD_PATH], ids=ascii)
def test_resolves_path_in_any_unicode_form(tmp_path, stored_path, table_path):
    (tmp_path / stored_path).parent.mkdir()
    (tmp_path / stored_path).touch()
    segments = read_segments(write_table(f"wav,label\n{table_path},x"))
    assert segments[["ID", "wav"]].to_numpy().tolist() == [["\u00e9", str(tmp_path / stored_path)]]


def test_context_is_earlier_turns_of_same_call():
    segments = pd.DataFrame(
        {"call": list("aaaab"), "start": [30.0, 1, 20, 4, 25], "text": ["four", "one", "three", "two", "other"]}
    )
    assert build_dialogue_context(segments, 2).tolist() == ["two three", "", "one two", "one", ""]


def test_alphanumeric_turns_sort_by_number():
    segments = pd.DataFrame({"call": ["c1", "C01", "c1"], "turn": ["T10", "T2", "t1"], "text": ["ten", "two", "one"]})
    assert build_dialogue_context(segments, 1).tolist() == ["two", "one", ""]
