"""Reading the cells of an xlsx workbook as text.

calamine reads the values and the merged ranges. It cannot distinguish a formula without a cached value from an empty
cell, and it allocates the bounding rectangle of a sheet, so openpyxl first streams the cells to check for both.
"""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.file_types import describe_binary_file

UNSAVED_FORMULA = "#UNSAVED!"
MAX_CELLS = 100_000_000  # in the bounding rectangle of a sheet
# openpyxl reports an invalid attribute as a TypeError or a ValueError, and a missing part as a KeyError or an OSError.
_WORKBOOK_ERRORS = (zipfile.BadZipFile, ParseError, CalamineError, KeyError, OSError, TypeError, ValueError)

type CellIndex = tuple[int, int]  # row and column, from 0


def _check_uncompressed_size(path: Path, max_bytes: int) -> None:
    with zipfile.ZipFile(path) as archive:
        uncompressed_size = sum(member.file_size for member in archive.infolist())
    if uncompressed_size > max_bytes:
        raise InputError(f"{path} decompresses to more than the limit of {max_bytes >> 20} MB for a table.")


def _iterate_cells(sheet: Any) -> Iterator[ReadOnlyCell]:
    sheet.reset_dimensions()  # the declared dimensions may be wrong
    for row in sheet.iter_rows():
        for cell in row:
            if isinstance(cell, ReadOnlyCell):
                yield cell


def _scan_sheets(path: Path) -> dict[str, set[CellIndex]]:
    """Check each sheet against `MAX_CELLS`, and return the indices of its formulas, by sheet name."""
    formulas_by_sheet = {}
    with closing(openpyxl.load_workbook(path, read_only=True, keep_links=False)) as workbook:
        for sheet in workbook.worksheets:
            formula_indices = set()
            row_count = 0
            column_count = 0
            for cell in _iterate_cells(sheet):
                if cell.value is not None:
                    row_count = max(row_count, cell.row)
                    column_count = max(column_count, cell.column)
                if cell.data_type == "f":
                    formula_indices.add((cell.row - 1, cell.column - 1))
            if row_count * column_count > MAX_CELLS:
                raise InputError(
                    f"{path}: sheet {sheet.title} spans {row_count:,} rows and {column_count:,} columns, "
                    f"above the limit of {MAX_CELLS:,} cells."
                )
            formulas_by_sheet[sheet.title] = formula_indices
    return formulas_by_sheet


def _find_unsaved_formulas(path: Path, sheet_name: str, formula_indices: set[CellIndex]) -> list[CellIndex]:
    """Return those of `formula_indices` that have no cached value. A cached empty string has the type "str"."""
    if not formula_indices:
        return []
    unsaved_indices = []
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook:
        for cell in _iterate_cells(workbook[sheet_name]):
            index = (cell.row - 1, cell.column - 1)
            if index in formula_indices and cell.value is None and cell.data_type != "str":
                unsaved_indices.append(index)
    return unsaved_indices


def _format_value(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, CellError):
        return value.value
    return str(value)


def _read_rows(sheet: CalamineSheet) -> list[list[str]]:
    """Return the cells of `sheet` as text, with the value of a merged range in each row of its first column."""
    rows = []
    for values in sheet.to_python(skip_empty_area=False, preserve_errors=True):
        rows.append([_format_value(value) for value in values])
    for (top_index, column_index), (bottom_index, _) in sheet.merged_cell_ranges or ():
        if top_index >= len(rows) or column_index >= len(rows[top_index]):
            continue
        text = rows[top_index][column_index]
        if text:
            for row in rows[top_index + 1 : bottom_index + 1]:
                row[column_index] = text
    return rows


def _set_cell(rows: list[list[str]], index: CellIndex, text: str) -> None:
    """Store `text` at `index`, extending `rows` as needed."""
    row_index, column_index = index
    while len(rows) <= row_index:
        rows.append([])
    row = rows[row_index]
    row.extend([""] * (column_index + 1 - len(row)))
    row[column_index] = text


def _read_workbook(path: Path) -> dict[str, list[list[str]]]:
    formulas_by_sheet = _scan_sheets(path)
    if not formulas_by_sheet:
        raise InputError(f"{path} has no readable worksheet. If it is Strict Open XML, save it as an Excel workbook.")
    rows_by_sheet = {}
    with CalamineWorkbook.from_path(path) as workbook:
        for sheet_name, formula_indices in formulas_by_sheet.items():
            rows = _read_rows(workbook.get_sheet_by_name(sheet_name, load_merged_cells=True))
            for index in _find_unsaved_formulas(path, sheet_name, formula_indices):
                _set_cell(rows, index, UNSAVED_FORMULA)
            rows_by_sheet[sheet_name] = rows
    return rows_by_sheet


def read_sheets(path: Path, max_bytes: int) -> dict[str, list[list[str]]]:
    """Read every worksheet of a workbook as text.

    Arguments
    ---------
    path : Path
        The xlsx or xlsm file.
    max_bytes : int
        The limit on its uncompressed size.

    Returns
    -------
    dict[str, list[list[str]]]
        The rows of each sheet, by sheet name. Cells that are merged down a column all hold the value, and a formula
        without a cached value is `UNSAVED_FORMULA`.
    """
    try:
        _check_uncompressed_size(path, max_bytes)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about features that saving would drop
            return _read_workbook(path)
    except _WORKBOOK_ERRORS as error:
        cause = str(error)
        if not path.read_bytes().startswith(b"PK"):  # the signature of a zip archive
            cause = f"it {describe_binary_file(path) or 'is empty or is text. Rename a text table to end in .csv.'}"
        raise InputError(f"{path} cannot be read as an xlsx workbook: {cause}") from error
