"""Reading users' tables, and writing CSV files in which no text is a spreadsheet formula."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from speechbrain_ser.errors import InputError, format_suggestion, raise_if_errors
from speechbrain_ser.storage.atomic import write_text
from speechbrain_ser.storage.file_types import describe_binary_file
from speechbrain_ser.storage.records import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    Record,
    convert_records,
    parse_json_lines,
    read_parquet,
)

MAX_TABLE_BYTES = 500 << 20
MAX_ROWS = 1_000_000
MAX_TITLE_ROWS = 50  # the header is searched for in this many non-empty rows
SEPARATORS = ",;\t|"
SEPARATOR_SAMPLE_CHARACTERS = 1 << 20
SUFFICIENT_HEADER_MATCH_COUNT = 3  # a sheet with this many recognized headers is a candidate for the table
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES)
UNUSED_SUFFIX = " (unused)"  # of a header that is a canonical name, if `columns` maps that name to another header
_FORMULA_START_PATTERN = r"'*[=+\-@\t\r]"
_SPREADSHEET_ERROR_PATTERN = r"#(?:N/A|NAME\?|NOM\?|DIV/0!|[A-Z]{3,}!)"
_QUOTING_ADVICE = "Remove the quote, or quote the complete cell and double each quote in it, or save the table as xlsx."


class _Row(NamedTuple):
    """The cells of a row, with the row number that a spreadsheet shows."""

    row_number: int
    cells: list[str]


def normalize_name(text: str) -> str:
    """Convert `text` to NFC and lower case, and collapse its whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def normalize_header(header: str) -> str:
    """Apply `normalize_name` to `header`, and remove its spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", normalize_name(header))


def read_table(
    path: Path,
    column_names: Collection[str],
    aliases: Mapping[str, str] = {},
    columns: Mapping[str, str | None] = {},
    sheet: str | None = None,
    encoding: str = "utf-8",
    records: Sequence[Record] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet or JSON Lines table. The separator and the header row are detected.

    Arguments
    ---------
    path : Path
        The table.
    column_names : Collection[str]
        The canonical column names. A header that matches one under `normalize_header` is renamed to it.
    aliases : Mapping[str, str]
        Alternative headers, each mapped to a canonical name. An alias applies only if that column is absent.
    columns : Mapping[str, str or None]
        The `columns` setting: the user's header for a lower-case canonical name, or None to ignore that column.
    sheet : str or None
        The worksheet; None selects it by its header.
    encoding : str
        The encoding of a text file.
    records : Sequence[dict] or None
        The content of `path`, if the caller has read it from another format.

    Returns
    -------
    pandas.DataFrame
        Every cell as stripped text, indexed by row number. Empty rows and repetitions of the header are dropped.
    """
    names_by_header = _map_headers(column_names, columns)
    rows = _read_rows(path, sheet, encoding, names_by_header) if records is None else _build_record_rows(records)
    if len(rows) < 2:
        raise InputError(f"{path} has no rows below a header.")
    header_index, _ = _find_header(rows, names_by_header)
    header = rows[header_index].cells
    present_names = {names_by_header.get(normalize_header(cell)) for cell in header}
    _check_mapped_columns(path, header, columns, present_names)
    for alias, name in aliases.items():
        if name not in present_names and name not in columns:
            names_by_header.setdefault(normalize_header(alias), name)
    renamed_header = []
    for cell in header:
        # A canonical name that `columns` maps to another header must not be read as that column.
        unmapped_name = cell + UNUSED_SUFFIX if cell in column_names else cell
        renamed_header.append(names_by_header.get(normalize_header(cell), unmapped_name))
    data_rows = [row for row in rows[header_index + 1 :] if row.cells != header]
    _check_shape(path, renamed_header, data_rows, column_names)
    table = _build_table(renamed_header, data_rows)
    _check_spreadsheet_errors(path, table.filter(column_names))
    return _unescape_formulas(table)


def _read_rows(path: Path, sheet: str | None, encoding: str, headers: Collection[str]) -> list[_Row]:
    """Read the non-empty rows of `path`, in the format that its suffix denotes."""
    if path.is_dir():
        raise InputError(f"{path} is a directory, not a table. To train on a directory of manifests, set manifests.")
    if not path.is_file():
        raise InputError(f"There is no table {path}.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_TABLE_BYTES >> 20} MB for a table.")
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _read_workbook_rows(path, sheet, headers)
    if suffix in PARQUET_SUFFIXES:
        return _build_record_rows(read_parquet(path, MAX_ROWS + 1))
    if suffix in JSON_LINES_SUFFIXES:
        return _build_record_rows(parse_json_lines(path, read_text(path, encoding)))
    if suffix == ".json":
        raise InputError(
            f"{path} is JSON, not a table. If it has one object per line, rename it to end in .jsonl. "
            "To train on a SpeechBrain or lhotse manifest, set manifests."
        )
    return _read_text_rows(path, encoding, headers)


