"""Training on annotators' votes."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support.common import run_cli
from tests.support.prepared_datasets import SPEECH_RECIPE, add_annotator_columns, load_dataset


@pytest.fixture(scope="module")
def annotated_table(table, tmp_path_factory):
    table_path = shutil.copytree(table.parent, tmp_path_factory.mktemp("votes") / "corpus") / table.name
    add_annotator_columns(table_path)
    return table_path


@pytest.fixture(scope="module")
def sweep_directory(annotated_table, tiny_overrides, encoders, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("runs") / "sweep"
    overrides = tiny_overrides | {"table": annotated_table, "speech_encoder": encoders["whisper"], "folds": 1}
    run_cli("train", SPEECH_RECIPE, **overrides, sweep="{soft_labels: [false, true]}", output_folder=output_directory)
    return output_directory


def test_votes_shift_the_probabilities(sweep_directory):
    hard_predictions = pd.read_csv(sweep_directory / "soft_labels_False/predictions.csv")
    soft_predictions = pd.read_csv(sweep_directory / "soft_labels_True/predictions.csv")
    is_anger = hard_predictions["label"] == "anger"
    assert soft_predictions["p_fear"][is_anger].mean() > 3 * hard_predictions["p_fear"][is_anger].mean()


def test_manifests_keep_the_votes(annotated_table, sweep_directory):
    expected = load_dataset(table=annotated_table, soft_labels=True, number_of_folds=3)
    actual = load_dataset(manifests=sweep_directory / "soft_labels_True/manifests", soft_labels=True, number_of_folds=3)
    columns = ["ID", "label", "votes"]
    for actual_fold, expected_fold in zip(actual.folds, expected.folds, strict=True):
        np.testing.assert_array_equal(
            actual.segments[columns].iloc[actual_fold.train], expected.segments[columns].iloc[expected_fold.train]
        )
