"""The interface that calibration and target scaling share."""

import numpy as np
import pytest
import torch

from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.metrics.regression import TargetScaler

LOGITS = np.array([[0.5, -1.0], [2.0, 0.25]], np.float32)


@pytest.mark.parametrize(
    "transform", [Calibration([0.7, 0.3], 0.5, [0.2, 0.8]), TargetScaler([900.0, -1.0], [50.0, 0.5], [0.5, 2.0])]
)
def test_arrays_and_tensors_give_equal_values(transform):
    actual = transform.apply(torch.tensor(LOGITS))
    assert actual.dtype == torch.float32
    np.testing.assert_allclose(actual, transform.apply(LOGITS), rtol=1e-6)


@pytest.mark.parametrize("transform", [Calibration([0.7, 0.3]), TargetScaler([900.0, -1.0], [50.0, 0.5])])
@pytest.mark.parametrize("convert_array", [np.array, torch.tensor])
def test_conversion_to_logits_round_trips(transform, convert_array):
    predictions = transform.apply(convert_array(LOGITS))
    np.testing.assert_allclose(transform.apply(transform.convert_to_logits(predictions)), predictions, rtol=1e-6)
