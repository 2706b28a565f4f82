"""Conversion between a task's predictions, arrays and table columns."""

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser import Prediction
from speechbrain_ser.tasks import ClassificationTask, RegressionTask

TASKS = [ClassificationTask(["anger", "fear"]), RegressionTask(["arousal", "valence"])]


@pytest.mark.parametrize("task", TASKS)
def test_predictions_round_trip_through_a_table(task):
    prediction = task.create_prediction(np.array([0.25, 0.75]), None, np.zeros(1, np.float32))
    values = task.stack_predictions([prediction, Prediction(None, reason="silent")])
    table = pd.DataFrame(task.format_predictions(values))
    np.testing.assert_array_equal(task.get_predictions(table), [[0.25, 0.75], [np.nan, np.nan]])


@pytest.mark.parametrize("task", TASKS)
def test_empty_predictions_keep_their_columns(task):
    assert task.stack_predictions([]).shape == (0, 2)
