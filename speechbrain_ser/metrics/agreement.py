"""Inter-annotator agreement.

`annotations` has one row for each segment and one column for each annotator. A cell is "" where a label is missing.
"""

import math

import pandas as pd


def compute_cohen_kappa(annotations: pd.DataFrame) -> float:
    """Compute Cohen's kappa on the complete rows of two-column `annotations`. NaN with fewer than two labels."""
    from sklearn.metrics import cohen_kappa_score  # slow to import

    complete_rows = annotations[(annotations != "").all(axis=1)]
    if complete_rows.stack().nunique() < 2:
        return math.nan
    first_labels, second_labels = complete_rows.to_numpy(str).T
    return float(cohen_kappa_score(first_labels, second_labels))


def compute_krippendorff_alpha(annotations: pd.DataFrame) -> float:
    """Compute nominal Krippendorff's alpha on the rows of `annotations` that have at least two annotators."""
    cells = annotations[(annotations != "").sum(axis=1) > 1].stack()
    labels = cells[cells != ""]
    if labels.nunique() < 2:
        return math.nan
    counts = pd.crosstab(labels.index.get_level_values(0), labels.to_numpy()).to_numpy()  # (segments, classes)
    annotator_counts = counts.sum(axis=1)
    class_totals = counts.sum(axis=0)
    observed_disagreement = ((annotator_counts**2 - (counts**2).sum(axis=1)) / (annotator_counts - 1)).sum()
    expected_disagreement = (class_totals.sum() ** 2 - (class_totals**2).sum()) / (class_totals.sum() - 1)
    return float(1 - observed_disagreement / expected_disagreement)
