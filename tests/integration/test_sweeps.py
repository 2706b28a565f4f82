"""`train` with `seeds` and `sweep`."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser.training import model_trainer
from tests.support.common import PAPER_RECIPE, read_metrics, run_cli

TEXT_RECIPE = "recipes/custom/text/recommended.yaml"


def test_seeds_resume_and_are_averaged(tiny_overrides, fusion_run, monkeypatch, capsys):
    overrides = tiny_overrides | {"asr_model": "openai/whisper-tiny", "output_folder": "out"}
    build_model_spy = Mock(wraps=model_trainer.build_model)
    monkeypatch.setattr(model_trainer, "build_model", build_model_spy)
    run_cli("train", PAPER_RECIPE, **overrides, seeds=1)
    assert Path("out/seed_0/predictions.csv").read_bytes() == (fusion_run / "predictions.csv").read_bytes()

    run_cli("train", PAPER_RECIPE, **overrides, seeds=2)
    assert build_model_spy.call_count == 6  # one per fold and seed: the finished seed is not trained again
    ua_by_seed = [read_metrics(Path(f"out/seed_{seed}"))["ua"] for seed in (0, 1)]
    expected_cell = f"{np.mean(ua_by_seed):.1f} ± {np.std(ua_by_seed, ddof=1):.1f}"
    assert ua_by_seed[0] != ua_by_seed[1]
    assert expected_cell in Path("out/summary.md").read_text()
    assert pd.read_csv("out/runs.csv")["ua"].tolist() == pytest.approx(ua_by_seed)

    capsys.readouterr()
    run_cli("compare", "out")
    assert f"| out | 2     | {expected_cell}" in capsys.readouterr().out


def test_sweep_selects_among_finished_runs(tiny_overrides, run_cli_expecting_error, capsys):
    overrides = tiny_overrides | {"output_folder": "out"}
    text_encoder = overrides.pop("text_encoder")
    sweep = f"{{ridge_penalties: [1e9, 0.1], text_encoder: [{text_encoder}, /no/where]}}"
    assert "2 of 4 runs failed" in run_cli_expecting_error("train", TEXT_RECIPE, **overrides, sweep=sweep)

    run_directories = list(map(Path, pd.read_csv("out/runs.csv")["folder"]))
    selected_ua_values = []
    for fold_index in range(3):
        candidates = [read_metrics(directory)["per_fold"][fold_index] for directory in run_directories]
        selected_ua_values.append(max(candidates, key=lambda fold: fold["valid_ua"])["ua"])
    # The folds are balanced, so the pooled UA is the mean of theirs.
    assert f"test UA is {np.mean(selected_ua_values):.1f} " in Path("out/summary.md").read_text()

    run_cli("compare", *run_directories)
    header = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| Run"))
    assert [cell.strip() for cell in header.split("|")[1:4]] == ["Run", "ridge_penalties", "UA"]


def test_sweep_over_splits_is_rejected(tiny_overrides, run_cli_expecting_error):
    message = run_cli_expecting_error("train", TEXT_RECIPE, **tiny_overrides, sweep="{split_seed: [0, 1]}")
    assert "change the validation or test segments" in message


@pytest.fixture(scope="module")
def complete_run(tiny_overrides, tmp_path_factory):
    """Train all three folds, in the default subdirectory of its `results_folder`."""
    results_directory = tmp_path_factory.mktemp("results")
    run_cli("train", TEXT_RECIPE, **tiny_overrides, ridge_penalties=0.1, results_folder=results_directory)
    (run_directory,) = (results_directory / "custom").iterdir()
    return run_directory


@pytest.mark.parametrize(
    "sweep_overrides", [{"seeds": 2, "ridge_penalties": 0.1}, {"sweep": "{ridge_penalties: [1e9, 0.1]}"}]
)
def test_summary_covers_only_requested_folds(tiny_overrides, complete_run, sweep_overrides):
    corpus_directory = complete_run.parent
    earlier_summaries = set(corpus_directory.glob("*-summary-*/runs.csv"))
    run_cli("train", TEXT_RECIPE, **tiny_overrides, **sweep_overrides, folds=2, results_folder=corpus_directory.parent)
    (summary_path,) = set(corpus_directory.glob("*-summary-*/runs.csv")) - earlier_summaries
    ua_by_directory = pd.read_csv(summary_path).set_index("folder")["ua"]
    folds = read_metrics(complete_run)["per_fold"]
    assert len(ua_by_directory) == 2
    assert len(folds) == 3
    assert ua_by_directory[str(complete_run)] == pytest.approx(folds[1]["ua"])
