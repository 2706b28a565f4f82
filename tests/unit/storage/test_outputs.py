"""Overwrite protection within one write."""

import pytest

from speechbrain_ser import InputError
from speechbrain_ser.storage.outputs import OutputDirectory


def test_keeps_file_created_during_write(tmp_path):
    outputs = OutputDirectory("predict", tmp_path)
    with pytest.raises(InputError, match="is not from"), outputs.open_output("a.csv") as temporary_path:
        temporary_path.write_text("output")
        (tmp_path / "a.csv").write_text("user content")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.csv"]
    assert (tmp_path / "a.csv").read_text() == "user content"
