"""Class priors from the random sample of `select`, which `labels` marks in the column `sample`."""

from collections.abc import Sequence

import pandas as pd

SAMPLE_COLUMN = "sample"
RANDOM_SAMPLE = "random"
# Added to each class's count. A small sample often lacks a class, which must still be predicted.
PSEUDO_COUNT = 10


def get_random_labels(segments: pd.DataFrame) -> pd.Series:
    """Return the labels of the `segments` that were sampled at random; none if there is no column `sample`."""
    is_random = segments.reindex(columns=[SAMPLE_COLUMN])[SAMPLE_COLUMN] == RANDOM_SAMPLE
    return segments["label"][is_random & (segments["label"] != "")]


def estimate_class_priors(segments: pd.DataFrame, labels: Sequence[str]) -> dict[str, float] | None:
    """Estimate the prior of each of `labels` from the random sample in `segments`, or return None without one."""
    random_labels = get_random_labels(segments)
    if random_labels.empty:
        return None
    counts = random_labels.value_counts().reindex(labels, fill_value=0) + PSEUDO_COUNT
    return {label: float(count / counts.sum()) for label, count in zip(labels, counts, strict=True)}