def _build_record_rows(records: Sequence[Record]) -> list[_Row]:
    """Return a header and the non-empty rows of `records`, which are numbered from 1."""
    return list(_iterate_nonempty_rows(convert_records(records), first_row_number=0))


def _map_headers(column_names: Collection[str], columns: Mapping[str, str | None]) -> dict[str, str]:
    """Return the canonical column name for each normalized header, after applying the `columns` setting."""
    canonical_names = {name.lower(): name for name in column_names}
    names_by_header = {normalize_header(name): name for name in column_names if name.lower() not in columns}
    for name, header in columns.items():
        if name not in canonical_names:
            suggestion = format_suggestion(name, canonical_names)
            raise InputError(f"columns: '{name}' is not one of {', '.join(column_names)}.{suggestion}")
        if header:
            names_by_header[normalize_header(header)] = canonical_names[name]
    return names_by_header


def _check_mapped_columns(
    path: Path, header: list[str], columns: Mapping[str, str | None], present_names: Collection[str | None]
) -> None:
    """Check that the table has every header that the `columns` setting names."""
    lower_case_names = {name.lower() for name in present_names if name}
    for name, user_header in columns.items():
        if user_header and name not in lower_case_names:
            raise InputError(
                f"{path} has no column '{user_header}' (set in columns). Its header is: {', '.join(header)}"
            )


def _check_shape(path: Path, header: list[str], rows: list[_Row], column_names: Collection[str]) -> None:
    """Check the row count, and that no canonical column is duplicated and no text row is longer than `header`."""
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} is above the limit of {MAX_ROWS:,} rows.")
    errors = [f"the column '{name}' appears twice" for name in column_names if header.count(name) > 1]
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        for row in rows:
            if len(row.cells) > len(header):
                errors.append(
                    f"row {row.row_number}: {len(row.cells)} cells under {len(header)} headers. "
                    "Put quotes around a cell that holds the separator"
                )
    raise_if_errors(path, errors)
    if not rows:
        raise InputError(f"{path} has no rows below its header.")


def _build_table(header: list[str], rows: list[_Row]) -> pd.DataFrame:
    """Pad or truncate `rows` to the length of `header`, and drop unnamed and duplicated columns."""
    column_count = len(header)
    cells = [row.cells[:column_count] + [""] * (column_count - len(row.cells)) for row in rows]
    table = pd.DataFrame(cells, columns=header, index=[row.row_number for row in rows], dtype=object)
    return table.loc[:, ~table.columns.duplicated() & (table.columns != "")]


def _check_spreadsheet_errors(path: Path, table: pd.DataFrame) -> None:
    """Raise `InputError` for the cells of `table` that hold an error value, such as #N/A."""
    is_error = table.apply(lambda column: column.str.fullmatch(_SPREADSHEET_ERROR_PATTERN))
    error_cells = table.where(is_error).stack().dropna()
    errors = [
        f"row {row_number}: {column} '{cell}' is a spreadsheet error, or a formula without a saved value. "
        "Recalculate it, or type the value"
        for (row_number, column), cell in error_cells.items()
    ]
    raise_if_errors(path, errors)


def _find_header(rows: list[_Row], headers: Collection[str]) -> tuple[int, int]:
    """Return the index of the first row that holds the most normalized `headers`, and their count."""
    match_counts = []
    for row in rows[:MAX_TITLE_ROWS]:
        normalized_cells = {normalize_header(cell) for cell in row.cells}
        match_counts.append(len(normalized_cells.intersection(headers)))
    if not match_counts:
        return 0, 0
    max_match_count = max(match_counts)
    return match_counts.index(max_match_count), max_match_count


def _iterate_nonempty_rows(records: Iterable[list[str]], first_row_number: int = 1) -> Iterator[_Row]:
    """Strip the cells of `records`, and drop trailing empty cells and empty rows."""
    for row_number, record in enumerate(records, first_row_number):
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield _Row(row_number, cells)


