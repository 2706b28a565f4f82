"""The reports of `train` and `evaluate`."""

import json
import re
from pathlib import Path

import pytest

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.metrics.classification import summarize_predictions
from speechbrain_ser.reporting.report import write_report
from tests.support.browser import DESKTOP_VIEWPORT, assert_accessible, open_file
from tests.support.common import SAMPLE_DIRECTORY, read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table

pytestmark = pytest.mark.browser

USER_SETTINGS = {
    "wav_augment": "!new:user_module.Babble {directory: /clinic/dupont, snr: 5, speaker: dupont}",
    "noise_directory": "clinic/dupont",
    "noise_fraction": 0.5,
    "ridge_penalties": [2.0],
}


@pytest.fixture(scope="module")
def report_path(speech_run, tmp_path_factory):
    """Write a report with USER_SETTINGS, whose only errors are three segments of fear."""
    directory = tmp_path_factory.mktemp("report")
    run = Run(speech_run)
    record = run.read_record()
    record["settings"] |= USER_SETTINGS
    (directory / "run.json").write_text(json.dumps(record))

    predictions = run.read_predictions()
    predictions["predicted"] = predictions["label"]
    fear_rows = predictions.index[predictions["label"] == "fear"]
    predictions.loc[fear_rows[:3], "predicted"] = ["neutral", "anger", "neutral"]
    results = read_metrics(speech_run)
    results |= summarize_predictions(predictions, results["labels"])
    write_report(directory / "report.html", results, predictions, [])
    return directory / "report.html"


def test_report_names_worst_class(page, report_path, speech_run):
    open_file(page, report_path)
    support = read_metrics(speech_run)["per_class"]["fear"]["support"]
    description = page.inner_text("#worst")
    assert f"fear: {support - 3} of {support} correct" in description
    assert "2 predicted as neutral and 1 predicted as anger" in description


def test_report_shows_relevant_settings(page, report_path):
    open_file(page, report_path)
    settings = dict(text.split(" ", 1) for text in page.locator(".settings div").all_inner_texts())
    expected_settings = {
        "speech_encoder": "whisper",
        "head": "RidgeHead",
        "ridge_penalties": "2.0",
        "wav_augment": "Babble (snr 5)",
        "noise_fraction": "0.5",
    }
    assert settings.items() >= expected_settings.items()
    assert "lr" not in settings


def test_report_omits_paths_and_free_text(page, report_path):
    open_file(page, report_path)
    assert not re.search("dupont|clinic|pytest-", page.inner_text("body"))


def test_settings_are_visible_without_scrolling(page, report_path):
    open_file(page, report_path)
    bounding_box = page.locator(".settings").bounding_box()
    assert bounding_box["y"] + bounding_box["height"] < DESKTOP_VIEWPORT["height"]


def test_training_report_is_accessible(page, fusion_run):
    open_file(page, fusion_run / "report.html")
    page.get_by_text("The confusion matrix as a table").click()
    assert "number_of_epochs 2" in page.inner_text(".settings")
    assert_accessible(page)


def test_evaluation_report_is_accessible(page, speech_run):
    calm_calls = [SAMPLE_DIRECTORY / f"synthetic_0{index}.flac" for index in (1, 2, 3)]
    run_cli("alerts", speech_run / "model", *calm_calls, per_hour=200, output_folder="alert_model")
    run_cli("evaluate", "alert_model", write_held_out_table(Path("held_out")), output_folder="evaluation")
    open_file(page, "evaluation/report.html")
    page.get_by_text("The confusion matrix as a table").click()
    assert "labels anger, fear, neutral" in page.inner_text(".settings")
    assert_accessible(page)
