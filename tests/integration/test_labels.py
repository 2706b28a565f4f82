"""The `labels` command."""

import json
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pympi
import pytest

from speechbrain_ser.cli.select import FORMATS
from tests.support.common import REPOSITORY_ROOT, run_cli
from tests.support.fake_analysis import get_segment_id, write_analysis, write_recording

ANNOTATION_DIRECTORY = REPOSITORY_ROOT / "tests" / "data" / "annotations"
LABEL_COLUMN_INDEX = 3
ID_COLUMN_INDEX = 10


@pytest.fixture
def export_directory():
    run_cli("select", write_analysis(), "--format", *FORMATS, count=6, random_share=0.5, output_folder="round1")
    return Path("round1/for_coders")


@pytest.fixture
def run_failing_import(run_cli_expecting_error):
    """Run `labels`, require an error, and return its message."""
    return lambda *arguments, **options: run_cli_expecting_error("labels", *arguments, output="out.csv", **options)


def read_output():
    return pd.read_csv("out.csv", dtype=str, keep_default_na=False, index_col="ID")


def run_import(*arguments, **options):
    run_cli("labels", *arguments, output="out.csv", **options)
    return read_output()


def join_cells(table, *columns):
    """Return the `columns` of each row of `table`, joined with spaces."""
    return [" ".join(row) for row in table[list(columns)].to_numpy()]


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, newline="")


def fill_workbook(path, labels):
    """Save the exported workbook to `path` with `labels`, which are keyed by call name and segment index."""
    labels_by_id = {get_segment_id(*key): label for key, label in labels.items()}
    workbook = openpyxl.load_workbook("round1/for_coders/labels.xlsx")
    for row in workbook.active.iter_rows(min_row=2):
        row[LABEL_COLUMN_INDEX].value = labels_by_id.get(row[ID_COLUMN_INDEX].value)
    Path(path).parent.mkdir(exist_ok=True)
    workbook.save(path)


@pytest.fixture
def two_workbooks(export_directory):
    common_labels = {("mono", 0): "neutral", ("mono", 2): "fear", ("stereo é", 0): "neutral"}
    fill_workbook("a/labels.xlsx", common_labels | {("mono", 1): " Anger ", ("stereo é", 1): "fear"})
    fill_workbook("b/labels.xlsx", common_labels | {("mono", 1): "FEAR"})
    return "a/labels.xlsx", "b/labels.xlsx"


def test_workbooks_merge_into_training_table(two_workbooks):
    table = run_import(*two_workbooks)
    assert join_cells(table, "label_a", "label_b", "label") == [
        "neutral neutral neutral",
        "anger fear ",
        "fear fear fear",
        "neutral neutral neutral",
        "fear  fear",
    ]
    columns = ["wav", "channel", "start", "stop", "speaker", "call", "role", "text", "sample"]
    selection = pd.read_csv("round1/selection.csv", dtype=str).set_index("ID")
    assert list(table)[:9] == columns
    assert table[columns].equals(selection.loc[table.index, columns])


def test_agreement_is_reported(two_workbooks, capsys):
    run_import(*two_workbooks)
    output = capsys.readouterr()
    assert "kappa of a and b: 0.60, on 4 segments" in output.out  # (3/4 - 6/16) / (1 - 6/16)
    assert "| mono | 0       | 4.0   | 7.0  | anger   | fear    |" in output.out
    assert "b left without a label: 2" in output.err


def test_random_only_keeps_random_sample(two_workbooks):
    table = run_import(*two_workbooks)
    random_table = run_import(*two_workbooks, "--random_only")
    assert not random_table.empty
    assert random_table.equals(table[table["sample"] == "random"])


@pytest.mark.usefixtures("export_directory")
def test_libreoffice_workbook():
    table = run_import(ANNOTATION_DIRECTORY / "libreoffice.xlsx")
    assert list(table.index) == [get_segment_id("mono", index) for index in range(3)]
    assert list(table["label"]) == ["neutral", "anger", "fear"]


@pytest.mark.usefixtures("export_directory")
def test_long_short_and_utf16_textgrids(capsys):
    table = run_import(*(ANNOTATION_DIRECTORY / "praat" / variant for variant in ("long", "short", "utf16")))
    assert join_cells(table, "channel", "start", "stop", "speaker", "label") == [
        "0 1 3 agent 1 neutral",
        "0 4 7 mono caller colère",
        "0 8 11.5 mono caller fear",
        "1 0.5 3 agent 1 neutral",
        "0 2.5 6 stereo é caller fear",
    ]
    assert table["wav"].iloc[0] == str(Path("calls/mono.wav").resolve())
    assert "" not in set(table["sample"])
    assert "alpha of 3 annotators: 1.00, on 5 segments" in capsys.readouterr().out


