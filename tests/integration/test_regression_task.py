"""Regression targets, from training to the exported model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser import EmotionClassifier
from tests.support.common import PAPER_RECIPE, read_metrics, run_cli
from tests.support.model_kinds import RIDGE_RECIPE
from tests.support.regression import build_rated_rows

pytestmark = pytest.mark.usefixtures("tones_are_speech")

PREDICTION_COLUMNS = ["predicted_arousal", "predicted_valence"]


@pytest.fixture(scope="module")
def overrides(tiny_overrides, table, encoders, tmp_path_factory):
    table_path = tmp_path_factory.mktemp("rated") / "table.csv"
    build_rated_rows(table).to_csv(table_path, index=False)
    return tiny_overrides | {
        "table": table_path,
        "targets": "[arousal, valence]",
        "speech_encoder": encoders["whisper"],
    }


@pytest.fixture(scope="module")
def run_directory(overrides):
    output_directory = overrides["table"].with_name("run")
    run_cli("train", RIDGE_RECIPE, **overrides, late_fusion=True, output_folder=output_directory)
    return output_directory


@pytest.fixture(scope="module")
def classifier(run_directory):
    return EmotionClassifier(run_directory / "speech/model", precision="fp32")


@pytest.fixture(scope="module")
def clip_path(run_directory):
    return pd.read_csv(run_directory / "manifests/fold_1/test.csv")["wav"][0]


def test_prediction_columns(run_directory):
    columns = pd.read_csv(run_directory / "predictions.csv").columns.tolist()
    assert columns == ["ID", "fold", "speaker", "arousal", "valence", *PREDICTION_COLUMNS]


def test_run_is_scored_by_ccc(run_directory):
    predictions = pd.read_csv(run_directory / "predictions.csv")
    reference = predictions["arousal"]
    predicted = predictions["predicted_arousal"]
    denominator = reference.var(ddof=0) + predicted.var(ddof=0) + (reference.mean() - predicted.mean()) ** 2
    metrics = read_metrics(run_directory)
    assert metrics["ccc_arousal"] == pytest.approx(2 * reference.cov(predicted, ddof=0) / denominator)
    assert metrics["ccc"] > 0.9


def test_evaluate_reproduces_a_fold(run_directory):
    manifest_path = run_directory / "manifests/fold_2/test.csv"
    run_cli("evaluate", run_directory / "fold_2/model", manifest_path, output_folder="out", precision="fp32")
    actual = pd.read_csv("out/predictions.csv")[PREDICTION_COLUMNS]
    expected = pd.read_csv(run_directory / "fold_2/predictions.csv")[PREDICTION_COLUMNS]
    np.testing.assert_allclose(actual, expected, atol=0.01)
    expected_ccc = read_metrics(run_directory)["per_fold"][1]["ccc"]
    assert read_metrics(Path("out"))["ccc"] == pytest.approx(expected_ccc, abs=1e-3)


def test_errors_are_sorted_by_magnitude(run_directory):
    assert pd.read_csv(run_directory / "errors.csv")["error"].is_monotonic_decreasing


def test_compare_prints_the_ccc_difference(run_directory, capsys):
    run_cli("compare", run_directory, run_directory / "speech")
    difference = read_metrics(run_directory / "speech")["ccc"] - read_metrics(run_directory)["ccc"]
    assert f"| {difference:+.3f} [" in capsys.readouterr().out


def test_compare_rejects_different_tasks(run_directory, speech_run, run_cli_expecting_error):
    assert "do not predict the same thing" in run_cli_expecting_error("compare", run_directory, speech_run)


def test_class_priors_are_rejected(run_directory, overrides, run_cli_expecting_error):
    message = run_cli_expecting_error(
        "predict", run_directory / "model", overrides["table"], output="out.csv", class_shares="{a: 0.5}"
    )
    assert "has no classes" in message


def test_classifier_has_targets_instead_of_labels(classifier):
    assert classifier.labels == []
    assert classifier.targets == ["arousal", "valence"]


def test_prediction_has_only_ratings(classifier, clip_path):
    prediction = classifier.classify_file(clip_path)
    assert prediction.label is None
    assert prediction.reason == ""
    assert prediction.probabilities == {}
    assert prediction.ratings["arousal"] == pytest.approx(900, abs=20)


def test_predict_matches_the_classifier(classifier, clip_path):
    run_cli("predict", classifier.model_directory, clip_path, output="out.csv", precision="fp32")
    actual = pd.read_csv("out.csv").drop(columns=["ID", "note", "error"]).iloc[0].to_dict()
    expected = dict(zip(PREDICTION_COLUMNS, classifier.classify_file(clip_path).ratings.values(), strict=True))
    assert actual == pytest.approx(expected, abs=1e-3)


def test_export_matches_the_classifier(classifier, clip_path):
    run_cli("export", classifier.model_directory, output_folder="onnx")
    output = subprocess.check_output([sys.executable, "onnx/example.py", clip_path])
    assert json.loads(output) == pytest.approx(classifier.classify_file(clip_path).ratings, abs=0.01)


@pytest.fixture(scope="module")
def gradient_runs(overrides, table, tmp_path_factory):
    """Two runs of a text model with a trained head, whose tables differ only in the test split's ratings."""
    rows = build_rated_rows(table)
    rows["text"] = rows["arousal"].map({900: "assez", 950: "peur", 1000: "porte"})
    rows["split"] = rows["speaker"].map({"person1": "test", "person2": "dev"}).fillna("train")
    directory = tmp_path_factory.mktemp("gradient_runs")
    table_path = directory / "table.csv"
    text_overrides = overrides | {"modalities": "text", "lr": 0.01, "number_of_epochs": 12, "table": table_path}
    run_directories = [directory / "original", directory / "modified"]
    for output_directory in run_directories:
        rows.to_csv(table_path, index=False)
        run_cli("train", PAPER_RECIPE, **text_overrides, output_folder=output_directory)
        rows.loc[rows["split"] == "test", "arousal"] *= 10
    return run_directories


def test_gradient_training_learns_ratings(gradient_runs):
    (fold,) = read_metrics(gradient_runs[0])["per_fold"]
    assert fold["ccc"] > 0.8


def test_best_epoch_is_selected_by_ccc(gradient_runs):
    (fold,) = read_metrics(gradient_runs[0])["per_fold"]
    assert fold["valid_ccc"] == pytest.approx(max(epoch["valid_ccc"] for epoch in fold["history"]), abs=1e-4)


def test_test_ratings_do_not_leak(gradient_runs):
    original, modified = (pd.read_csv(path / "predictions.csv")[PREDICTION_COLUMNS] for path in gradient_runs)
    assert original.equals(modified)
