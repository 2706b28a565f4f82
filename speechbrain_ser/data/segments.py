"""Reading a user's table as a segment table, whose columns `schema` declares."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from speechbrain_ser.audio.discovery import resolve_audio_paths
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.extra_columns import normalize_extra_columns
from speechbrain_ser.data.parsing import parse_channel, parse_seconds
from speechbrain_ser.data.row_errors import (
    parse_column,
    record_row_error,
)
from speechbrain_ser.data.schema import (
    COLUMN_ALIASES,
    DIAGNOSTIC_COLUMNS,
    ERROR_COLUMN,
    INPUT_COLUMNS,
    SOURCE_LOCATION_COLUMN,
    TIME_HINT_COLUMN,
)
from speechbrain_ser.data.soft_labels import collect_annotator_votes
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import replace_surrogates
from speechbrain_ser.storage.records import Record
from speechbrain_ser.storage.tables import UNUSED_SUFFIX, normalize_header, normalize_name, read_table

SPREADSHEET_TIME_HINT = " (a spreadsheet stores a typed 01:23 as 1 h 23 min: type 0:01:23, or seconds)"

_CATEGORICAL_COLUMNS = ("label", "role", "sex", "split")
_NULLABLE_COLUMNS = ("start", "stop", "channel", "label")
_START_HEADER_PATTERN = re.compile(
    r"(start|beg|onset|offset|d[ée]but|anfang|inicio).*|.*(start|begin|d[ée]but)|from|[tx]min|t[01]"
)


def require_columns(table: pd.DataFrame, path: Path, required_columns: Collection[str]) -> None:
    """Raise `InputError` unless `table`, which was read from `path`, has all of `required_columns`."""
    missing_columns = [name for name in required_columns if name not in table]
    if missing_columns:
        header = ", ".join(table.attrs.get("header", table.columns))
        raise InputError(
            f"{path} has no {' or '.join(missing_columns)} column. Its header is: {header}. "
            f"To map another header, set --columns '{{{missing_columns[0]}: your header}}'."
        )


def read_cells(
    path: Path,
    settings: TableSettings,
    column_names: Collection[str] = INPUT_COLUMNS,
    records: Sequence[Record] | None = None,
) -> pd.DataFrame:
    """Read the table at `path`, or its `records`, as text, with headers mapped to `column_names` by `settings`."""
    return read_table(path, column_names, COLUMN_ALIASES, settings.columns, settings.sheet, settings.encoding, records)


def read_segment_table(
    path: Path,
    settings: TableSettings,
    required_columns: Collection[str],
    known_columns: Collection[str] = (),
    keep_extra_columns: bool = False,
) -> pd.DataFrame:
    """Read and parse a table of segments.

    Arguments
    ---------
    path : Path
        A file in one of the formats of `read_table`.
    settings : TableSettings
        Header mapping, sheet, encoding and channel per role.
    required_columns : collection of str
        Columns whose absence raises `InputError`.
    known_columns : collection of str
        Columns to keep, as text and under these names, in addition to `INPUT_COLUMNS`.
    keep_extra_columns : bool
        Whether all other columns are kept too, under the names that `normalize_extra_columns` gives them.

    Returns
    -------
    pandas.DataFrame
        The result of `parse_segment_table`, with `votes` if there are annotator columns.
    """
    column_names = [*INPUT_COLUMNS, *known_columns]
    table = read_cells(path, settings, column_names)
    return convert_to_segments(table, path, settings, required_columns, column_names, keep_extra_columns)


def convert_to_segments(
    table: pd.DataFrame,
    path: Path,
    settings: TableSettings,
    required_columns: Collection[str],
    column_names: Collection[str],
    keep_extra_columns: bool,
    audio_root: Path | None = None,
) -> pd.DataFrame:
    """Complete `read_segment_table` for `table`, the result of `read_cells` with `column_names`."""
    segments = parse_segment_table(table, path, settings, required_columns, audio_root)
    # A user's `duration` or `group` column must not be mistaken for the derived column of that name.
    segments = segments.drop(columns=[name for name in table if name not in (*column_names, *DIAGNOSTIC_COLUMNS)])
    if "label" in segments and "votes" not in segments and (votes := collect_annotator_votes(table)):
        segments["votes"] = votes
    if keep_extra_columns:
        for name, cells in _select_extra_columns(table, column_names, settings).items():
            segments[name] = cells.to_numpy()
    return segments


def _select_extra_columns(table: pd.DataFrame, read_columns: Collection[str], settings: TableSettings) -> pd.DataFrame:
    """Return the other columns of `table` than `read_columns`, without those that `settings.columns` maps to null."""
    ignored_names = {normalize_header(name) for name, header in settings.columns.items() if header is None}
    ignored_names |= {normalize_header(alias) for alias, name in COLUMN_ALIASES.items() if name in ignored_names}
    extra_table = table.drop(columns=list(read_columns), errors="ignore")
    extra_table = extra_table.rename(columns=lambda header: header.removesuffix(UNUSED_SUFFIX))
    headers = [header for header in extra_table if normalize_header(header) not in ignored_names]
    return normalize_extra_columns(extra_table[headers], reserved_names=read_columns)


def parse_segment_table(
    table: pd.DataFrame,
    path: Path,
    settings: TableSettings,
    required_columns: Collection[str],
    audio_root: Path | None = None,
) -> pd.DataFrame:
    """Parse the text cells of a table. An invalid cell is recorded as a row error instead of being raised.

    Arguments
    ---------
    table : pandas.DataFrame
        The result of `read_cells`, indexed by row number.
    path : Path
        The table's file.
    settings : TableSettings
        Header mapping and channel per role.
    required_columns : collection of str
        Columns whose absence raises `InputError`.
    audio_root : Path or None
        The base of relative audio paths. None selects the directory of `path`.

    Returns
    -------
    pandas.DataFrame
        The segments, indexed from 0, with `ID`, `DIAGNOSTIC_COLUMNS`, and numeric times and channels.
    """
    require_columns(table, path, required_columns)
    _check_time_headers(table, path, settings)

    segments = table.copy()
    segments[SOURCE_LOCATION_COLUMN] = [f"row {row_number}" for row_number in table.index]
    segments[ERROR_COLUMN] = ""
    segments[TIME_HINT_COLUMN] = ""
    segments.attrs["header"] = list(table.columns)
    for column in _CATEGORICAL_COLUMNS:
        if column in segments:
            segments[column] = segments[column].map(normalize_name)
    if "start" in segments:
        _parse_time_column(segments, "start")
        _parse_time_column(segments, "stop")
        has_one_time = segments["start"].isna() != segments["stop"].isna()
        record_row_error(segments, has_one_time, "give both start and stop, or neither")
    _parse_channel_column(segments, settings)

    if "wav" in segments:
        segments["wav"] = segments["wav"].str.replace("\\", "/")
    # IDs use the paths as written, so that they do not depend on the table's directory.
    _fill_empty_cells(segments, "ID", _build_default_ids(segments))
    if "wav" in segments:
        resolved_paths = resolve_audio_paths(segments["wav"].unique(), audio_root or path.parent)
        segments["wav"] = segments["wav"].map(resolved_paths)
    return segments.reset_index(drop=True)


def _check_time_headers(table: pd.DataFrame, path: Path, settings: TableSettings) -> None:
    """Raise `InputError` if `table` has only one of start and stop, or appears to have times under other headers."""
    if "start" in table or "stop" in table:
        require_columns(table, path, ("start", "stop"))
        return
    if "wav" not in table or "start" in settings.columns:
        return
    for header in table.columns:
        if not _START_HEADER_PATTERN.fullmatch(normalize_header(header)):
            continue
        has_time_values = table[header].str.fullmatch(r"[\d.,:]*( ?m?s)?").all()  # false for dates, for example
        if has_time_values:
            raise InputError(
                f"{path} has no start and stop columns, but '{header}' looks like a time. If rows are segments of "
                f"their files, set --columns '{{start: {header}, stop: your header}}' (in seconds); if whole files, "
                "--columns '{start: null, stop: null}'."
            )


def _fill_empty_cells(segments: pd.DataFrame, column: str, defaults: pd.Series) -> None:
    """Fill the empty cells of `column` from `defaults`, and create the column if it is absent."""
    if column in segments:
        segments[column] = segments[column].mask(segments[column] == "", defaults)
    else:
        segments[column] = defaults


def _parse_time_column(segments: pd.DataFrame, column: str) -> None:
    """Convert `column` to seconds in place. A value such as 1,234 is an error if other rows use a decimal point."""
    cells = segments[column]
    is_whole_minute = cells.str.fullmatch(r"\d+:\d\d:00(\.0*)?").astype(bool)
    segments.loc[is_whole_minute, TIME_HINT_COLUMN] = SPREADSHEET_TIME_HINT
    for group_separator, decimal_separator in [(",", "."), (".", ",")]:
        if cells.str.fullmatch(rf"\d[\d{group_separator}]*[{decimal_separator}]\d+").any():
            is_ambiguous = cells.str.fullmatch(rf"[1-9]\d{{0,2}}[{group_separator}]\d{{3}}").astype(bool)
            messages = f"{column} '" + cells + f"' is ambiguous: other rows use '{decimal_separator}' for decimals"
            record_row_error(segments, is_ambiguous, messages)
    segments[column] = parse_column(segments, column, parse_seconds).astype(float)


def _parse_channel_column(segments: pd.DataFrame, settings: TableSettings) -> None:
    """Convert `channel` to indices in place, with `settings.role_channels` as the default."""
    if settings.role_channels:
        if "role" not in segments:
            raise InputError("role_channels is set, but the table has no role column.")
        role_channels = segments["role"].map(settings.role_channels).fillna("")
        _fill_empty_cells(segments, "channel", role_channels)
    if "channel" in segments:
        segments["channel"] = parse_column(segments, "channel", parse_channel).astype(float)


def build_clip_names(paths: Collection[str]) -> dict[str, str]:
    """Map each of `paths` to its stem, or to the full path if any two files have the same stem."""
    full_names = {path: unicodedata.normalize("NFC", replace_surrogates(path)) for path in paths}
    stems = {path: PurePosixPath(name).stem for path, name in full_names.items()}
    has_unique_stems = len(set(stems.values())) == len(set(full_names.values()))
    return stems if has_unique_stems else full_names


def format_segment_id(name: str, channel: int | str | None, start: float | None, stop: float | None) -> str:
    """Format the default ID of a segment, such as `call_ch0_1.500-3.250`.

    Arguments
    ---------
    name : str
        Name of the recording.
    channel : int, str or None
        Channel index or name. None omits it.
    start, stop : float or None
        Times in seconds. None omits the time.

    Returns
    -------
    str
        The ID.
    """
    segment_id = name
    if channel is not None:
        segment_id += f"_ch{channel}"
    if start is not None:
        segment_id += f"_{start:.3f}"
    if stop is not None:
        segment_id += f"-{stop:.3f}"
    return segment_id


def _build_default_ids(segments: pd.DataFrame) -> pd.Series:
    """Return IDs that depend on the content of each row of `segments`, and not on its position."""
    if "wav" not in segments or (segments["wav"] == "").any():
        content = segments.filter(["call", "turn", "start", "speaker", "label", "text"]).astype(str)
        hashes = pd.util.hash_pandas_object(content, index=False).map("{:016x}".format)
        occurrence_indices = hashes.groupby(hashes).cumcount()
        return hashes + "_" + occurrence_indices.astype(str)

    names = segments["wav"].map(build_clip_names(segments["wav"].unique()))
    channels = [None if channel is None else f"{channel:.0f}" for channel in _get_numeric_column(segments, "channel")]
    starts = _get_numeric_column(segments, "start")
    stops = _get_numeric_column(segments, "stop")
    segment_ids = list(map(format_segment_id, names, channels, starts, stops, strict=True))
    return pd.Series(segment_ids, segments.index, dtype=names.dtype)


def _get_numeric_column(segments: pd.DataFrame, column: str) -> list[float | None]:
    """Return the values of `column`, with None for NaN and for an absent column."""
    if column not in segments:
        return [None] * len(segments)
    return [None if math.isnan(value) else float(value) for value in segments[column]]


def get_text_column(segments: pd.DataFrame, column: str = "text") -> list[str]:
    """Return the values of `column`, or empty strings if `segments` has no such column."""
    return segments[column].tolist() if column in segments else [""] * len(segments)


def join_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate segment `tables`. A column that a table lacks is empty in that table's rows."""
    segments = pd.concat(tables, ignore_index=True)
    return segments.fillna({name: "" for name in segments if name not in _NULLABLE_COLUMNS})


def build_segments(segments: pd.DataFrame) -> list[Segment]:
    """Return the audio location of each row of `segments`. A row without times spans its file."""
    starts = _get_numeric_column(segments, "start")
    stops = _get_numeric_column(segments, "stop")
    channels = _get_numeric_column(segments, "channel")
    return [
        Segment(
            wav=wav,
            start=0.0 if start is None else start,
            stop=math.inf if stop is None else stop,
            channel=None if channel is None else int(channel),
        )
        for wav, start, stop, channel in zip(segments["wav"], starts, stops, channels, strict=True)
    ]
