"""Fitting an alert threshold to a false alert rate."""

import numpy as np
import pytest

from speechbrain_ser import InputError
from speechbrain_ser.metrics.alerts import fit_alert_threshold

# The scores 0 to 99, interleaved over ten calls of half an hour.
SCORES = [np.arange(call_index, 100, 10.0) for call_index in range(10)]
HOURS = [0.5] * 10


def test_threshold_has_poisson_interval():
    threshold = fit_alert_threshold(["fear"], SCORES, HOURS, 2)
    assert threshold.threshold == 90
    # Ten alerts in five hours. The exact Poisson interval for a count of 10 is 4.80 to 18.39.
    assert threshold.per_hour_ci95 == pytest.approx([0.959, 3.678], abs=1e-3)


def test_clustered_alerts_widen_interval():
    threshold = fit_alert_threshold(["fear"], np.arange(100.0).reshape(10, 10), HOURS, 2)
    assert threshold.per_hour_ci95 == pytest.approx([0, 6])
    assert "extrapolated" not in threshold.format_summary()


def test_low_rate_is_extrapolated():
    threshold = fit_alert_threshold(["fear"], SCORES, HOURS, 0.1)
    # The ten highest scores exceed the eleventh by 5.5 on average, and half an alert is expected.
    assert threshold.threshold == pytest.approx(99 + 5.5 * np.log(2))
    assert "extrapolated" in threshold.format_summary()


def test_too_few_segments_are_rejected():
    with pytest.raises(InputError, match="too few"):
        fit_alert_threshold(["fear"], SCORES[:2], HOURS[:2], 2)


def test_rate_generalizes_to_new_calls():
    rng = np.random.default_rng(0)
    true_rates = []
    is_covered = []
    for _ in range(200):
        threshold = fit_alert_threshold(["fear"], rng.exponential(size=(20, 100)), [0.1] * 20, 5)
        true_rate = 1000 * np.exp(-threshold.threshold)
        lower_bound, upper_bound = threshold.per_hour_ci95
        true_rates.append(true_rate)
        is_covered.append(lower_bound <= true_rate <= upper_bound)
    assert np.mean(true_rates) == pytest.approx(5, rel=0.06)
    assert np.mean(is_covered) >= 0.95
