"""`alerts`, and the use of its threshold by `analyze` and `evaluate`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser import EmotionClassifier
from tests.support.common import SAMPLE_DIRECTORY, read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table

CALLS = sorted(SAMPLE_DIRECTORY.glob("*.flac"))[:4]
ALERTS_PER_HOUR = 200


@pytest.fixture(scope="module")
def original_description(speech_run):
    """Return the content of model.json before `alerts` runs."""
    return (speech_run / "model/model.json").read_bytes()


@pytest.fixture(scope="module")
def alert_model(speech_run, original_description, tmp_path_factory):
    directory = tmp_path_factory.mktemp("alerts") / "model"
    run_cli("alerts", speech_run / "model", *CALLS, per_hour=ALERTS_PER_HOUR, output_folder=directory)
    return directory


def assert_alert_rate(model_directory, analysis_directory):
    """Assert that the analysis has the number of alerts that the model's threshold was fitted to."""
    hours = json.loads((model_directory / "model.json").read_text())["alerts"]["hours"]
    alert_count = pd.read_csv(f"{analysis_directory}/index.csv")["alerts"].sum()
    assert 0 <= int(ALERTS_PER_HOUR * hours) - alert_count <= 1


def test_model_without_threshold_raises_no_alert(speech_run, capsys):
    run_cli("analyze", speech_run / "model", CALLS[0], output_folder="out")
    assert pd.read_csv("out/synthetic_01.csv")["alert"].isna().all()
    assert EmotionClassifier(speech_run / "model").alert_threshold is None
    assert "no alert threshold" in capsys.readouterr().err
    assert "no alert threshold" in Path("out/synthetic_01.html").read_text()
    assert "no alert threshold" in (speech_run / "report.html").read_text()


def test_output_cannot_replace_input_model(speech_run, run_cli_expecting_error):
    model_directory = speech_run / "model"
    message = run_cli_expecting_error("alerts", model_directory, *CALLS, per_hour=1, output_folder=model_directory)
    assert "overwrite an input" in message


@pytest.mark.usefixtures("alert_model")
def test_input_model_is_unchanged(speech_run, original_description):
    assert (speech_run / "model/model.json").read_bytes() == original_description


def test_model_card_states_rate(alert_model):
    assert f"{ALERTS_PER_HOUR} false ones an hour" in (alert_model / "README.md").read_text()


def test_analyze_alerts_at_fitted_rate(alert_model):
    run_cli("analyze", alert_model, *CALLS, output_folder="out", class_shares="null")
    assert_alert_rate(alert_model, "out")
    rows = pd.concat(map(pd.read_csv, Path("out").glob("synthetic*.csv"))).dropna(subset="predicted")
    assert rows[rows["alert"] == 1]["p_neutral"].max() <= rows[rows["alert"] == 0]["p_neutral"].min()


def test_class_priors_do_not_change_alert_rate(alert_model):
    run_cli("analyze", alert_model, *CALLS, output_folder="out", class_shares="{neutral: 0.99}")
    assert_alert_rate(alert_model, "out")


def test_evaluate_reports_alert_curve(alert_model):
    run_cli("evaluate", alert_model, write_held_out_table(Path("held_out")), output_folder="out")
    false_alert_rates, recalls = np.transpose(read_metrics(Path("out"))["alert_curve"]["points"])
    assert (np.diff(false_alert_rates) > 0).all()
    assert (np.diff(recalls) >= 0).all()
    assert recalls[-1] > 0
    assert "against false alerts an hour" in Path("out/report.html").read_text()
