"""Alert scores, and the threshold that gives a requested false alert rate on calm calls."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speechbrain_ser.arrays import Floats
from speechbrain_ser.errors import InputError, format_suggestion

ALERT_LABEL_PATTERN = re.compile(r"fear.*|anger|angry|ang|fea|peur|col[eè]re")
MIN_CALM_SEGMENT_COUNT = 30
TAIL_SCORE_COUNT = 10  # the number of highest scores from which a rate too low to observe is extrapolated
CURVE_POINT_COUNT = 60
RESAMPLE_COUNT = 2000
LOG_EPSILON = 1e-30


@dataclass(frozen=True)
class AlertThreshold:
    """A segment raises an alert when its score, the log-odds of `labels`, is above `threshold`.

    Arguments
    ---------
    labels : list[str]
        The classes that raise an alert.
    threshold : float
        In log-odds.
    per_hour : float
        The requested number of false alerts per hour.
    per_hour_ci95 : list[float]
        The 95% confidence interval of the false alerts per hour at `threshold`.
    hours : float
        The total duration of the calm calls.
    calls : int
        The number of calm calls.
    curve : list[list[float]]
        Pairs of a threshold and the false alerts per hour that it gave.
    """

    labels: list[str]
    threshold: float
    per_hour: float
    per_hour_ci95: list[float]
    hours: float
    calls: int
    curve: list[list[float]]

    def format_summary(self) -> str:
        """Return the description of this threshold that model cards and stored analyses contain."""
        lower_bound, upper_bound = self.per_hour_ci95
        summary = (
            f"Alerts for {' and '.join(self.labels)} are set for {self.per_hour:g} false ones an hour "
            f"(95% interval {lower_bound:.1f} to {upper_bound:.1f}), "
            f"from {60 * self.hours:,.0f} minutes of {self.calls} calm calls."
        )
        if self.per_hour * self.hours < 1:
            summary += " That is too little to observe this rate, so it is extrapolated."
        return summary


def resolve_alert_labels(requested_labels: Sequence[str] | None, labels: list[str], option_name: str) -> list[str]:
    """Select the labels that raise an alert.

    Arguments
    ---------
    requested_labels : Sequence[str] or None
        The user's selection, in any letter case. None selects the model's labels for fear and anger.
    labels : list[str]
        The model's labels.
    option_name : str
        The command-line option to name in an error message.

    Returns
    -------
    list[str]
        A sorted subset of `labels`.
    """
    if not requested_labels:
        return sorted({label for label in labels if ALERT_LABEL_PATTERN.fullmatch(label)})
    alert_labels = sorted({label.lower() for label in requested_labels})
    for label in alert_labels:
        if label not in labels:
            raise InputError(f"{option_name}: the model has no label '{label}'.{format_suggestion(label, labels)}")
    return alert_labels


def compute_alert_scores(probabilities: Floats, labels: Sequence[str], alert_labels: Sequence[str]) -> Floats:
    """Return the log-odds of `alert_labels` for each row of `probabilities`, whose columns are `labels`."""
    is_alert_label = np.isin(labels, alert_labels)
    alert_probability = probabilities[:, is_alert_label].sum(axis=1)
    other_probability = probabilities[:, ~is_alert_label].sum(axis=1)
    return np.log(alert_probability + LOG_EPSILON) - np.log(other_probability + LOG_EPSILON)


def _select_threshold(descending_scores: Floats, expected_alert_count: float) -> float:
    # New calm calls of the same duration are expected to exceed the k-th highest score k times.
    rank = math.floor(expected_alert_count)
    if rank:
        return descending_scores[rank - 1]
    # Below one alert, extrapolate with an exponential tail.
    tail_scale = (descending_scores[:TAIL_SCORE_COUNT] - descending_scores[TAIL_SCORE_COUNT]).mean()
    return descending_scores[0] - tail_scale * math.log(expected_alert_count)


def _compute_rate_interval(call_scores: Sequence[Floats], call_hours: Sequence[float], threshold: float) -> list[float]:
    """Return the 95% confidence interval of the alerts per hour at `threshold`."""
    from scipy.stats import gamma

    alert_counts = np.array([(scores >= threshold).sum() for scores in call_scores])
    min_count = gamma.ppf(0.025, alert_counts.sum()) if alert_counts.any() else 0
    max_count = gamma.ppf(0.975, alert_counts.sum() + 1)
    poisson_bounds = np.array([min_count, max_count]) / sum(call_hours)

    # Alerts cluster in a few calls, which the Poisson interval ignores, so also bootstrap over calls.
    call_count = len(call_hours)
    multiplicities = np.random.default_rng(0).multinomial(
        call_count, np.full(call_count, 1 / call_count), RESAMPLE_COUNT
    )
    resampled_rates = multiplicities @ alert_counts / (multiplicities @ call_hours)
    bounds = [*poisson_bounds, *np.percentile(resampled_rates, [2.5, 97.5])]
    return [float(min(bounds)), float(max(bounds))]


def fit_alert_threshold(
    labels: list[str], call_scores: Sequence[Floats], call_hours: Sequence[float], per_hour: float
) -> AlertThreshold:
    """Find the threshold that gives a false alert rate on calm calls.

    Arguments
    ---------
    labels : list[str]
        The classes that raise an alert.
    call_scores : Sequence[Floats]
        For each calm call, the alert scores of its segments.
    call_hours : Sequence[float]
        The duration of each calm call, in hours.
    per_hour : float
        The requested number of false alerts per hour.

    Returns
    -------
    AlertThreshold
        The threshold, with the confidence interval of its rate.
    """
    descending_scores = np.sort(np.concatenate(call_scores))[::-1]
    segment_count = len(descending_scores)
    total_hours = sum(call_hours)
    expected_alert_count = per_hour * total_hours
    if segment_count < max(MIN_CALM_SEGMENT_COUNT, expected_alert_count):
        raise InputError(
            f"The calm calls contain {segment_count} speech segments: too few for {per_hour:g} false alerts per hour. "
            "Pass more calls."
        )
    threshold = _select_threshold(descending_scores, expected_alert_count)
    ranks = np.unique(np.geomspace(1, segment_count, CURVE_POINT_COUNT).round().astype(int))
    return AlertThreshold(
        labels=labels,
        threshold=float(threshold),
        per_hour=per_hour,
        per_hour_ci95=_compute_rate_interval(call_scores, call_hours, threshold),
        hours=total_hours,
        calls=len(call_hours),
        curve=[[float(descending_scores[rank - 1]), float(rank / total_hours)] for rank in ranks],
    )
