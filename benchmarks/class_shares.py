"""Measure the effect of `class_shares` (class priors) on a run's test predictions, resampled to be mostly neutral."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.metrics.classification import build_probability_columns, get_probabilities, summarize_predictions

SAMPLE_SIZE = 20_000
LOG_EPSILON = 1e-12


def resample_predictions(predictions: pd.DataFrame, prior_by_label: dict[str, float]) -> pd.DataFrame:
    """Sample SAMPLE_SIZE rows of `predictions` with replacement, with the class distribution `prior_by_label`."""
    class_sizes = predictions.groupby("label")["ID"].transform("size")
    weights = predictions["label"].map(prior_by_label) / class_sizes
    return predictions.sample(SAMPLE_SIZE, replace=True, weights=weights, random_state=0, ignore_index=True)


def print_metrics_row(title: str, predictions: pd.DataFrame, calibration: Calibration, labels: list[str]) -> None:
    """Apply `calibration` to the probabilities of `labels` in `predictions`, and print the metrics as row `title`."""
    logits = np.log(get_probabilities(predictions, labels) + LOG_EPSILON)
    probability_columns = pd.DataFrame(build_probability_columns(calibration.apply(logits), labels))
    calibrated_predictions = predictions[["ID", "speaker", "label"]].join(probability_columns)
    metrics = summarize_predictions(calibrated_predictions, labels)
    non_neutral_predictions = calibrated_predictions[calibrated_predictions["predicted"] != "neutral"]
    precision = 100 * (non_neutral_predictions["predicted"] == non_neutral_predictions["label"]).mean()
    print(f"| {title} | {metrics['wa']:.1f} | {metrics['ua']:.1f} | {metrics['ece']:.3f} | {precision:.1f} |")


def main() -> None:
    """Print the metrics with uniform class priors and with the priors of the resampled data."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the output directory of a run with class_balanced: true")
    parser.add_argument("--neutral", type=float, default=0.85, help="the prior of the neutral class")
    options = parser.parse_args()
    run = Run(options.run)
    labels = run.read_metrics()["labels"]
    uniform_calibration = Calibration([1 / len(labels)] * len(labels))
    adjusted_calibration = uniform_calibration.with_class_priors({"neutral": options.neutral}, labels)
    prior_by_label = dict(zip(labels, adjusted_calibration.class_priors, strict=True))
    predictions = resample_predictions(run.read_predictions(), prior_by_label)
    print("| Probabilities | Accuracy | UA | ECE | Precision of the other classes |")
    print_metrics_row("as trained", predictions, uniform_calibration, labels)
    print_metrics_row("with `class_shares`", predictions, adjusted_calibration, labels)


if __name__ == "__main__":
    main()
