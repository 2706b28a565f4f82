"""Training and prediction with an encoder whose upper layers are pruned."""

import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file

from speechbrain_ser import EmotionClassifier, cli
from speechbrain_ser.training import model_trainer
from speechbrain_ser.training.brain import EmotionBrain
from speechbrain_ser.training.ridge import design_matrix, search
from tests.support.common import MODELS_TAG, build_arguments, read_metrics, run_cli
from tests.support.fake_corpora import generate_tone
from tests.support.interrupts import has_same_predictions, interrupt_at

pytestmark = pytest.mark.usefixtures("tones_are_speech")
STATISTICS_PER_STATE = 2 * 32  # the mean and the standard deviation of the tiny Whisper's hidden state


def read_probabilities(path):
    return pd.read_csv(path).set_index("ID").filter(regex="^p_")


def record_layer_calls(encoder, layer_indices):
    """Append a layer's index to `layer_indices` whenever it runs."""
    for index, layer in enumerate(encoder.layers):
        layer.register_forward_hook(lambda *_, index=index: layer_indices.append(index))


@pytest.fixture(scope="module")
def whisper_overrides(tiny_overrides, encoders):
    return tiny_overrides | {"speech_encoder": encoders["whisper"], "folds": 1}


@pytest.fixture(scope="module")
def fine_tuning_command(whisper_overrides):
    """Build a command whose tolerance prunes every layer but the first."""
    overrides = whisper_overrides | {"speech_depth_tolerance": 99, "modalities": "[speech]"}
    return build_arguments("train", "hparams/fine_tuning.yaml", **overrides)


@pytest.fixture(scope="module")
def fine_tuning_run(fine_tuning_command, tmp_path_factory):
    """Train without interruption, and return the run directory and the indices of the layers that ran."""
    run_directory = tmp_path_factory.mktemp("pruned") / "run"
    layer_indices = []
    original_compute_forward = EmotionBrain.compute_forward

    def compute_forward(brain, batch, stage):
        record_layer_calls(brain.model.branches[0].encoder, layer_indices)
        return original_compute_forward(brain, batch, stage)

    with mock.patch.object(EmotionBrain, "compute_forward", compute_forward):
        run_cli(*fine_tuning_command, output_folder=run_directory)
    return run_directory, layer_indices


@pytest.mark.parametrize(
    ("tolerance", "expected_state_count", "mode_overrides"),
    [
        (99, 2, {}),
        ("null", 3, {}),
        (99, 2, {"speech_mode": "conv_frozen"}),
        (99, 2, {"speech_mode": "top_layers", "top_layers": 2}),
        (99, 2, {"text_mode": "full"}),
    ],
)
def test_pruned_model_reproduces_predictions(whisper_overrides, table, tolerance, expected_state_count, mode_overrides):
    overrides = whisper_overrides | {"speech_depth_tolerance": tolerance, "ridge_text_weights": 1} | mode_overrides
    run_cli("train", "recipes/custom/fusion/recommended.yaml", **overrides, output_folder="run")
    run_cli("predict", "run/fold_1/model", table, output="actual.csv", precision="fp32")
    expected = read_probabilities("run/predictions.csv")
    np.testing.assert_allclose(read_probabilities("actual.csv").loc[expected.index], expected, atol=1e-4)

    classifier = EmotionClassifier("run/fold_1/model")
    layer_indices = []
    record_layer_calls(classifier.model.branches[0].encoder, layer_indices)
    classifier.classify_batch(generate_tone(0), texts=["oui"])
    assert len(layer_indices) == expected_state_count - 1
    assert classifier.model.head.widths[0] == expected_state_count * STATISTICS_PER_STATE


def test_fine_tuning_skips_pruned_layers(fine_tuning_run):
    run_directory, layer_indices = fine_tuning_run
    assert set(layer_indices) == {0}
    assert read_metrics(run_directory)["per_fold"][0]["choices"]["last_layer"] == 1


def test_pruned_layers_are_not_saved_as_trained(fine_tuning_run):
    run_directory, _ = fine_tuning_run
    weight_names = list(load_file(run_directory / "fold_1/model/trained.safetensors"))
    assert any("layers.0." in name for name in weight_names)
    assert not any("layers.1." in name for name in weight_names)


def test_resumed_run_keeps_its_depth(fine_tuning_command, fine_tuning_run, monkeypatch):
    reference_directory, _ = fine_tuning_run
    interrupt_at(monkeypatch, 2, 1)
    assert cli.main([*fine_tuning_command, "--output_folder=run"]) == 130
    # Rounding on another CPU could select another depth.
    monkeypatch.setattr(search, "select_min_depth", lambda layers, *_: layers[-1])
    run_cli(*fine_tuning_command, output_folder="run")
    assert has_same_predictions("run", reference_directory)


@pytest.mark.parametrize(
    ("pooling", "expected_pass_count"),
    [(f"{MODELS_TAG}AllLayerStatistics", 1), ("!name:speechbrain.nnet.pooling.AttentionPooling", 2)],
)
def test_folds_share_initial_embeddings(fine_tuning_command, pooling, expected_pass_count):
    """Folds share them only if they start from the same weights, which a randomly initialized pooling prevents."""
    command = [*fine_tuning_command, f"--speech_pooling={pooling}"]
    run_cli(*command, folds=2, output_folder="one_fold")
    with mock.patch.object(design_matrix, "compute_design_matrix", wraps=design_matrix.compute_design_matrix) as spy:
        run_cli(*command, folds=[1, 2], output_folder="two_folds")
    assert spy.call_count == expected_pass_count
    assert Path("two_folds/fold_2/predictions.csv").read_text() == Path("one_fold/fold_2/predictions.csv").read_text()


def test_previous_fold_model_is_released(fine_tuning_command, monkeypatch):
    model_references = []
    live_model_counts = []
    original_fit_fold = EmotionBrain.fit_fold

    def fit_fold(brain, *arguments):
        live_model_counts.append(sum(reference() is not None for reference in model_references))
        model_references.append(weakref.ref(brain.model))
        return original_fit_fold(brain, *arguments)

    monkeypatch.setattr(EmotionBrain, "fit_fold", fit_fold)
    monkeypatch.setattr(model_trainer, "SMALL_MODEL_PARAMETER_COUNT", 0)
    run_cli(*fine_tuning_command, folds=[1, 2], output_folder="run")
    assert live_model_counts == [0, 0]


def test_cache_distinguishes_pooling_depths(whisper_overrides):
    overrides = whisper_overrides | {"speech_depth_tolerance": "null", "cache_folder": "cache"}
    for last_layer in (1, 2):
        overrides["speech_pooling"] = f"{MODELS_TAG}AllLayerStatistics {{last: {last_layer}}}"
        run_cli("train", "recipes/custom/speech/recommended.yaml", **overrides, output_folder=f"run_{last_layer}")
        embeddings = EmotionClassifier(f"run_{last_layer}/fold_1/model").encode_batch(generate_tone(0))
        assert embeddings.shape == (1, (last_layer + 1) * STATISTICS_PER_STATE)
