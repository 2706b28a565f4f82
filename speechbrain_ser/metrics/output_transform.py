"""The interface from a model's logits to its predictions, for NumPy arrays and torch tensors alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from speechbrain_ser.arrays import Floats

# A NumPy array or a torch tensor. This package does not import torch, so it cannot name the tensor type.
type Array = Any

# One value, or for regression one value for each target.
type Temperature = float | list[float]


def convert_like(values: ArrayLike, reference: Array) -> Array:
    """Convert `values` to an array, or to a tensor with the dtype and device of `reference` if that is a tensor."""
    array = np.asarray(values)
    if isinstance(reference, np.ndarray):
        return array
    return reference.new_tensor(array.tolist())


class OutputTransform(ABC):
    """Converts logits to predictions: class probabilities, or ratings in the units of the training data.

    Subclasses are frozen dataclasses, whose fields `model.json` stores under `storage_key`.
    """

    storage_key: ClassVar[str]
    temperature: Temperature

    @abstractmethod
    def apply[Values: Array](self, logits: Values) -> Values:
        """Convert `logits` of shape (segments, outputs) to predictions of the same shape."""

    @abstractmethod
    def convert_to_logits[Values: Array](self, predictions: Values) -> Values:
        """Return the logits that give `predictions` at a temperature of 1 and under the training class priors."""

    @abstractmethod
    def round_predictions[Values: Array](self, predictions: Values) -> Values:
        """Round an ensemble member's `predictions` as `predictions.csv` does, where that affects the ensemble."""

    @abstractmethod
    def scale_tolerance(self, tolerance: float) -> float | Floats:
        """Convert `tolerance` from probabilities or standardized ratings to the unit of each prediction."""

    @abstractmethod
    def with_temperature(self, temperature: Temperature) -> Self:
        """Return a copy that divides logits by `temperature`."""

    @abstractmethod
    def with_class_priors(self, priors: Mapping[str, float] | None, output_names: Sequence[str]) -> Self:
        """Return a copy that assumes `priors`, a fraction for some of `output_names`; or self if `priors` is None."""

    @abstractmethod
    def get_expected_priors(self) -> list[float] | None:
        """Return the class priors that replace those of the training set, or None if there are none."""
