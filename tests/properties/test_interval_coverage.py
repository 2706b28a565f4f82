"""The bootstrap's coverage and the sign-flip test's false positive rate, by simulation.

SER_SIMULATION_TRIALS sets the number of trials.
"""

import os

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser.metrics import significance

TRIAL_COUNT = int(os.environ.get("SER_SIMULATION_TRIALS", "100"))
SPEAKER_COUNT = 30
TRUE_SCORE = 60


def sum_scores(table, group_column):
    group_indices = table[group_column].to_numpy()
    return np.column_stack([np.bincount(group_indices, table["score"].to_numpy()), np.bincount(group_indices)])


def compute_mean_score(sums):
    return sums[..., 0] / sums[..., 1]


# Linear in the speakers' scores, as UA is, and much faster to simulate.
MEAN_SCORE = significance.AdditiveMetric(sum_scores, compute_mean_score, (0, 100))


def simulate_system(generator, speaker_scores, seed_count, fold_count, fold_deviation):
    """Each seed adds an error to each speaker, and a shared error of `fold_deviation` to the speakers of a fold."""
    speakers = np.arange(SPEAKER_COUNT)
    folds = speakers % fold_count
    system_scores = speaker_scores + generator.normal(0, 2, SPEAKER_COUNT)
    tables = []
    for _ in range(seed_count):
        speaker_errors = generator.normal(0, 4, SPEAKER_COUNT)
        fold_errors = generator.normal(0, fold_deviation, fold_count)
        seed_errors = speaker_errors + fold_errors[folds]
        tables.append(pd.DataFrame({"speaker": speakers, "fold": folds, "score": system_scores + seed_errors}))
    return tables


def contains_value(interval, value):
    lower_bound, upper_bound = interval
    return lower_bound <= value <= upper_bound


@pytest.mark.parametrize(
    ("seed_count", "fold_count", "fold_deviation"),
    [(1, 5, 0), (2, 5, 0), (3, 5, 0), (5, 5, 0), (2, 5, 4), (3, 5, 4), (5, 5, 4), (2, 1, 4), (3, 1, 4), (5, 1, 4)],
)
def test_error_rates_are_nominal(seed_count, fold_count, fold_deviation, monkeypatch):
    monkeypatch.setattr(significance, "PERMUTATION_COUNT", 1000)
    monkeypatch.setattr(significance, "RESAMPLE_COUNT", 1000)
    monkeypatch.setattr(significance, "DRAWS_PER_BATCH", 1000)
    generator = np.random.default_rng(0)
    outcomes = []
    for _ in range(TRIAL_COUNT):
        speaker_scores = generator.normal(TRUE_SCORE, 5, SPEAKER_COUNT)
        first = simulate_system(generator, speaker_scores, seed_count, fold_count, fold_deviation)
        second = simulate_system(generator, speaker_scores, seed_count, fold_count, fold_deviation)
        interval = significance.compute_confidence_interval(MEAN_SCORE, first)
        result = significance.run_paired_test(MEAN_SCORE, first, second)
        outcomes.append([contains_value(interval, TRUE_SCORE), contains_value(result["ci95"], 0), result["p"] < 0.05])

    rates = np.mean(outcomes, axis=0)
    print(f"\n{seed_count} seeds, {fold_count} folds, fold deviation {fold_deviation}: {rates.round(3)}")
    score_coverage, difference_coverage, false_positive_rate = rates
    tolerance = 0.02 + 2 * np.sqrt(0.05 * 0.95 / TRIAL_COUNT)
    assert score_coverage == pytest.approx(0.95, abs=tolerance)
    assert difference_coverage == pytest.approx(0.95, abs=tolerance)
    assert false_positive_rate == pytest.approx(0.05, abs=tolerance)
