"""The `select` command."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import soundfile

from speechbrain_ser.cli.select import FORMATS
from speechbrain_ser.storage.outputs import OutputDirectory
from tests.support.common import run_cli
from tests.support.fake_analysis import (
    NEUTRAL_PROBABILITIES,
    SAMPLE_RATE,
    TWO_CALLS,
    get_segment_id,
    write_analysis,
    write_recording,
)

EXPORT_DIRECTORY = Path("round/for_coders")
WORKBOOK_PATH = EXPORT_DIRECTORY / "labels.xlsx"


def read_selected_ids(directory):
    return set(pd.read_csv(f"{directory}/selection.csv").query("sample != 'redrawn'")["ID"])


@pytest.fixture
def workbook():
    run_cli("select", write_analysis(), count=6, output_folder="round", context=2, labels="Calme, colère")
    return openpyxl.load_workbook(WORKBOOK_PATH)


def get_cells(workbook, call_name, index):
    """Return the cells of one segment in `workbook`, by column name."""
    header, *rows = workbook.active.iter_rows()
    column_names = [cell.value for cell in header]
    cells_by_id = {row[column_names.index("ID")].value: row for row in rows}
    return dict(zip(column_names, cells_by_id[get_segment_id(call_name, index)], strict=True))


@pytest.fixture
def analysis_with_non_speech():
    def get_probabilities(call_name, index):
        return None if (call_name, index) == ("mono", 0) else NEUTRAL_PROBABILITIES

    return write_analysis(get_probabilities=get_probabilities)


def test_exports_hide_predictions_and_sample():
    def export_files(get_probabilities, random_fraction):
        shutil.rmtree("round", ignore_errors=True)
        arguments = [write_analysis(get_probabilities=get_probabilities), "--format", "textgrid", "xlsx"]
        run_cli("select", *arguments, count=6, output_folder="round", random_share=random_fraction)
        textgrids = {path.name: path.read_bytes() for path in EXPORT_DIRECTORY.glob("*.TextGrid")}
        _, *rows = openpyxl.load_workbook(WORKBOOK_PATH).active.values
        return textgrids, {row[1:] for row in rows}

    textgrids, rows = export_files(lambda *_: NEUTRAL_PROBABILITIES, 0)
    assert export_files(lambda _, index: (0.9 - index / 10, 0.05, 0.05 + index / 10), 1) == (textgrids, rows)
    assert len(textgrids) == 2
    assert len(rows) == 6


def test_workbook_links_segment_and_context(workbook):
    cells = get_cells(workbook, "stereo é", 0)
    samples, _ = soundfile.read("calls/stereo é.wav")
    segment_samples, _ = soundfile.read(EXPORT_DIRECTORY / cells["segment"].hyperlink.target)
    context_samples, _ = soundfile.read(EXPORT_DIRECTORY / cells["context"].hyperlink.target)
    assert segment_samples == pytest.approx(samples[SAMPLE_RATE // 2 : 3 * SAMPLE_RATE, 1], abs=1e-4)
    assert context_samples == pytest.approx(samples[: 5 * SAMPLE_RATE].mean(axis=1), abs=1e-4)
    assert cells["context"].value == "play (0.5 to 3.0 s)"


def test_workbook_shows_roles_and_label_choices(workbook):
    assert get_cells(workbook, "stereo é", 0)["label"].value is None
    assert get_cells(workbook, "stereo é", 0)["role"].value == "agent"
    assert get_cells(workbook, "mono", 1)["role"].value == "caller (guess)"
    assert list(workbook["Choices"].values) == [("calme",), ("colère",)]


def test_workbook_stores_formula_as_text(workbook):
    assert get_cells(workbook, "mono", 1)["text"].value == '=1+1 "très" vite'
    assert b"<f>" not in zipfile.ZipFile(WORKBOOK_PATH).read("xl/worksheets/sheet1.xml")


def test_all_formats_export_without_torch():
    arguments = ["select", str(write_analysis()), "--count=6", "--output_folder=round", "--format", *FORMATS]
    script = f"import sys; from speechbrain_ser.cli import main; sys.exit(main({arguments}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

    copied_samples, _ = soundfile.read(EXPORT_DIRECTORY / "stereo é.wav")
    original_samples, _ = soundfile.read("calls/stereo é.wav")
    assert copied_samples.shape == original_samples.shape
    assert abs(copied_samples - original_samples).max() <= 1e-4
    assert 'RELATIVE_MEDIA_URL="./stereo é.wav"' in (EXPORT_DIRECTORY / "stereo é.eaf").read_text()
    tasks = [task["data"] for task in json.loads((EXPORT_DIRECTORY / "tasks.json").read_text())]
    assert len(tasks) == 6
    for task in tasks:
        assert soundfile.info(task["segment"].split("=")[1]).duration == task["stop"] - task["start"]
    assert (EXPORT_DIRECTORY / "config.xml").read_text().count("<Choice ") == 3


def test_sibling_selections_are_excluded(analysis_with_non_speech, run_cli_expecting_error, capsys):
    run_cli("select", analysis_with_non_speech, count=2, output_folder="round1")
    run_cli("select", analysis_with_non_speech, count=9, output_folder="round2")
    assert "Only 3 segments are left" in capsys.readouterr().err
    selected_ids = read_selected_ids("round1") | read_selected_ids("round2")
    assert len(selected_ids) == 5
    assert get_segment_id("mono", 0) not in selected_ids
    assert "no speech left" in run_cli_expecting_error("select", "analysis", count=1, output_folder="round3")


def test_later_random_sample_reuses_earlier_labels(capsys):
    def annotate(directory):
        annotations = openpyxl.load_workbook(f"{directory}/for_coders/labels.xlsx")
        for row_number in range(2, annotations.active.max_row + 1):
            annotations.active[f"D{row_number}"] = "fear"
        annotations.save(f"annotator/{directory}.xlsx")
        return annotations.active.max_row - 1

    Path("annotator").mkdir()
    run_cli("select", write_analysis(), count=4, random_share=0, output_folder="round1")
    run_cli("select", "analysis", count=2, random_share=1, output_folder="round2")
    second_round = pd.read_csv("round2/selection.csv")
    redrawn_ids = set(second_round["ID"]) - read_selected_ids("round2")
    assert redrawn_ids
    assert redrawn_ids <= read_selected_ids("round1")
    assert (annotate("round1"), annotate("round2")) == (4, 2)

    run_cli("labels", "annotator", output="all.csv")
    table = pd.read_csv("all.csv")
    assert set(table["ID"][table["sample"] == "random"]) == set(second_round["ID"])
    assert set(table["ID"][table["sample"] == "chosen"]) == read_selected_ids("round1") - redrawn_ids
    assert "earlier round" not in capsys.readouterr().err
    run_cli("labels", "annotator/round2.xlsx", output="second.csv")
    assert f"{len(redrawn_ids)} segments of the random sample were labelled" in capsys.readouterr().err


def test_labelled_table_is_excluded(analysis_with_non_speech):
    Path("labelled.csv").write_text(
        "wav;channel;start;stop;label\n"
        "calls/mono.wav;0;4,2;6,5;fear\n"
        "calls/mono.wav;0;8;11,5;\n"
        "calls/stereo é.wav;0;0,5;3;fear\n"
        "calls/stereo é.wav;1;8;12;fear\n"
    )
    run_cli("select", analysis_with_non_speech, labelled="labelled.csv", count=9, output_folder="round")
    expected_ids = {get_segment_id("mono", 2), get_segment_id("stereo é", 0), get_segment_id("stereo é", 1)}
    assert read_selected_ids("round") == expected_ids


def test_labels_in_call_tables_are_excluded():
    with OutputDirectory("analyze", write_analysis()).open_output("mono.csv") as path:
        path.write_text("original content")
    Path("analysis/mono.csv").write_text("wav,start,stop,label\n../calls/mono.wav,1,3,fear\n../calls/mono.wav,4,7,\n")
    run_cli("select", "analysis", count=9, output_folder="round")
    assert len(read_selected_ids("round")) == 5
    assert get_segment_id("mono", 0) not in read_selected_ids("round")


def test_different_selection_is_not_replaced(run_cli_expecting_error):
    run_cli("select", write_analysis(), count=3, output_folder="round")
    run_cli("select", "analysis", count=3, output_folder="round", format="textgrid")
    assert "another selection" in run_cli_expecting_error("select", "analysis", count=4, output_folder="round")


def test_edited_export_is_not_replaced(run_cli_expecting_error):
    run_cli("select", write_analysis(), count=3, output_folder="round", format="textgrid")
    path = next(EXPORT_DIRECTORY.glob("*.TextGrid"))
    path.write_text(path.read_text().replace('"?"', '"fear"'))
    assert "was changed" in run_cli_expecting_error("select", "analysis", count=3, output_folder="round")
    assert "fear" in path.read_text()


def test_format_1_uses_page_audio():
    path = write_analysis({"mono": TWO_CALLS["mono"]}) / "mono.json"
    content = json.loads(path.read_text())
    rows = pd.DataFrame(content["segments"]).filter(regex="^(channel|start|stop|predicted|p_.*|text)$")
    path.write_text(json.dumps(content | {"format_version": 1, "segments": rows.to_dict("records")}))
    audio_copy = write_recording("analysis/page_audio/mono.flac")
    run_cli("select", "analysis", count=3, output_folder="round")
    selection = pd.read_csv("round/selection.csv")
    assert selection[["wav", "speaker"]].to_numpy().tolist() == [[str(audio_copy), "mono_1"]] * 3


def test_missing_analysis_is_rejected(run_cli_expecting_error):
    assert "no analysed speech" in run_cli_expecting_error("select", "missing", count=1, output_folder="round")
    assert not Path("round").exists()


@pytest.mark.parametrize(
    ("option", "value"), [("count", 0), ("per_call", 0), ("random_share", 20), ("context", "nan"), ("seed", -1)]
)
def test_invalid_option_is_rejected(run_cli_expecting_error, option, value):
    options = {"count": 1, option: value}
    assert f"--{option} must" in run_cli_expecting_error("select", write_analysis(), output_folder="round", **options)
    assert not Path("round").exists()


def test_mixed_label_sets_are_rejected(run_cli_expecting_error):
    path = write_analysis() / "mono.json"
    path.write_text(path.read_text().replace("fear", "sadness"))
    assert "different labels" in run_cli_expecting_error("select", "analysis", count=6, output_folder="round")
    assert not Path("round").exists()


def test_missing_recording_is_rejected(run_cli_expecting_error):
    write_analysis()
    Path("calls/mono.wav").unlink()
    assert "mono.wav does not exist" in run_cli_expecting_error("select", "analysis", count=6, output_folder="round")
    assert not Path("round").exists()
