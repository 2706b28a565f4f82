"""Selection of the task for a dataset, a finished run or a saved model."""

from collections.abc import Mapping
from typing import Any

from speechbrain_ser.config.settings import TaskSettings
from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.metrics.regression import TargetScaler
from speechbrain_ser.tasks.base import Task
from speechbrain_ser.tasks.classification import ClassificationTask
from speechbrain_ser.tasks.regression import RegressionTask


def create_task(labels: list[str], targets: list[str], settings: TaskSettings | None = None) -> Task:
    """Create a task with `settings`: regression of `targets` if there are any, otherwise classification of `labels`."""
    settings = settings or TaskSettings()
    if targets:
        return RegressionTask(targets, settings)
    return ClassificationTask(labels, settings)


def restore_task(results: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Task:
    """Create the task of a finished run from its `results` (the content of `metrics.json`) and its `settings`."""
    valid_metric = (settings or {}).get("valid_metric", "ua")
    return create_task(results["labels"], results.get("targets", []), TaskSettings(valid_metric=valid_metric))


def create_model_task(output_names: list[str], output_transform: OutputTransform) -> Task:
    """Create the task of a trained model from its `output_names` and its `output_transform`."""
    if isinstance(output_transform, TargetScaler):
        return RegressionTask(output_names)
    return ClassificationTask(output_names)


def restore_output_transform(stored_description: Mapping[str, Any]) -> OutputTransform:
    """Create the output transform in `stored_description`, the content of `model.json`."""
    if TargetScaler.storage_key in stored_description:
        return TargetScaler(**stored_description[TargetScaler.storage_key])
    return Calibration(**stored_description[Calibration.storage_key])
