"""Reading Parquet and JSON Lines files as records, and converting records to rows of text."""

import datetime
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speechbrain_ser.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

type Record = dict[str, Any]


def read_parquet(path: Path, max_row_count: int) -> list[Record]:
    """Read the first `max_row_count` rows of the Parquet file `path`."""
    try:
        import polars
    except ImportError:
        raise InputError(f'{path}: reading Parquet needs the parquet extra: pip install ".[parquet]"') from None
    try:
        return polars.read_parquet(path.absolute(), n_rows=max_row_count, glob=False).to_dicts()
    except polars.exceptions.PolarsError as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def parse_json_lines(path: Path, text: str) -> list[Record]:
    """Parse `text`, the content of `path`, as one record per line. A blank line is an empty record."""
    records = []
    for line_number, line in enumerate(text.split("\n"), 1):
        try:
            record = json.loads(line.strip() or "{}")
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}: line {line_number} is not JSON: {error.msg}. JSON Lines has one complete object per line."
            ) from None
        if not isinstance(record, dict):
            raise InputError(f'{path}: line {line_number} is not a JSON object, such as {{"wav": "a.wav"}}.')
        records.append(record)
    return records


def _format_cell(value: object) -> str:
    """Return `value` as text. A missing value and binary data, such as embedded audio, are empty."""
    if value is None or isinstance(value, bytes):
        return ""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        # An integer column with missing values is often stored as floats.
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_format_cell)
    return str(value).replace("\0", "")  # the padding of fixed-width exports, which a CSV manifest cannot hold


def convert_records(records: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Return a header with every key of `records`, followed by the text cells of each record."""
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([_format_cell(record.get(key)) for key in header] for record in records)]
