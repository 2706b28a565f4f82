"""One small segment table, and functions that write it and its variants in the working directory."""

from pathlib import Path

from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.segments import read_segment_table

CLEAN_CSV = (
    'wav,speaker,label,start,stop,text\na/x.wav,01,fear,1.5,83.25,"It costs $5, ""really"""\na/y.wav,NA,none,0,2,null\n'
)


def write_table(text, encoding="utf-8"):
    """Write `text` to a CSV file without newline translation, and return its path."""
    path = Path.cwd() / "table.csv"
    path.write_bytes(text.encode(encoding))
    return path


def read_segments(path, **settings):
    """Read the segment table `path`, with `settings` as its `TableSettings`."""
    return read_segment_table(path, TableSettings(**settings), ["wav", "label"])


def assert_reads_as_clean(path, **settings):
    """Assert that the table `path` has the segments of `CLEAN_CSV`."""
    columns = ["ID", "wav", "speaker", "label", "start", "stop", "text", "problem"]
    assert read_segments(path, **settings)[columns].to_numpy().tolist() == [
        ["x_1.500-83.250", str(path.parent / "a/x.wav"), "01", "fear", 1.5, 83.25, 'It costs $5, "really"', ""],
        ["y_0.000-2.000", str(path.parent / "a/y.wav"), "NA", "none", 0, 2, "null", ""],
    ]
