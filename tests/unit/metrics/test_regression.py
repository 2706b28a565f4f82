"""The concordance correlation coefficient, against manually computed values."""

import numpy as np
import pytest

from speechbrain_ser.metrics.regression import compute_ccc

REFERENCE = np.array([[1.0] * 4, [2] * 4, [3] * 4])
PREDICTED = np.array([[1, 2, 3, 2], [2, 3, 2, 2], [3, 4, 1, 2]])  # columns: equal, shifted by 1, reversed, constant


def test_ccc_values():
    assert compute_ccc(REFERENCE, PREDICTED) == pytest.approx([1, (4 / 3) / (4 / 3 + 1), -1, 0])


def test_ccc_is_precise_for_large_ratings():
    assert compute_ccc(REFERENCE + 1e9, PREDICTED + 1e9)[1] == pytest.approx(4 / 7)
