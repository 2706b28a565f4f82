"""The interface of a task: how a model's outputs are trained, calibrated, stored and scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Integers, Samples
from speechbrain_ser.config.settings import TaskSettings
from speechbrain_ser.metrics.output_transform import Array, OutputTransform, Temperature
from speechbrain_ser.metrics.significance import AdditiveMetric
from speechbrain_ser.prediction import Prediction

type CostFunction = Callable[[Array, Array], Array]
type RowSelection = Integers | slice

ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Task(ABC):
    """Defines what a model's outputs mean.

    A model computes `logits`, and its output transform converts them to `values`: class probabilities or ratings.
    Both have shape (segments, outputs). A `predictions` table holds the values beside the reference annotations.

    Arguments
    ---------
    output_names : list[str]
        The class labels or the regression targets, in the order of the model's outputs.
    settings : TaskSettings
        The recipe's options for class weighting, calibration and model selection.
    training_set : pd.DataFrame
        The segments that determine the class priors or the target scale. See `with_training_set`.
    """

    output_names: list[str]
    settings: TaskSettings = field(default_factory=TaskSettings)
    training_set: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    name: ClassVar[str]  # "classification" or "regression"
    output_key: ClassVar[str]  # the JSON key of `output_names`: "labels" or "targets"
    values_name: ClassVar[str]  # "probabilities" or "ratings"
    primary_metric: ClassVar[str]  # the metric that has a confidence interval
    decimal_places: ClassVar[int]  # for displaying a metric
    # The function of `torch.nn.functional` that replaces the default `compute_cost`. None keeps that default.
    default_cost_name: ClassVar[str | None]

    def with_training_set(self, training_set: pd.DataFrame) -> Self:
        """Return a copy whose class priors or target scale come from the segments of `training_set` alone."""
        return replace(self, training_set=training_set)

    # Outputs

    @property
    def class_names(self) -> list[str]:
        """The class labels. Empty for regression."""
        return []

    @property
    def target_names(self) -> list[str]:
        """The regression targets. Empty for classification."""
        return []

    @property
    @abstractmethod
    def target_columns(self) -> list[str]:
        """The columns that hold the reference annotations."""

    @abstractmethod
    def find_labels(self, segments: pd.DataFrame) -> set[str]:
        """Return the class labels that occur in `segments`. Empty for regression."""

    @abstractmethod
    def require_classes(self, message: str) -> None:
        """Raise `InputError(message)` unless the outputs are classes."""

    # Training

    @abstractmethod
    def encode_targets(self, segments: pd.DataFrame) -> Floats:
        """Return the training targets of `segments`, of shape (segments, outputs)."""

    def encode_ridge_targets(self, segments: pd.DataFrame) -> Floats:
        """Return the least-squares targets of `segments`, of shape (segments, outputs)."""
        return self.encode_targets(segments)

    def compute_sample_weights(self, segments: pd.DataFrame, training_rows: RowSelection = ALL_ROWS) -> Floats:
        """Return a weight for each row of `segments`, normalized to a mean of 1 over `training_rows`."""
        weights = np.asarray(segments.get("weight", np.ones(len(segments))), float)
        return weights / weights[training_rows].mean()

    @abstractmethod
    def compute_loss(self, cost_function: CostFunction, logits: Array, targets: Array, weights: Array) -> Array:
        """Compute the weighted loss of a batch.

        Arguments
        ---------
        cost_function : CostFunction
            The recipe's `compute_cost`, which returns a mean over rows. It receives log-probabilities and class
            indices for classification, and outputs and standardized ratings for regression.
        logits : torch.Tensor
            Shape (batch, outputs).
        targets : torch.Tensor
            The result of `encode_targets`, of shape (batch, outputs).
        weights : torch.Tensor
            The result of `compute_sample_weights`, of shape (batch,).

        Returns
        -------
        torch.Tensor
            A scalar.
        """

    @abstractmethod
    def compute_validation_loss(self, values: Floats, segments: pd.DataFrame) -> float:
        """Return the loss of the predicted `values` against the annotations of `segments`."""

    def scale_loss_tolerance(self, tolerance: float) -> float:
        """Convert `tolerance` from log loss to the unit of the loss that `fit_temperature` returns."""
        return tolerance

    # Calibration

    @abstractmethod
    def fit_temperature(self, logits: Floats, segments: pd.DataFrame) -> tuple[Temperature, float]:
        """Return the best temperature for the held-out `logits` of `segments`, and the loss for model selection."""

    @abstractmethod
    def create_output_transform(self, temperature: Temperature = 1.0) -> OutputTransform:
        """Create the transform, with `temperature`, of a model that was fitted on the training set."""

    @abstractmethod
    def create_ensemble_transform(
        self, member_transforms: Sequence[OutputTransform], weights: Sequence[float]
    ) -> OutputTransform:
        """Create the uncalibrated transform of an ensemble from its `member_transforms` and their `weights`."""

    @abstractmethod
    def convert_to_logits(self, values: Floats) -> Floats:
        """Return the logits that give `values` at a temperature of 1."""

    # Predictions

    @abstractmethod
    def create_prediction(self, values: Floats, text: str | None, embedding: Samples) -> Prediction:
        """Create the result for one segment from its `values` of shape (outputs,), its `text` and its `embedding`."""

    def stack_predictions(self, predictions: Sequence[Prediction]) -> Floats:
        """Return the values of `predictions`, of shape (segments, outputs). A rejected segment's row is NaN."""
        values = np.full((len(predictions), len(self.output_names)), np.nan)
        for row, prediction in enumerate(predictions):
            values_by_name = prediction.probabilities or prediction.ratings
            if values_by_name:
                values[row] = list(values_by_name.values())
        return values

    @abstractmethod
    def format_predictions(self, values: Floats) -> dict[str, Any]:
        """Split `values` into table columns: `predicted` and `p_<label>`, or `predicted_<target>`."""

    def build_prediction_columns(self, logits: Floats, output_transform: OutputTransform) -> dict[str, Any]:
        """Apply `output_transform` to `logits`, and return the columns of `format_predictions`."""
        return self.format_predictions(output_transform.apply(logits))

    @abstractmethod
    def get_column_name(self, output_name: str) -> str:
        """Return the name of the column that holds the predicted value of `output_name`."""

    @property
    @abstractmethod
    def tier_columns(self) -> dict[str, str]:
        """The prediction column that each tier of an annotation file shows, by tier name."""

    def get_predictions(self, predictions: pd.DataFrame) -> Floats:
        """Return the values in the table `predictions`, of shape (segments, outputs)."""
        column_names = [self.get_column_name(name) for name in self.output_names]
        return predictions[column_names].to_numpy(float)

    # Metrics

    @property
    def selection_metric(self) -> str:
        """The metric by which epochs and runs are selected."""
        return self.primary_metric

    @property
    @abstractmethod
    def metric_titles(self) -> dict[str, str]:
        """The display titles by metric key, with the primary metric first."""

    @property
    @abstractmethod
    def metric(self) -> AdditiveMetric:
        """The primary metric, in the form that confidence intervals and paired tests take."""

    @abstractmethod
    def compute_metrics(self, predictions: pd.DataFrame) -> dict[str, float]:
        """Return the scalar metrics of the table `predictions`, by metric key."""

    def compute_group_metrics(self, predictions: pd.DataFrame) -> dict[str, Any]:
        """Return the segment count and the metrics of `predictions`, the rows of one group such as a speaker."""
        return {"segments": len(predictions), **self.compute_metrics(predictions)}

    def compute_comparable_metrics(self, predictions: pd.DataFrame) -> dict[str, Any]:
        """Return `compute_group_metrics` over the outputs that `predictions` has references for, whatever the model."""
        return self.compute_group_metrics(predictions)

    @abstractmethod
    def summarize_predictions(self, predictions: pd.DataFrame) -> dict[str, Any]:
        """Return the entries of `metrics.json` for `predictions`: metrics, intervals and per-output metrics."""

    @abstractmethod
    def get_output_metrics(self, results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the metrics of each class or target in `results`, which `summarize_predictions` returned."""

    @abstractmethod
    def get_collapse_warning(self, predictions: pd.DataFrame) -> str | None:
        """Return a warning if `predictions` are no better than chance, otherwise None."""

    @abstractmethod
    def rank_errors(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Return the incorrect rows of `predictions`, with the most confident or largest error first."""


def compute_weighted_cost(
    cost_function: CostFunction, inputs: Array, targets: Array, weights: Array, batch_size: int
) -> Array:
    """Apply per-row weights to a cost function that returns an unweighted mean.

    Arguments
    ---------
    cost_function : CostFunction
        It is called once for each distinct weight, with the rows that have that weight.
    inputs : torch.Tensor
        The first argument of `cost_function`, of shape (rows, outputs).
    targets : torch.Tensor
        The second argument of `cost_function`, with one entry for each row.
    weights : torch.Tensor
        Shape (rows,).
    batch_size : int
        The divisor of the weighted sum over rows.

    Returns
    -------
    torch.Tensor
        A scalar.
    """
    total_cost = 0
    for weight in weights.unique():
        mask = weights == weight
        group_cost = weight * cost_function(inputs[mask], targets[mask])
        total_cost = total_cost + group_cost * (mask.float().sum() / batch_size)
    return total_cost
