"""Target scaling for ratings such as arousal, and Lin's concordance correlation coefficient (CCC)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, override

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats
from speechbrain_ser.errors import InputError
from speechbrain_ser.metrics.output_transform import Array, OutputTransform, Temperature, convert_like
from speechbrain_ser.metrics.significance import AdditiveMetric

MOMENT_COUNT = 6
RATING_DECIMAL_PLACES = 6


@dataclass(frozen=True)
class TargetScaler(OutputTransform):
    """Converts a model's standardized outputs to ratings.

    Arguments
    ---------
    means : list[float]
        The mean of each target in the training set.
    deviations : list[float]
        The standard deviation of each target in the training set.
    temperature : float or list[float]
        The divisor of the outputs, which undoes a fit's shrinkage towards the mean.
    """

    storage_key: ClassVar[str] = "scale"

    means: list[float]
    deviations: list[float]
    temperature: Temperature = 1.0

    @property
    def gains(self) -> Floats:
        """The factor from an output to a rating, of shape (targets,)."""
        return np.divide(self.deviations, self.temperature)

    @override
    def apply(self, logits: Array) -> Array:
        return logits * convert_like(self.gains, logits) + convert_like(self.means, logits)

    @override
    def convert_to_logits(self, predictions: Array) -> Array:
        return (predictions - convert_like(self.means, predictions)) / convert_like(self.deviations, predictions)

    @override
    def round_predictions(self, predictions: Array) -> Array:
        return predictions  # a linear transform does not amplify rounding errors

    @override
    def scale_tolerance(self, tolerance: float) -> Floats:
        return tolerance * np.abs(self.gains)

    @override
    def with_temperature(self, temperature: Temperature) -> Self:
        return replace(self, temperature=temperature)

    @override
    def with_class_priors(self, priors: Mapping[str, float] | None, output_names: Sequence[str]) -> Self:
        if priors:
            raise InputError(f"class_shares: this model has no classes. Its targets are {', '.join(output_names)}.")
        return self

    @override
    def get_expected_priors(self) -> None:
        return None


def get_prediction_column_names(targets: Sequence[str]) -> list[str]:
    """Return `predicted_<target>` for each of `targets`."""
    return [f"predicted_{target}" for target in targets]


def build_rating_columns(ratings: Floats, targets: Sequence[str]) -> dict[str, Floats]:
    """Split `ratings` of shape (segments, targets) into a `predicted_<target>` column for each of `targets`."""
    columns = ratings.T.round(RATING_DECIMAL_PLACES)
    return dict(zip(get_prediction_column_names(targets), columns, strict=True))


def _compute_moments(reference: Floats, predicted: Floats) -> Floats:
    """Return the terms whose sums determine CCC, of shape (segments, MOMENT_COUNT * targets)."""
    # Centering preserves the precision of large ratings.
    reference_mean = reference.mean(axis=0)
    x = reference - reference_mean
    y = predicted - reference_mean
    return np.hstack([np.ones_like(x), x, y, x * x, y * y, x * y])


def _compute_ccc_from_sums(sums: Floats) -> Floats:
    count, *moment_sums = np.split(sums, MOMENT_COUNT, axis=-1)
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (moment_sum / count for moment_sum in moment_sums)
    covariance = mean_xy - mean_x * mean_y
    denominator = mean_xx + mean_yy - 2 * mean_x * mean_y  # both variances, plus the squared difference of the means
    return 2 * covariance / np.where(denominator > 0, denominator, np.inf)


def compute_ccc(reference: Floats, predicted: Floats) -> Floats:
    """Compute the CCC of each column of `reference` and `predicted`, both of shape (segments, targets).

    1 is perfect agreement and 0 is chance. Unlike Pearson's correlation, CCC penalizes a wrong mean or variance.
    """
    return _compute_ccc_from_sums(_compute_moments(reference, predicted).sum(axis=0))


def _sum_moments(predictions: pd.DataFrame, group_column: str, targets: list[str]) -> Floats:
    reference = predictions[targets].to_numpy(float)
    predicted = predictions[get_prediction_column_names(targets)].to_numpy(float)
    moments = pd.DataFrame(_compute_moments(reference, predicted))
    return moments.groupby(predictions[group_column].to_numpy()).sum().to_numpy()


def _compute_mean_ccc(sums: Floats) -> Floats:
    return _compute_ccc_from_sums(sums).mean(axis=-1)


def create_mean_ccc_metric(targets: list[str]) -> AdditiveMetric:
    """Return the mean CCC over `targets`, as a metric that can be bootstrapped."""
    return AdditiveMetric(partial(_sum_moments, targets=targets), _compute_mean_ccc, (-1, 1))
