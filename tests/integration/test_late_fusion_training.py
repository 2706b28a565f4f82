"""Runs that build on other runs: late fusion, ensembles and warm starts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from speechbrain_ser.training import EmotionBrain
from tests.support.common import PAPER_RECIPE, read_metrics, run_cli
from tests.support.training_runs import FUSION_RECIPE, read_probabilities


@pytest.fixture(scope="module")
def runs(tiny_overrides, tmp_path_factory):
    """Return a directory with `speech` and `text` runs, and a `late` fusion and an `ensemble` that reuse them."""
    directory = tmp_path_factory.mktemp("late_fusion")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        for modality in ("speech", "text"):
            run_cli("train", PAPER_RECIPE, **tiny_overrides, modalities=modality, output_folder=modality)
        monkeypatch.setattr(EmotionBrain, "fit_fold", lambda *_: pytest.fail("A finished member was trained again."))
        run_cli("train", PAPER_RECIPE, **tiny_overrides, late_fusion=True, output_folder="late")
        run_cli("train", PAPER_RECIPE, **tiny_overrides, ensemble_runs="[speech, text]", output_folder="ensemble")
    return directory


def find_empty_transcripts(probabilities):
    return probabilities.index.str.fullmatch(r"s6_.*_0|s5_.*_1")


def test_late_fusion_is_the_mean_of_its_members(runs):
    fused = read_probabilities(runs / "late")
    expected = (read_probabilities(runs / "speech") + read_probabilities(runs / "text")) / 2
    has_transcript = ~find_empty_transcripts(fused)
    np.testing.assert_allclose(fused[has_transcript], expected[has_transcript], atol=1e-6)


def test_empty_transcript_uses_speech_alone(runs):
    fused = read_probabilities(runs / "late")
    is_empty = find_empty_transcripts(fused)
    assert is_empty.sum() == 6
    np.testing.assert_allclose(fused[is_empty], read_probabilities(runs / "speech")[is_empty], atol=1e-6)


def test_ensemble_equals_late_fusion(runs):
    assert read_probabilities(runs / "ensemble").equals(read_probabilities(runs / "late"))


@pytest.mark.parametrize(
    ("key", "expected_message"), [("speech_run", "has other folds"), ("text_run", "not a text-only run")]
)
def test_mismatched_member_is_rejected(speech_run, tiny_overrides, run_cli_expecting_error, key, expected_message):
    overrides = tiny_overrides | {"number_of_folds": 5, "late_fusion": True, key: speech_run}
    assert expected_message in run_cli_expecting_error("train", PAPER_RECIPE, **overrides)


def test_fitted_weights_discount_random_text(tiny_overrides, table_copy):
    rows = pd.read_csv(table_copy)
    rows["text"] = np.random.default_rng(0).choice(["un", "deux", "trois", "quatre"], len(rows))
    rows.to_csv(table_copy, index=False)
    overrides = tiny_overrides | {"table": table_copy, "late_fusion": True, "fit_fusion_weight": True}
    run_cli("train", FUSION_RECIPE, **overrides, output_folder="late")
    metrics = read_metrics(Path("late"))
    assert all(fold["choices"]["weights"][0] > 0.5 for fold in metrics["per_fold"])
    assert metrics["ua"] >= read_metrics(Path("late/speech"))["ua"]


def test_warm_start_loads_the_same_fold(tiny_overrides):
    overrides = tiny_overrides | {"folds": 2}
    run_cli("train", PAPER_RECIPE, **overrides, modalities="speech", lr=0.01, output_folder="speech")
    run_cli("train", PAPER_RECIPE, **overrides, warm_start=True, speech_run="speech", lr=1e-12, output_folder="fusion")
    speech_weights = load_file("speech/fold_2/model/trained.safetensors")
    fusion_weights = load_file("fusion/fold_2/model/trained.safetensors")
    weight_name = "branches.0.encoder.network.feature_projection.projection.weight"
    torch.testing.assert_close(fusion_weights[weight_name], speech_weights[weight_name])
