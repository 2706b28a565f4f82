"""`RidgeHead` through `train`: refitting, calibration, the test channel, and the start of fine-tuning."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from speechbrain_ser.models.branch import Branch
from tests.support.common import read_metrics, run_cli
from tests.support.fake_corpora import generate_tone
from tests.support.training_runs import SPEECH_RECIPE, read_probabilities


@pytest.fixture(scope="module")
def whisper_overrides(tiny_overrides, encoders):
    """Return the overrides of the first fold of `speech_run`."""
    return tiny_overrides | {"speech_encoder": encoders["whisper"], "folds": 1}


def test_only_refit_uses_validation_speakers(tiny_overrides, table_copy):
    def fit_head(run_name, refit):
        overrides = tiny_overrides | {"table": table_copy, "ridge_penalties": 1, "folds": 1, "refit": refit}
        run_cli("train", SPEECH_RECIPE, **overrides, output_folder=run_name)
        return load_file(f"{run_name}/fold_1/model/trained.safetensors")

    original_weights = fit_head("original", refit=False)
    refitted_weights = fit_head("refitted", refit=True)
    assert not original_weights["head.linear.weight"].equal(refitted_weights["head.linear.weight"])
    for path in pd.read_csv("original/manifests/fold_1/valid.csv")["wav"]:
        soundfile.write(path, generate_tone(path, 3000), 16000)
    torch.testing.assert_close(fit_head("modified", refit=False), original_weights, atol=1e-4, rtol=1e-3)


def test_fitted_temperature_is_applied(speech_run, whisper_overrides):
    run_cli("train", SPEECH_RECIPE, **whisper_overrides, calibrate=False, output_folder="uncalibrated")
    uncalibrated = read_probabilities("uncalibrated/fold_1")
    calibrated = read_probabilities(speech_run / "fold_1")
    temperature = read_metrics(speech_run)["per_fold"][0]["temperature"]
    calibrated_log_odds = np.log(calibrated["p_fear"] / calibrated["p_anger"])
    uncalibrated_log_odds = np.log(uncalibrated["p_fear"] / uncalibrated["p_anger"])
    np.testing.assert_allclose(temperature * calibrated_log_odds, uncalibrated_log_odds, atol=1e-3)
    assert temperature < 0.5


def test_test_channel_adds_noise_at_10_db(whisper_overrides, table, monkeypatch):
    encoded_clips = []
    precompute = Branch.precompute_utterances

    def record_clips(branch, utterances):
        encoded_clips.extend(utterance.samples for utterance in utterances)
        return precompute(branch, utterances)

    monkeypatch.setattr(Branch, "precompute_utterances", record_clips)
    overrides = whisper_overrides | {"speech_augment": "[]", "speech_test_channel": "noise_10db"}
    run_cli("train", SPEECH_RECIPE, **overrides, cache_folder="cache")
    # The cache is filled with all the clean clips, and then with all the noisy ones in the same order.
    clip_count = len(pd.read_csv(table))
    assert len(encoded_clips) == 2 * clip_count
    for clean, noisy in zip(encoded_clips[:clip_count], encoded_clips[clip_count:], strict=True):
        snr_db = 10 * np.log10(np.mean(clean**2) / np.mean((noisy - clean) ** 2))
        assert snr_db == pytest.approx(10, abs=0.1)


def test_test_channel_applies_only_to_evaluation(speech_run, whisper_overrides):
    run_cli("train", SPEECH_RECIPE, **whisper_overrides, speech_test_channel="noise_10db", output_folder="noisy")
    assert not np.allclose(read_probabilities("noisy/fold_1"), read_probabilities(speech_run / "fold_1"))
    weights = load_file("noisy/fold_1/model/trained.safetensors")
    expected_weights = load_file(speech_run / "fold_1/model/trained.safetensors")
    torch.testing.assert_close(weights, expected_weights, atol=0, rtol=0)


def test_ridge_head_rejects_compute_cost(tiny_overrides, run_cli_expecting_error):
    overrides = tiny_overrides | {"folds": 1, "compute_cost": "!new:torch.nn.CrossEntropyLoss"}
    assert "compute_cost has no effect on RidgeHead" in run_cli_expecting_error("train", SPEECH_RECIPE, **overrides)


@pytest.fixture(scope="module")
def fine_tuning_runs(whisper_overrides, tmp_path_factory):
    """Return a directory with a `frozen` run, and runs that are fine-tuned at a `negligible_lr` and a `normal_lr`."""
    directory = tmp_path_factory.mktemp("fine_tuning")
    overrides = whisper_overrides | {"number_of_epochs": 1, "modalities": "[speech]"}
    run_cli("train", SPEECH_RECIPE, **overrides, speech_augment="[]", refit=False, output_folder=directory / "frozen")
    run_cli("train", "hparams/fine_tuning.yaml", **overrides, lr=1e-12, output_folder=directory / "negligible_lr")
    run_cli("train", "hparams/fine_tuning.yaml", **overrides, lr=1e-3, output_folder=directory / "normal_lr")
    return directory


def test_fine_tuning_starts_from_the_ridge_head(fine_tuning_runs):
    predicted_classes = read_probabilities(fine_tuning_runs / "negligible_lr").idxmax(axis=1)
    assert predicted_classes.equals(read_probabilities(fine_tuning_runs / "frozen").idxmax(axis=1))


def test_initial_head_is_calibrated(fine_tuning_runs):
    """A random head, or least-squares outputs of magnitude 1, would give a much higher loss."""
    history = read_metrics(fine_tuning_runs / "negligible_lr")["per_fold"][0]["history"]
    assert history[0]["train_loss"] < 0.3


def test_fine_tuning_updates_the_encoder(fine_tuning_runs):
    initial_run = fine_tuning_runs / "negligible_lr"
    trained_run = fine_tuning_runs / "normal_lr"
    assert not np.allclose(read_probabilities(trained_run), read_probabilities(initial_run), atol=1e-3)
    initial_weights = load_file(initial_run / "model/trained.safetensors")
    trained_weights = load_file(trained_run / "model/trained.safetensors")
    weight_name = next(name for name in initial_weights if name.endswith("fc1.weight"))
    assert not torch.equal(initial_weights[weight_name], trained_weights[weight_name])
