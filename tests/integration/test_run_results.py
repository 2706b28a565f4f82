"""The aggregate outputs of `train`: errors.csv, the learning curve and an ensemble's transcript settings."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.training.brain_trainer import BrainTrainer
from tests.support.common import PAPER_RECIPE, read_metrics, run_cli


def test_errors_are_sorted_by_confidence(fusion_run):
    predictions = pd.read_csv(fusion_run / "predictions.csv").set_index("ID")
    misclassified = predictions[predictions["label"] != predictions["predicted"]]
    confidences = misclassified.filter(regex="^p_").max(axis=1)
    expected_ids = confidences.sort_values(ascending=False).index.tolist()
    assert expected_ids
    assert pd.read_csv(fusion_run / "errors.csv")["ID"].tolist() == expected_ids


def test_errors_have_audio_but_no_transcript(fusion_run):
    errors = pd.read_csv(fusion_run / "errors.csv")
    assert [Path(wav).stem for wav in errors["wav"]] == errors["ID"].tolist()
    assert "secret" not in (fusion_run / "errors.csv").read_text()


@pytest.fixture(scope="module")
def learning_curve_run(tiny_overrides, tmp_path_factory):
    """Return the run directory, and the labelled rows of each of its fits."""
    run_directory = tmp_path_factory.mktemp("runs") / "learning_curve"
    rows_by_fit = []
    original_fit = BrainTrainer.fit

    def record_fit(trainer, split):
        rows_by_fit.append({*split.train, *split.valid})
        return original_fit(trainer, split)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(BrainTrainer, "fit", record_fit)
        run_cli(
            "train", PAPER_RECIPE, **tiny_overrides, learning_curve="[0.5, 0.1]", folds=1, output_folder=run_directory
        )
    return run_directory, rows_by_fit


def test_learning_curve_subsets_are_nested(learning_curve_run):
    _, (smallest_subset, half_subset, all_rows) = learning_curve_run
    assert smallest_subset < half_subset < all_rows


def test_learning_curve_has_no_side_effects(learning_curve_run, fusion_run):
    run_directory, _ = learning_curve_run
    assert list(run_directory.glob("fold_1/save*")) == []
    assert (run_directory / "predictions.csv").read_bytes() == (fusion_run / "fold_1/predictions.csv").read_bytes()


def test_learning_curve_points(learning_curve_run):
    run_directory, _ = learning_curve_run
    results = read_metrics(run_directory)
    curve = results["learning_curve"]
    assert [(point["share"], point["labelled"]) for point in curve["points"]] == [(0.1, 6), (0.5, 12), (1, 24)]
    assert curve["last_step"]["difference"] == pytest.approx(results["ua"] - curve["points"][1]["score"])


def test_learning_curve_rejects_member_runs(tiny_overrides, run_cli_expecting_error):
    message = run_cli_expecting_error("train", PAPER_RECIPE, **tiny_overrides, learning_curve=True, late_fusion=True)
    assert "Set it on those" in message


def train_ensemble(members, overrides):
    ensemble_runs = f"[{', '.join(map(str, members))}]"
    run_cli("train", PAPER_RECIPE, **overrides, ensemble_runs=ensemble_runs, folds=1, output_folder="ensemble")
    return read_metrics(Path("ensemble"))


@pytest.mark.parametrize("has_member_metrics", [True, False])
def test_ensemble_reports_member_transcripts(tiny_overrides, speech_run, fusion_run, has_member_metrics):
    text_member = shutil.copytree(fusion_run, Path("member").resolve())
    if not has_member_metrics:
        (text_member / "metrics.json").unlink()
    results = train_ensemble([text_member, speech_run], tiny_overrides | {"transcripts": "automatic"})
    assert results["transcripts"] == {"kind": "manual"}


def test_speech_ensemble_reports_no_transcripts(tiny_overrides, speech_run):
    assert train_ensemble([speech_run, speech_run], tiny_overrides)["transcripts"] is None
