"""Tables of segments: those of an analysis, and the record of those that `select` exported."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from speechbrain_ser.analysis.schema import StoredAnalyses
from speechbrain_ser.arrays import Floats
from speechbrain_ser.audio.discovery import PAGE_AUDIO_DIRECTORY
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.row_errors import list_row_errors
from speechbrain_ser.data.schema import LOCATION_COLUMNS
from speechbrain_ser.data.segments import read_segment_table
from speechbrain_ser.errors import InputError, raise_if_errors

SELECTION_FILE = "selection.csv"  # identifies the random sample, so it stays outside EXPORT_DIRECTORY
EXPORT_DIRECTORY = "for_coders"


def read_analysis_table(analysis_directory: Path) -> pd.DataFrame:
    """Return `SELECTION_COLUMNS` and the model's outputs for every segment of every call in `analysis_directory`."""
    rows = []
    for analysis in StoredAnalyses(analysis_directory):
        # Formats 1 and 2 do not store the path of the recording.
        audio_copy = str(analysis_directory.resolve() / PAGE_AUDIO_DIRECTORY / f"{analysis.name}.flac")
        rows += [row | {"wav": row["wav"] or audio_copy} for row in analysis.build_rows()]
    if not rows:
        raise InputError(f"{analysis_directory} contains no analysed speech. Pass the --output_folder of `analyze`.")
    return pd.DataFrame(rows).round({"start": 3, "stop": 3})


def read_assigned_segments(path: Path, settings: TableSettings) -> pd.DataFrame:
    """Read the segments that are already labelled or selected.

    Arguments
    ---------
    path : Path
        A selection directory, or a table. If the table has a `label` column, unlabelled rows are dropped.
    settings : TableSettings
        How to read the table.

    Returns
    -------
    pd.DataFrame
        The rows, with all of `LOCATION_COLUMNS`. Those that the table lacks are NaN.
    """
    table_path = path / SELECTION_FILE if path.is_dir() else path
    segments = read_segment_table(table_path, settings, ["wav"], ["sample", "analysis"])
    if "label" in segments:
        segments = segments[(segments.filter(["label", "votes", "sample"]) != "").any(axis=1)]
    raise_if_errors(table_path, list_row_errors(segments))
    missing_columns = [column for column in LOCATION_COLUMNS if column not in segments]
    return segments.join(segments.reindex(columns=missing_columns))


def compute_overlaps(segment: Segment, starts: Floats, stops: Floats) -> Floats:
    """Return the seconds by which `segment` overlaps each interval in `starts` and `stops`; negative for a gap."""
    return np.minimum(segment.stop, stops) - np.maximum(segment.start, starts)


def find_overlapping_rows(segments: pd.DataFrame, references: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the `segments` that overlap a row of `references` by half of the shorter of the two.

    Times are compared instead of IDs, because another model segments a call at other boundaries.
    """
    is_overlapping = np.zeros(len(segments), bool)
    rows_by_wav = segments.groupby("wav").indices
    channels = segments["channel"].to_numpy(float)
    starts = segments["start"].to_numpy(float)
    stops = segments["stop"].to_numpy(float)
    locations = references[list(LOCATION_COLUMNS)].fillna({"start": 0, "stop": np.inf})
    for wav, channel, start, stop in locations.itertuples(index=False):
        rows = rows_by_wav.get(wav, rows_by_wav.get(str(Path(wav).resolve())))
        if rows is None:
            continue
        reference = Segment(wav, start, stop)
        shorter_durations = np.minimum(stops[rows] - starts[rows], reference.duration)
        is_match = compute_overlaps(reference, starts[rows], stops[rows]) >= shorter_durations / 2
        if channel >= 0:  # an unspecified or mixed channel matches every channel
            is_match &= channels[rows] == channel
        is_overlapping[rows] |= is_match
    return is_overlapping
