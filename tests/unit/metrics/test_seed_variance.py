"""Intervals and paired tests account for the variance between seeds."""

import numpy as np
import pandas as pd

from speechbrain_ser.metrics.classification import UA
from speechbrain_ser.metrics.significance import compute_confidence_interval, run_paired_test

SEGMENT_IDS = np.arange(600)
REFERENCES = pd.DataFrame({"ID": SEGMENT_IDS, "speaker": SEGMENT_IDS // 60, "label": SEGMENT_IDS % 2})


def simulate_seeds(generator, mean_accuracy, accuracy_deviation):
    """Return the predictions of three seeds, each with its own random accuracy."""
    uniform_draws = generator.random((3, len(REFERENCES)))
    is_correct_by_seed = uniform_draws < generator.normal(mean_accuracy, accuracy_deviation, (3, 1))
    return [REFERENCES.assign(predicted=REFERENCES["label"] ^ ~is_correct) for is_correct in is_correct_by_seed]


def test_seed_variance_is_not_significant():
    """Both systems are the same recipe, yet single seeds often differ significantly."""
    generator = np.random.default_rng(0)
    single_seed_rejections = 0
    multi_seed_rejections = 0
    for _ in range(20):
        first_system = simulate_seeds(generator, 0.65, 0.1)
        second_system = simulate_seeds(generator, 0.65, 0.1)
        single_seed_rejections += run_paired_test(UA, first_system[:1], second_system[:1])["p"] < 0.05
        multi_seed_rejections += run_paired_test(UA, first_system, second_system)["p"] < 0.05
    assert single_seed_rejections >= 8
    assert multi_seed_rejections <= 1


def test_true_difference_is_significant():
    generator = np.random.default_rng(0)
    result = run_paired_test(UA, simulate_seeds(generator, 0.6, 0.01), simulate_seeds(generator, 0.8, 0.01))
    lower_bound, upper_bound = result["ci95"]
    assert result["p"] < 0.05
    assert 0 < lower_bound < 20 < upper_bound


def test_interval_is_clipped_at_100():
    references = pd.DataFrame({"ID": range(20), "speaker": [0, 1, 2, 3, 4] * 4, "label": ["a", "b"] * 10})
    seed_predictions = [
        references.assign(predicted=references["label"].mask(references["ID"] < error_count, "c"))
        for error_count in (0, 0, 6)
    ]
    lower_bound, upper_bound = compute_confidence_interval(UA, seed_predictions)
    assert 0 <= lower_bound < 70
    assert upper_bound == 100