def _read_text_rows(path: Path, encoding: str, headers: Collection[str]) -> list[_Row]:
    text = read_text(path, encoding)
    if text.count("\n") > 2 * (MAX_ROWS + MAX_TITLE_ROWS):
        raise InputError(f"{path} is above the limit of {MAX_ROWS:,} rows.")
    sample_lines = text[:SEPARATOR_SAMPLE_CHARACTERS].split("\n")
    try:
        scores = {separator: _score_separator(sample_lines, separator, headers) for separator in SEPARATORS}
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error
    separator = max(scores, key=scores.__getitem__)
    _, column_count = scores[separator]
    return list(_iterate_nonempty_rows(_parse_records(path, text, separator, column_count)))


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """Read the user's file `path` without its byte order mark. Raise `InputError` unless it is text in `encoding`."""
    if cause := describe_binary_file(path):
        raise InputError(f"{path} {cause}")
    error = InputError(
        f"{path} is not {encoding.upper()} text. Save it as UTF-8, or set the encoding key, "
        "for example --encoding cp1252 or --encoding utf-16."
    )
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise error from None
    if "\0" in text:
        raise error
    return text.removeprefix("\ufeff")


def _score_separator(lines: list[str], separator: str, headers: Collection[str]) -> tuple[int, int]:
    """Return the counts of recognized headers and of columns in the header row, if `separator` splits `lines`."""
    # Each line is parsed separately, so that an unclosed quote cannot hide the header.
    records = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines)
    rows = list(islice(_iterate_nonempty_rows(records), MAX_TITLE_ROWS))
    if not rows:
        return 0, 0
    header_index, match_count = _find_header(rows, headers)
    return match_count, len(rows[header_index].cells)


def _parse_records(path: Path, text: str, separator: str, column_count: int) -> list[list[str]]:
    """Parse `text` as RFC 4180 CSV. Invalid or ambiguous quoting raises an `InputError` that names the row."""
    lines = text.split("\n")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    records: list[list[str]] = []
    start_index = 0
    try:
        for record in reader:
            record_lines = lines[start_index : reader.line_num]
            if len(record_lines) > 1 and _can_be_separate_rows(record_lines, separator, column_count):
                raise InputError(
                    f"{path}: row {len(records) + 1}: a quoted cell spans lines {start_index + 1} to "
                    f"{reader.line_num}, which could also be separate rows with stray quotes. If it is one cell, "
                    "remove its line breaks; otherwise remove the quotes. Or save the table as xlsx."
                )
            records.append(record)
            start_index = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}: row {len(records) + 1}: a cell starts with a quote that does not close at the end of the cell "
            f"({error}). {_QUOTING_ADVICE}"
        ) from error
    return records


def _can_be_separate_rows(lines: list[str], separator: str, column_count: int) -> bool:
    """Check whether the first of `lines` and a later one each have enough cells for a row; the last may be omitted.

    Two stray quotes are valid CSV, and would silently merge the rows between them into one cell.
    """
    min_cell_count = max(column_count - 1, 2)
    is_complete = [line.count(separator) + 1 >= min_cell_count for line in lines]
    return is_complete[0] and any(is_complete[1:])


def _read_workbook_rows(path: Path, sheet: str | None, headers: Collection[str]) -> list[_Row]:
    from speechbrain_ser.storage.xlsx import read_sheets

    records_by_sheet = read_sheets(path, MAX_TABLE_BYTES)
    rows_by_sheet = {name: list(_iterate_nonempty_rows(records)) for name, records in records_by_sheet.items()}
    if sheet is not None:
        candidate_names = [name for name in rows_by_sheet if normalize_header(name) == normalize_header(sheet)]
    else:
        match_counts = {name: _find_header(rows, headers)[1] for name, rows in rows_by_sheet.items()}
        min_match_count = min(max(match_counts.values()), SUFFICIENT_HEADER_MATCH_COUNT)
        candidate_names = [name for name, count in match_counts.items() if count >= min_match_count]
    if len(candidate_names) != 1:
        raise InputError(f"{path}: set the sheet key to one of {', '.join(rows_by_sheet)}.")
    return rows_by_sheet[candidate_names[0]]


def write_csv(table: pd.DataFrame, path: Path, float_format: str | Callable[[float], str] = "%.10g") -> None:
    """Write `table` to `path` as UTF-8 CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    escaped_table = table.apply(_escape_column).rename(columns=_escape_formula)
    write_text(path, escaped_table.to_csv(index=False, lineterminator="\n", float_format=float_format))


def read_output_csv(path: Path) -> pd.DataFrame:
    """Read the file that `write_csv` wrote to `path`, with every cell as text."""
    return _unescape_formulas(pd.read_csv(path, dtype=object, keep_default_na=False))


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and re.match(_FORMULA_START_PATTERN, cell):
        return f"'{cell}"
    return cell


def _escape_column(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.map(_escape_formula)


def _unescape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    return table.apply(lambda column: column.str.replace(f"^'(?={_FORMULA_START_PATTERN})", "", regex=True))