def test_point_is_rejected_and_intervals_kept(run_failing_import):
    message = run_failing_import(ANNOTATION_DIRECTORY / "praat/own", analysis=write_analysis())
    assert "cannot import 'fear' (tier 'bell' at 9 s): it is a point" in message
    rows = join_cells(read_output(), "start", "stop", "speaker", "label")
    assert rows == ["0.9 3 agent 1 neutral", "4.1 6.8 mono caller anger"]


def test_tiers_option_selects_tier():
    table = run_import(ANNOTATION_DIRECTORY / "praat/own", analysis=write_analysis(), tiers="Caller")
    assert list(table["label"]) == ["anger"]


@pytest.mark.parametrize("variant", ["latin", "binary"])
def test_unreadable_textgrid_is_rejected(run_failing_import, variant):
    assert "Save as text file" in run_failing_import(ANNOTATION_DIRECTORY / f"praat/{variant}.TextGrid")


def test_truncated_textgrid_is_rejected(run_failing_import):
    content = (ANNOTATION_DIRECTORY / "praat/short/mono.TextGrid").read_text()
    for truncated_content in (content.split('"fear"')[0], content.rstrip()):
        write_file("mono.TextGrid", truncated_content)
        assert "is truncated" in run_failing_import("mono.TextGrid")


@pytest.mark.usefixtures("export_directory")
@pytest.mark.parametrize("file_name", ["team.json", "team_min.json", "team.csv"])
def test_label_studio_annotators_are_separate(file_name):
    path = shutil.copy(ANNOTATION_DIRECTORY / "label_studio" / file_name, f"team{Path(file_name).suffix}")
    assert join_cells(run_import(path), "channel", "start", "label_team_1", "label_team_2", "label") == [
        "0 1 neutral neutral neutral",
        "0 4 anger fear ",
        "0 8 fear fear fear",
        "1 0.5 neutral  neutral",
        "1 9 neutral neutral neutral",
    ]


@pytest.mark.parametrize("file_name", ["regions.json", "regions_min.json"])
def test_label_studio_regions(file_name):
    write_recording("calls/mono.wav")
    table = run_import(ANNOTATION_DIRECTORY / "label_studio" / file_name, audio_folder="calls", tiers="label")
    assert join_cells(table, "start", "stop", "label") == ["1.1 2.9 neutral", "4.2 7.1 anger"]
    assert "speaker" not in table


def test_label_studio_region_csv_is_rejected(run_failing_import):
    assert "Export it as JSON" in run_failing_import(ANNOTATION_DIRECTORY / "label_studio/regions.csv")


def test_unrelated_json_is_rejected(run_failing_import):
    write_file("other.json", '{"not": "tasks"}')
    assert "not a Label Studio export" in run_failing_import("other.json")


def test_export_directory_with_one_edited_file(export_directory, capsys):
    shutil.copytree(export_directory, "annotator")
    content = Path("annotator/stereo é.eaf").read_text()
    Path("annotator/renamed.eaf").write_text(content.replace(">?</ANN", ">?fear</ANN"))
    table = run_import("annotator")
    rows = join_cells(table, "channel", "start", "text", "label")
    assert rows == ["1 0.5 allô fear", "0 2.5 venez fear", "1 9 oui fear"]
    assert set(table["wav"]) == {str(Path("calls/stereo é.wav").resolve())}
    assert "WARNING" not in capsys.readouterr().err


def test_elan_dependent_tier_with_media_offset():
    write_recording("audio/day 1/Call 7.flac", channel_count=2)
    document = pympi.Eaf()
    document.add_linked_file("file:///C:/Users/x/Call%207.wav", time_origin=1000)
    document.add_linguistic_type("on", "Symbolic_Association", False)
    document.add_tier("caller transcript")
    document.add_tier("caller émotion", "on", "caller transcript")
    document.add_annotation("caller transcript", 500, 2500, "vite")
    document.add_ref_annotation("caller émotion", "caller transcript", 1000, "Peur")
    document.to_file("annotator.eaf")
    table = run_import("annotator.eaf", audio_folder="audio", role_channels="{caller: right}")
    assert join_cells(table, "channel", "start", "stop", "role", "text", "label") == ["1 1.5 3.5 caller vite peur"]


def test_audacity_boundaries_are_matched():
    write_recording("calls/one.wav")
    write_file("a/one.txt", "\ufeff1,000000\t3,000000\tNeutral\r\n\\\t100\t3000\r\n4.0\t10.0\tanger\r\n")
    write_file("b/one.txt", "1.2\t3.4\tneutral\n4.1\t7\tangry\n7\t9.9\tfear\n10.5\t11.5\tunclear\n")
    table = run_import("a", "b", audio_folder="calls", label_map="{angry: anger, unclear: null}")
    assert join_cells(table, "start", "stop", "label_a", "label_b", "label") == [
        "1.1 3.2 neutral neutral neutral",
        "4.1 7 anger anger anger",
        "7 9.9 anger fear ",
    ]


