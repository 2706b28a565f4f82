"""The starter model rejects its own training data."""

import pytest

from tests.support.common import get_real_data
from tests.support.inference_guard import forbid_inference

pytestmark = pytest.mark.real_data


def test_alerts_rejects_training_calls(run_cli_expecting_error, monkeypatch):
    forbid_inference(monkeypatch)
    message = run_cli_expecting_error("alerts", "starter", get_real_data("calls"), per_hour=2, output_folder="out")
    assert message.count("was trained on") == 8


def test_evaluate_rejects_emodb(run_cli_expecting_error, monkeypatch):
    forbid_inference(monkeypatch)
    overrides = {"data_folder": get_real_data("emodb"), "labels": "[anger, fear, happiness, neutral, sadness]"}
    message = run_cli_expecting_error(
        "evaluate", "starter", "recipes/EmoDB/corpus.yaml", **overrides, output_folder="out"
    )
    assert "408 of 408 segments" in message
