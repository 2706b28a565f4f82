"""Application of a model's stored alert threshold to its probabilities."""

from dataclasses import dataclass

import numpy as np

from speechbrain_ser.arrays import Floats
from speechbrain_ser.metrics.alerts import AlertThreshold, compute_alert_scores
from speechbrain_ser.metrics.calibration import get_class_priors
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.models.description import ModelDescription


@dataclass(frozen=True)
class AlertDetector:
    """Scores probabilities under the class priors that the threshold was fitted with.

    Overriding a model's class priors therefore changes its probabilities, but not its alerts.

    Arguments
    ---------
    alert_threshold : AlertThreshold
        The model's stored threshold.
    labels : list[str]
        The model's class labels.
    prior_ratios : Floats
        The stored class priors divided by those that the probabilities assume, of shape (classes,).
    """

    alert_threshold: AlertThreshold
    labels: list[str]
    prior_ratios: Floats

    def compute_scores(self, probabilities: Floats) -> Floats:
        """Return the alert score of each row of `probabilities`, of shape (segments, classes)."""
        return compute_alert_scores(probabilities * self.prior_ratios, self.labels, self.alert_threshold.labels)

    def detect_alert(self, probabilities: Floats) -> bool:
        """Return whether one segment's `probabilities`, of shape (classes,), exceed the threshold."""
        (score,) = self.compute_scores(probabilities[np.newaxis])
        return bool(score > self.alert_threshold.threshold)


def create_alert_detector(description: ModelDescription, output_transform: OutputTransform) -> AlertDetector | None:
    """Create the detector for the model in `description`, run with `output_transform`. None without a threshold."""
    if description.alert_threshold is None:
        return None
    prior_ratios = np.divide(get_class_priors(description.output_transform), get_class_priors(output_transform))
    return AlertDetector(description.alert_threshold, description.output_names, prior_ratios)