def test_every_invalid_label_is_reported(run_failing_import):
    for name, channel_count in {"one": 1, "stereo": 2, "x/twice": 1, "y/twice": 1}.items():
        write_recording(f"calls/{name}.wav", channel_count)
    write_file(
        "a/one.txt", "1\t2\tgood\n11\t14\tlate\n3\t5\tthis\n3.1\t5\tthat\n6 7 spaces\n9\t8\tbackwards\n1\t2\tgood\n"
    )
    for name in ("stereo", "twice", "absent"):
        write_file(f"a/{name}.txt", f"1\t2\t{name}\n")
    lines = run_failing_import("a", audio_folder="calls").splitlines()
    expected_errors = {
        "'late' (line 2)": "lasts 12.00 s",
        "'this' (line 3), 'that' (line 4)": "two labels",
        "'6 7 spaces' (line 5)": "tab-separated",
        "'backwards'": "ends before it starts",
        "'stereo'": "2 active channels",
        "'twice'": "x/twice.wav or",
        "'absent'": "--audio_folder",
    }
    for label, error in expected_errors.items():
        assert sum(label in line and error in line for line in lines) == 1
    assert list(read_output()["label"]) == ["good"]


def test_channel_option_sets_default():
    write_recording("calls/stereo.wav", channel_count=2)
    write_file("stereo.txt", "1\t2\tfear\n")
    assert list(run_import("stereo.txt", audio_folder="calls", channel="mix")["channel"]) == ["mix"]


@pytest.mark.usefixtures("export_directory")
def test_text_file_with_header_is_table(run_failing_import):
    write_file("mono.txt", "start\tstop\tlabel\tcall\tselection\n1\t3\tfear\tmono\n\t\tanger\tmono\tround1\n")
    assert "'anger' (row 3): its start and stop were deleted" in run_failing_import("mono.txt")
    assert join_cells(read_output(), "start", "label") == ["1 fear"]


def test_invalid_first_line_is_not_header(run_failing_import):
    write_recording("calls/mono.wav")
    write_file("mono.txt", "n/a\t3\tfear\n4\t7\tanger\n")
    assert "(line 1): expected start, stop" in run_failing_import("mono.txt", audio_folder="calls")
    assert join_cells(read_output(), "start", "label") == ["4 anger"]


def test_channel_is_inferred_from_analysis(run_failing_import):
    write_file("stereo é.txt", "9\t11\tneutral\n2.4\t3.1\tboth\n")
    assert "'both' (line 2)" in run_failing_import("stereo é.txt", analysis=write_analysis())
    assert join_cells(read_output(), "channel", "speaker") == ["1 agent 1"]


def rename_first_speaker(name):
    path = Path("analysis/mono.json")
    content = json.loads(path.read_text())
    content["segments"][0]["speaker"] = name
    path.write_text(json.dumps(content))


@pytest.mark.usefixtures("export_directory")
def test_speakers_come_from_current_analysis():
    fill_workbook("annotator.xlsx", {("mono", 0): "neutral"})
    rename_first_speaker("agent 7")
    assert list(run_import("annotator.xlsx")["speaker"]) == ["agent 7"]


@pytest.mark.usefixtures("export_directory")
def test_moved_directories_need_options(run_failing_import):
    fill_workbook("annotator.xlsx", {("mono", 0): "neutral"})
    rename_first_speaker("agent 7")
    expected_table = run_import("annotator.xlsx").assign(wav=str(Path("archive/mono.wav").resolve()))
    Path("round1").rename("moved")
    Path("calls").rename("archive")
    assert "--selection" in run_failing_import("annotator.xlsx")
    assert "--audio_folder" in run_failing_import("annotator.xlsx", selection="moved")
    assert run_import("annotator.xlsx", selection="moved", audio_folder="archive").equals(expected_table)


def test_unlabelled_workbook_is_rejected(export_directory, run_failing_import):
    assert "contains no labels" in run_failing_import(export_directory / "labels.xlsx")


@pytest.fixture
def table_with_typo():
    write_recording("calls/mono.wav")
    write_file("labels.csv", "wav,start,stop,emotion\ncalls/mono.wav,1,2,neutral\ncalls/mono.wav,3,4,nuetral\n")
    return "labels.csv"


def test_output_cannot_replace_input(table_with_typo, run_cli_expecting_error):
    assert "overwrite an input" in run_cli_expecting_error("labels", table_with_typo, output=table_with_typo)


def test_duplicate_annotator_is_rejected(table_with_typo, run_failing_import):
    assert "same name" in run_failing_import(table_with_typo, table_with_typo)


def test_typo_is_reported(table_with_typo, capsys):
    assert len(run_import(table_with_typo)) == 2
    assert "'nuetral' may be a typo for 'neutral'" in capsys.readouterr().err
