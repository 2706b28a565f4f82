"""Classification metrics against scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

from speechbrain_ser.metrics.classification import compute_confusion_matrix, compute_metrics


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    reference, predicted = np.random.default_rng(seed).choice(5, (2, 60), p=[0.5, 0.2, 0.1, 0.1, 0.1])
    actual = compute_metrics(compute_confusion_matrix(reference, predicted, 5))
    assert actual["ua"] == pytest.approx(100 * balanced_accuracy_score(reference, predicted))
    for average in ("macro", "weighted"):
        assert actual[f"{average}_f1"] == pytest.approx(100 * f1_score(reference, predicted, average=average))
