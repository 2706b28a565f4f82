"""Conversion of logits to probabilities: temperature scaling, class prior correction and late fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from speechbrain_ser.arrays import Floats
from speechbrain_ser.errors import InputError, format_suggestion
from speechbrain_ser.metrics.output_transform import Array, OutputTransform, Temperature, convert_like
from speechbrain_ser.storage.tables import normalize_name

MIN_PROBABILITY = 1e-12
MIN_MEMBER_WEIGHT = 1e-6
PRIOR_SUM_TOLERANCE = 0.01
STORED_PROBABILITY_STEP = 1e-8  # predictions.csv has 8 decimal places
LOG_TEMPERATURE_RANGE = (-6.0, 5.0)


@dataclass(frozen=True)
class Calibration(OutputTransform):
    """Converts logits to class probabilities, with temperature scaling and class prior correction.

    Arguments
    ---------
    training_shares : list[float]
        The class priors that the logits assume, one for each class.
    temperature : float
        The divisor of the logits.
    expected_shares : list[float] or None
        The class priors to assume instead. None keeps `training_shares`.
    """

    storage_key: ClassVar[str] = "calibration"

    training_shares: list[float]
    temperature: Temperature = 1.0
    expected_shares: list[float] | None = None

    @property
    def class_priors(self) -> list[float]:
        """The class priors that the probabilities assume."""
        return self.expected_shares or self.training_shares

    @property
    def logit_offsets(self) -> Floats:
        """The log ratio of `class_priors` to `training_shares`, of shape (classes,)."""
        return np.log(np.divide(self.class_priors, self.training_shares))

    @override
    def apply(self, logits: Array) -> Array:
        return _compute_softmax(logits / self.temperature + convert_like(self.logit_offsets, logits))

    @override
    def convert_to_logits(self, predictions: Array) -> Array:
        return compute_log(predictions)

    @override
    def round_predictions(self, predictions: Array) -> Array:
        # An ensemble's temperature is fitted on rounded probabilities, and can amplify the smallest ones.
        return (predictions / STORED_PROBABILITY_STEP).round() * STORED_PROBABILITY_STEP

    @override
    def scale_tolerance(self, tolerance: float) -> float:
        return tolerance

    @override
    def with_temperature(self, temperature: Temperature) -> Self:
        return replace(self, temperature=temperature)

    @override
    def with_class_priors(self, priors: Mapping[str, float] | None, output_names: Sequence[str]) -> Self:
        if not priors:
            return self
        return replace(self, expected_shares=complete_class_priors(priors, output_names))

    @override
    def get_expected_priors(self) -> list[float] | None:
        return self.expected_shares


def complete_class_priors(priors: Mapping[str, float], labels: Sequence[str]) -> list[float]:
    """Return one prior for each of `labels`. Labels that `priors` omits divide the remainder equally."""
    priors = {normalize_name(label): prior for label, prior in priors.items()}
    for label in priors:
        if label not in labels:
            raise InputError(f"class_shares: there is no label '{label}'.{format_suggestion(label, labels)}")

    remainder = 1 - sum(priors.values())
    omitted_count = len(labels) - len(priors)
    has_invalid_sum = remainder <= 0 if omitted_count else abs(remainder) > PRIOR_SUM_TOLERANCE
    if not min(priors.values()) > 0 or has_invalid_sum:
        raise InputError(
            f"class_shares: the values must be above 0 and add up to 1, or to less if labels are omitted. Got {priors}."
        )
    default_prior = remainder / max(omitted_count, 1)
    return [priors.get(label, default_prior) for label in labels]


def get_class_priors(transform: OutputTransform) -> list[float]:
    """Return the class priors that `transform` assumes. It must belong to a classification model."""
    if not isinstance(transform, Calibration):
        raise TypeError(f"{type(transform).__name__} has no class priors")
    return transform.class_priors


def average_class_priors(transforms: Sequence[OutputTransform], weights: Sequence[float]) -> list[float]:
    """Return the mean of the class priors that an ensemble's member `transforms` assume, weighted by `weights`."""
    member_priors = [get_class_priors(transform) for transform in transforms]
    return np.average(member_priors, axis=0, weights=weights).tolist()


def compute_log(values: Array) -> Array:
    """Return the natural logarithm of `values`, an array or a tensor."""
    return np.log(values) if isinstance(values, np.ndarray) else values.log()


def log_softmax(logits: Floats) -> Floats:
    """Return float64 log-probabilities for `logits` of shape (segments, classes)."""
    shifted_logits = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted_logits - np.log(np.exp(shifted_logits).sum(axis=1, keepdims=True))


def _compute_softmax(logits: Array) -> Array:
    return np.exp(log_softmax(logits)) if isinstance(logits, np.ndarray) else logits.softmax(-1)


def fit_temperature(logits: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """Find the temperature that minimizes the log loss of held-out logits.

    Arguments
    ---------
    logits : Floats
        Shape (segments, classes).
    targets : Floats
        The target distributions, of shape (segments, classes). Each row sums to 1.
    weights : Floats
        The sample weights, of shape (segments,).

    Returns
    -------
    temperature : float
        The divisor of the logits.
    loss : float
        The weighted mean log loss at that temperature.
    """
    from scipy.optimize import minimize_scalar

    row_count, class_count = logits.shape
    # Platt's smoothing: a few held-out rows that are all correct must not yield probabilities of 1.
    smoothed_targets = (targets * row_count + 1 / class_count) / (row_count + 1)

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / np.exp(log_temperature))
        log_likelihoods = (smoothed_targets * log_probabilities).sum(axis=1)
        return -float((weights * log_likelihoods).mean())

    optimum = minimize_scalar(compute_loss, bounds=LOG_TEMPERATURE_RANGE, method="bounded")
    return float(np.exp(optimum.x)), float(optimum.fun)


def fuse_predictions(predictions: Sequence[Array], input_masks: Sequence[Array], weights: Sequence[float]) -> Array:
    """Compute the weighted mean of an ensemble's predictions, for arrays or tensors.

    Arguments
    ---------
    predictions : Sequence[Array]
        For each member, its probabilities or ratings, of shape (segments, outputs).
    input_masks : Sequence[Array]
        For each member, a mask of shape (segments,) that is 0 where it has no input, such as an empty transcript.
    weights : Sequence[float]
        The weight of each member.

    Returns
    -------
    Array
        Shape (segments, outputs). Probabilities are above 0, so their logarithm is finite.
    """
    row_weights = [
        mask[:, None] * (weight + MIN_MEMBER_WEIGHT) + MIN_PROBABILITY
        for mask, weight in zip(input_masks, weights, strict=True)
    ]
    weighted_sum = sum(weight * values for weight, values in zip(row_weights, predictions, strict=True))
    return weighted_sum / sum(row_weights) + MIN_PROBABILITY
