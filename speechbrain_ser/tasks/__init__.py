"""Classification and regression. Other packages call a `Task` instead of testing which of the two they have."""

from speechbrain_ser.tasks.base import Task
from speechbrain_ser.tasks.classification import ClassificationTask
from speechbrain_ser.tasks.factory import create_model_task, create_task, restore_output_transform, restore_task
from speechbrain_ser.tasks.regression import RegressionTask

__all__ = [
    "ClassificationTask",
    "RegressionTask",
    "Task",
    "create_model_task",
    "create_task",
    "restore_output_transform",
    "restore_task",
]
