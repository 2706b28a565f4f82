"""Classification metrics, in percent.

A `predictions` table has the columns `ID`, `speaker`, `label`, `predicted`, and `p_<label>` for each class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.metrics.significance import AdditiveMetric, compute_confidence_interval

CALIBRATION_BIN_COUNT = 10
PROBABILITY_DECIMAL_PLACES = 8
MIN_COLLAPSED_FRACTION = 0.95

type Counts = Floats | Integers | np.integer


def encode_labels(values: pd.Series, labels: Sequence[str]) -> Integers:
    """Return the index in `labels` of each of `values`, or -1 for a value that is not a label."""
    return pd.Index(labels).get_indexer(pd.Index(values))


def compute_confusion_matrix(reference: Integers, predicted: Integers, class_count: int) -> Integers:
    """Count class indices in a square matrix of size `class_count`: `reference` by row, `predicted` by column."""
    counts = np.bincount(reference * class_count + predicted, minlength=class_count * class_count)
    return counts.reshape(class_count, class_count)


def count_confusions(predictions: pd.DataFrame, labels: Sequence[str]) -> Integers:
    """Return the confusion matrix of `predictions`, with its classes in the order of `labels`."""
    reference = encode_labels(predictions["label"], labels)
    predicted = encode_labels(predictions["predicted"], labels)
    return compute_confusion_matrix(reference, predicted, len(labels))


def _compute_percentage(numerator: Counts, denominator: Counts) -> Floats:
    """Return NaN where `denominator` is 0."""
    return 100 * numerator / np.where(denominator > 0, denominator, np.nan)


def compute_metrics(confusion: Integers) -> dict[str, float]:
    """Compute UA (the mean recall of the classes that occur), WA (accuracy) and F1 from the matrix `confusion`."""
    correct_counts = confusion.diagonal()
    support = confusion.sum(axis=1)
    f1 = _compute_percentage(2 * correct_counts, support + confusion.sum(axis=0))
    return {
        "ua": float(np.nanmean(_compute_percentage(correct_counts, support))),
        "wa": float(_compute_percentage(correct_counts.sum(), support.sum())),
        "macro_f1": float(np.nanmean(f1)),
        "weighted_f1": float(np.nansum(f1 * support) / support.sum()),
    }


def compute_class_metrics(confusion: Integers, labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Compute recall, precision, F1 and support for each of `labels` from `confusion`. An undefined metric is None."""
    correct_counts = confusion.diagonal()
    support = confusion.sum(axis=1)
    predicted_counts = confusion.sum(axis=0)
    percentages = {
        "recall": _compute_percentage(correct_counts, support),
        "precision": _compute_percentage(correct_counts, predicted_counts),
        "f1": _compute_percentage(2 * correct_counts, support + predicted_counts),
    }
    class_metrics: dict[str, dict[str, Any]] = {}
    for index, label in enumerate(labels):
        class_metrics[label] = {
            name: None if np.isnan(values[index]) else float(values[index]) for name, values in percentages.items()
        }
        class_metrics[label]["support"] = int(support[index])
    return class_metrics


def get_probability_column_name(label: str) -> str:
    """Return the name of the column that holds the probability of `label`."""
    return f"p_{label}"


def get_probabilities(predictions: pd.DataFrame, labels: Sequence[str]) -> Floats:
    """Return the probabilities of `labels` in `predictions`, of shape (segments, classes)."""
    return predictions[[get_probability_column_name(label) for label in labels]].to_numpy(float)


def build_probability_columns(probabilities: Floats, labels: Sequence[str]) -> dict[str, Any]:
    """Split `probabilities` into `predicted` and a `p_<label>` column for each of `labels`. A NaN row predicts ""."""
    is_missing = np.isnan(probabilities[:, 0])
    most_probable_labels = np.array(labels)[probabilities.argmax(axis=1)]
    columns: dict[str, Any] = {"predicted": np.where(is_missing, "", most_probable_labels)}
    for index, label in enumerate(labels):
        columns[get_probability_column_name(label)] = probabilities[:, index].round(PROBABILITY_DECIMAL_PLACES)
    return columns


def _count_by_class(predictions: pd.DataFrame, group_column: str) -> Floats:
    """For each value of `group_column`, return the correct count of each class, then the support of each class."""
    is_correct = predictions["label"] == predictions["predicted"]
    groups = is_correct.groupby([predictions[group_column], predictions["label"]])
    correct_counts = groups.sum().unstack(fill_value=0).to_numpy(float)
    support = groups.size().unstack(fill_value=0).to_numpy(float)
    return np.hstack([correct_counts, support])


def _compute_ua(counts: Floats) -> Floats:
    correct_counts, support = np.split(counts, 2, axis=-1)
    return np.nanmean(_compute_percentage(correct_counts, support), axis=-1)


UA = AdditiveMetric(_count_by_class, _compute_ua, (0, 100))  # unweighted accuracy


def compute_reliability_bins(predictions: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """Bin `predictions` by the highest probability of `labels`; return `confidence`, `accuracy` and `count` by bin."""
    confidence = get_probabilities(predictions, labels).max(axis=1)
    is_correct = (predictions["label"] == predictions["predicted"]).to_numpy()
    bin_indices = (confidence * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
    bins = pd.DataFrame({"confidence": confidence, "accuracy": is_correct}).groupby(bin_indices)
    return bins.mean().assign(count=bins.size())


def compute_calibration_error(predictions: pd.DataFrame, labels: Sequence[str]) -> float:
    """Compute the expected calibration error (ECE) of `predictions` over `labels`, from 0 to 1."""
    bins = compute_reliability_bins(predictions, labels)
    return float(np.average((bins["confidence"] - bins["accuracy"]).abs(), weights=bins["count"]))


def summarize_predictions(predictions: pd.DataFrame, labels: Sequence[str]) -> dict[str, Any]:
    """Return the entries of `metrics.json` for `predictions` of `labels`."""
    confusion = count_confusions(predictions, labels)
    return compute_metrics(confusion) | {
        "ua_ci95": compute_confidence_interval(UA, [predictions]),
        "ece": compute_calibration_error(predictions, labels),
        "segments": len(predictions),
        "speakers": int(predictions["speaker"].nunique()),
        "labels": list(labels),
        "per_class": compute_class_metrics(confusion, labels),
        "confusion": confusion.tolist(),
    }


def detect_collapse(confusion: Integers) -> str | None:
    """Return a warning if `confusion` shows nearly constant predictions or chance-level UA, otherwise None."""
    support = confusion.sum(axis=1)
    support = support[support > 0]
    if len(support) < 2:
        return None

    majority_fraction = support.max() / support.sum()
    collapsed_fraction = max(MIN_COLLAPSED_FRACTION, (1 + majority_fraction) / 2)
    if confusion.sum(axis=0).max() >= collapsed_fraction * support.sum():
        return f"predicts one class for {confusion.sum(axis=0).max():,} of its {support.sum():,} test segments"

    chance_level = 1 / len(support)
    chance_standard_error = np.sqrt((chance_level * (1 - chance_level) / support).sum()) * chance_level
    ua = compute_metrics(confusion)["ua"]
    if ua / 100 <= chance_level + chance_standard_error:
        return (
            f"is not clearly better than chance: its UA is {ua:.1f}, and random guessing among {len(support)} classes "
            f"gives {100 * chance_level:.1f} with a standard error of {100 * chance_standard_error:.1f} "
            f"on its {support.sum():,} test segments"
        )
    return None
