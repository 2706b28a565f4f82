"""A workbook gives the same segments as the clean CSV file, or an error that names the cause."""

import datetime
import zipfile
from pathlib import Path

import openpyxl
import pytest

from speechbrain_ser import InputError
from tests.support.table_files import assert_reads_as_clean, read_segments

ROWS = [
    ["wav", "speaker", "label", "start", "stop", "text"],
    ["a/x.wav", "01", "fear", 1.5, 83.25, 'It costs $5, "really"'],
    ["a/y.wav", "NA", "None", 0, 2, "null"],
]


def save_workbook(workbook):
    path = Path.cwd() / "table.xlsx"
    workbook.save(path)
    return path


def write_workbook(merged_range=None, **values_by_coordinate):
    workbook = openpyxl.Workbook()
    for row in ROWS:
        workbook.active.append(row)
    for coordinate, value in values_by_coordinate.items():
        workbook.active[coordinate] = value
    if merged_range:
        workbook.active.merge_cells(merged_range)
    return save_workbook(workbook)


def replace_cell_xml(path, coordinate, cell_xml):
    """Replace the cell at `coordinate`, which holds the number 7, by `cell_xml`. openpyxl cannot cache a formula."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    placeholder = f'<c r="{coordinate}" t="n"><v>7</v></c>'
    assert placeholder in members["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(placeholder, cell_xml))


@pytest.fixture
def workbook_with_notes():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the labels"])
    sheet = workbook.create_sheet("Calls")
    for row in [["March"], [], *ROWS]:
        sheet.append(row)
    sheet["E4"] = datetime.time(0, 1, 23, 250000)
    sheet["E5"] = datetime.timedelta(seconds=2)
    return workbook


def test_selects_sheet_by_header(workbook_with_notes):
    assert_reads_as_clean(save_workbook(workbook_with_notes))


def test_similar_sheets_require_sheet_setting(workbook_with_notes):
    workbook_with_notes.copy_worksheet(workbook_with_notes["Calls"])
    path = save_workbook(workbook_with_notes)
    assert_reads_as_clean(path, sheet="calls")
    with pytest.raises(InputError, match=r"sheet key .* Calls Copy"):
        read_segments(path)


def test_merged_value_fills_each_row():
    assert read_segments(write_workbook("B2:B3"))["speaker"].tolist() == ["01", "01"]


def test_unsaved_formula_and_error_name_their_rows():
    with pytest.raises(InputError, match=r"(?s)row 2: stop .* without a saved value.*row 3: speaker '#N/A'"):
        read_segments(write_workbook(E2="=80+3", B3="#N/A"))


def test_ignores_errors_in_unused_column():
    assert len(read_segments(write_workbook(G1="notes", G2="=1/0", G3="#DIV/0!"))) == 2


@pytest.mark.parametrize(
    ("cell_xml", "expected_text"),
    [('<c r="F2"><f>40+2</f><v>42</v></c>', "42"), ('<c r="F2" t="str"><f>""</f><v></v></c>', "")],
    ids=["number", "empty string"],
)
def test_reads_cached_formula_value(cell_xml, expected_text):
    path = write_workbook(F2=7)
    replace_cell_xml(path, "F2", cell_xml)
    assert read_segments(path)["text"].iloc[0] == expected_text


def test_rejects_sheet_above_cell_limit():
    with pytest.raises(InputError, match="limit"):
        read_segments(write_workbook(XFD1048576="x"))


def test_rejects_file_that_is_not_xlsx(tmp_path):
    (tmp_path / "table.xlsx").write_text("wav,label\na.wav,x\n")
    with pytest.raises(InputError, match="xlsx workbook"):
        read_segments(tmp_path / "table.xlsx")
