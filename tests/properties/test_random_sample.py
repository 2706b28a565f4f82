"""The random sample of a selection includes every segment with the same probability."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from speechbrain_ser.annotation.active_learning import select_segments
from tests.support.selection_pools import build_pool, generate_imbalanced_probabilities

PROBABILITIES = generate_imbalanced_probabilities()
call_size_lists = st.lists(st.integers(1, 30), min_size=2, max_size=6)


def build_calls(call_sizes):
    segments = build_pool(PROBABILITIES[: sum(call_sizes)])
    return segments.assign(call=np.repeat(range(len(call_sizes)), call_sizes))


def draw_random_ids(segments, count, per_call, seed):
    selection = select_segments(segments, count, 0.5, per_call, seed)
    return sorted(selection["ID"][selection["sample"] == "random"])


@given(call_size_lists, st.integers(2, 40), st.none() | st.integers(1, 3), st.integers(0, 1000))
def test_sample_is_independent_of_calls(call_sizes, count, per_call, seed):
    segments = build_calls(call_sizes)
    expected_ids = draw_random_ids(segments.assign(call=0), count, len(segments), seed)
    assert draw_random_ids(segments, count, per_call, seed) == expected_ids


@settings(max_examples=2)
@given(call_size_lists)
def test_inclusion_probability_is_uniform(other_call_sizes):
    segments = build_calls([30, *other_call_sizes])
    inclusion_counts = np.zeros(len(segments))
    for seed in range(60):
        inclusion_counts[draw_random_ids(segments, 20, 1, seed)] += 1
    assert chisquare(inclusion_counts).pvalue > 0.001


def test_second_round_represents_segments_that_first_round_chose():
    segments = build_pool(PROBABILITIES[:100])  # 40 unusual rows, which active learning prefers
    unusual_fractions = []
    for seed in range(40):
        first_samples = select_segments(segments, 40, 0.2, seed=seed).set_index("ID")["sample"]
        second_round = select_segments(segments.assign(sample=first_samples).fillna(""), 20, 1, seed=seed)
        earlier_samples = first_samples.reindex(second_round["ID"], fill_value="")
        assert list(earlier_samples) == list(second_round["sample"].map({"random": "", "redrawn": "chosen"}))
        assert (second_round["sample"] == "random").sum() == 20
        unusual_fractions.append((second_round["ID"] < 40).mean())
    assert np.mean(unusual_fractions) == pytest.approx(0.4, abs=0.035)
