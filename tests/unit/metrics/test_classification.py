"""Classification metrics, against published and manually computed values."""

import numpy as np
import pytest

from speechbrain_ser.metrics.classification import (
    compute_class_metrics,
    compute_metrics,
    detect_collapse,
    summarize_predictions,
)
from tests.support.prediction_tables import create_prediction_table

# The confusion matrices of the paper's Figure 4, by the UA that it reports for them.
PUBLISHED_CONFUSION_MATRICES = {
    55.8: [[328, 127, 258, 343], [58, 566, 419, 13], [102, 261, 652, 41], [115, 22, 107, 812]],
    68.8: [[716, 70, 88, 182], [42, 731, 283, 0], [33, 443, 570, 10], [29, 34, 104, 889]],
    73.1: [[681, 110, 81, 184], [27, 705, 295, 29], [24, 227, 760, 45], [44, 32, 39, 941]],
}
IMBALANCED_CONFUSION_MATRIX = np.array([[9, 0, 0], [2, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(("published_ua", "confusion"), PUBLISHED_CONFUSION_MATRICES.items())
def test_ua_matches_the_paper(published_ua, confusion):
    assert round(compute_metrics(np.array(confusion))["ua"], 1) == published_ua


def test_metrics_with_imbalanced_classes():
    expected = {
        "ua": 100 * 2 / 3,
        "wa": 100 * 10 / 12,
        "macro_f1": (90 + 50) / 2,
        "weighted_f1": (9 * 90 + 3 * 50) / 12,
    }
    assert compute_metrics(IMBALANCED_CONFUSION_MATRIX) == pytest.approx(expected)


def test_class_metrics():
    expected = {"recall": 100 / 3, "precision": 100, "f1": 50, "support": 3}
    assert compute_class_metrics(IMBALANCED_CONFUSION_MATRIX, "abc")["b"] == pytest.approx(expected)


def test_expected_calibration_error():
    table = create_prediction_table("1234", "aaab", "aaaa")
    table = table.assign(p_a=[0.95, 0.95, 0.65, 0.65], p_b=[0.05, 0.05, 0.35, 0.35])
    assert summarize_predictions(table, ["a", "b"])["ece"] == pytest.approx((0.05 + 0.15) / 2)


def test_constant_predictions_are_a_collapse():
    assert "one class" in detect_collapse(np.array([[50, 0], [49, 1]]))


def test_chance_level_is_a_collapse():
    warning = detect_collapse(np.array([[26, 24], [25, 25]]))
    assert "its UA is 51.0, and random guessing among 2 classes gives 50.0 with a standard error of 5.0" in warning


def test_majority_class_is_not_a_collapse():
    assert detect_collapse(np.array([[970, 0], [10, 20]])) is None
