"""Training on several corpora."""

import contextlib
from pathlib import Path

import pandas as pd
import pytest

from tests.support.common import read_metrics, run_cli
from tests.support.prepared_datasets import MULTI_CORPUS_YAML, write_multi_corpus_recipe


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("multi_corpus")):
        return write_multi_corpus_recipe().resolve()


@pytest.fixture(scope="module")
def overrides(encoders, recipe_path):
    return {"speech_encoder": encoders["whisper"], "precision": "fp32", "data_folder": recipe_path.with_name("data")}


@pytest.fixture(scope="module")
def run_directory(recipe_path, overrides):
    output_directory = recipe_path.with_name("run")
    run_cli("train", recipe_path, **overrides, output_folder=output_directory)
    return output_directory


def test_results_are_reported_by_source(run_directory):
    metrics_by_source = read_metrics(run_directory)["by_source"]
    segment_counts = {source: metrics["segments"] for source, metrics in metrics_by_source.items()}
    assert segment_counts == {"CaFE": 24, "EmoDB": 10, "RAVDESS": 48}
    assert "By corpus" in (run_directory / "report.html").read_text()


def test_model_card_has_the_sources_notes(run_directory):
    assert "assumed to be neutral" in (run_directory / "model/README.md").read_text()


def test_manifests_reproduce_the_predictions(recipe_path, overrides, run_directory):
    run_cli("train", recipe_path, **overrides, manifests=run_directory / "manifests", output_folder="rerun")
    assert Path("rerun/predictions.csv").read_bytes() == (run_directory / "predictions.csv").read_bytes()


def test_source_weight_changes_the_fit(overrides, run_directory):
    Path("reweighted.yaml").write_text(MULTI_CORPUS_YAML.replace("weight: 0.5", "weight: 20"))
    run_cli("train", "reweighted.yaml", **overrides, folds=2, output_folder="reweighted")
    original_probabilities = pd.read_csv(run_directory / "fold_2/predictions.csv")["p_anger"]
    reweighted_probabilities = pd.read_csv("reweighted/fold_2/predictions.csv")["p_anger"]
    assert not reweighted_probabilities.equals(original_probabilities)
