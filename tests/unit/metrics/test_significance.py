"""Confidence intervals and paired tests, against manually computed values."""

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser.metrics.classification import UA
from speechbrain_ser.metrics.regression import create_mean_ccc_metric
from speechbrain_ser.metrics.significance import _estimate_seed_variance, compute_confidence_interval, run_paired_test
from tests.support.prediction_tables import create_prediction_table

TWO_SPEAKERS = "1" * 200 + "2" * 200


def create_fold_predictions(correct_counts):
    """Create five folds of two speakers. Of a speaker's 20 segments, the fold's `correct_counts` are correct."""
    rows = np.arange(200)
    table = pd.DataFrame({"ID": rows, "speaker": rows // 20, "fold": rows // 40, "label": rows % 2})
    is_correct = rows % 20 < np.repeat(correct_counts, 40)
    return table.assign(predicted=table["label"].where(is_correct, 1 - table["label"]))


def test_interval_resamples_speakers():
    table = create_prediction_table(TWO_SPEAKERS, "ab" * 200, "ab" * 100 + "ba" * 100)  # UA 100 and UA 0
    assert compute_confidence_interval(UA, [table]) == [0, 100]


def test_one_speaker_has_no_interval():
    table = create_prediction_table("1" * 400, "ab" * 200, "ab" * 100 + "ba" * 100)
    assert compute_confidence_interval(UA, [table]) is None


def test_two_equal_speakers_keep_segment_variance():
    half_correct = create_prediction_table(TWO_SPEAKERS, "ab" * 200, "abba" * 100)
    all_correct = half_correct.assign(predicted=half_correct["label"])[::-1]
    expected = pytest.approx([45.1, 54.9], abs=0.5)  # 50% of 400 has a standard error of 2.5 points
    assert compute_confidence_interval(UA, [half_correct]) == expected
    assert run_paired_test(UA, [half_correct], [all_correct])["ci95"] == expected


def test_paired_ua_test_swaps_speakers():
    baseline = create_prediction_table("1122334455", "ab" * 5, "aa" * 5)
    perfect = create_prediction_table("1122334455", "ab" * 5, "ab" * 5)
    assert run_paired_test(UA, [baseline], [perfect]) == {"difference": 50, "ci95": [50, 50], "p": 2 / 32}


def test_identical_systems_have_p_value_one():
    table = create_prediction_table("1122334455", "ab" * 5, "aa" * 5)
    assert run_paired_test(UA, [table], [table])["p"] == 1


def test_paired_ccc_test_swaps_speakers():
    ratings = [-1, 1] * 5
    perfect = pd.DataFrame({"ID": range(10), "speaker": np.arange(10) // 2, "x": ratings, "predicted_x": ratings})
    result = run_paired_test(create_mean_ccc_metric(["x"]), [perfect.assign(predicted_x=0)], [perfect])
    assert result == {"difference": 1, "ci95": [1, 1], "p": 2 / 32}


def test_two_seeds_detect_a_large_difference():
    first = [create_fold_predictions([10, 12, 10, 12, 10]), create_fold_predictions([12, 14, 10, 12, 12])]
    second = [create_fold_predictions([16, 16, 14, 16, 16]), create_fold_predictions([16, 18, 16, 18, 16])]
    result = run_paired_test(UA, first, second)
    lower_bound, upper_bound = result["ci95"]
    assert result["difference"] == pytest.approx(24)
    assert 10 < lower_bound < 24
    assert 24 < upper_bound < 38
    assert result["p"] < 0.05


def test_difference_is_clipped_to_metric_limits():
    system = [create_fold_predictions([correct_count] * 5).assign(fold=1) for correct_count in (2, 18)]
    assert compute_confidence_interval(UA, system, system) == [-100, 100]


def test_identical_seeds_equal_one_seed():
    first = create_fold_predictions([10, 12, 8, 14, 10])
    second = create_fold_predictions([16, 12, 14, 12, 16])
    expected = run_paired_test(UA, [first], [second])
    assert run_paired_test(UA, [first] * 3, [second] * 2) == expected


def test_single_seed_uses_other_system_variance():
    system = [create_fold_predictions([10] * 5), create_fold_predictions([14] * 5)]
    # A fold moves UA by 4 between the seeds: a variance of 8. Five folds give 40, times 1/2 + 1.
    assert _estimate_seed_variance(UA, [system[:1], system]) == pytest.approx((60, 5))
