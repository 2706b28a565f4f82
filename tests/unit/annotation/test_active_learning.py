"""The selection of segments from class probabilities."""

import pandas as pd
import pytest

from speechbrain_ser.annotation.active_learning import get_default_call_limit, select_segments
from tests.support.selection_pools import build_pool, generate_imbalanced_probabilities


@pytest.fixture
def probabilities():
    return generate_imbalanced_probabilities()


@pytest.fixture
def unequal_pool(probabilities):
    """Return a pool in which call 0 has every rare segment, and a third of all segments."""
    segments = build_pool(probabilities)
    segments.loc[:119, "call"] = 0
    return segments


def get_random_rows(selection):
    return selection[selection["sample"] == "random"]


@pytest.mark.parametrize("labels", [("anger", "fear", "neutral"), ("colère", "peur", "calme")])
def test_both_rare_classes_are_selected(probabilities, labels):
    selected_ids = select_segments(build_pool(probabilities, labels), 30, 0)["ID"]
    # Uniform sampling would select 1.5 of each.
    assert selected_ids.between(0, 19).sum() >= 8
    assert selected_ids.between(20, 39).sum() >= 8


def test_duplicate_outliers_are_not_repeated(probabilities):
    probabilities[100:140] = [0.98, 0.01, 0.01]
    selected_ids = select_segments(build_pool(probabilities), 20, 0)["ID"]
    assert 1 <= selected_ids.between(100, 139).sum() <= 2


def test_short_segments_are_down_weighted(probabilities):
    segments = build_pool(probabilities)
    segments.loc[:19, "stop"] = 0.3
    selected_ids = select_segments(segments, 10, 0)["ID"]
    assert selected_ids.between(0, 19).sum() <= 1
    assert selected_ids.between(20, 39).sum() >= 4


def test_random_sample_is_unbiased_and_shuffled(unequal_pool):
    selections = [select_segments(unequal_pool, 40, 0.25, seed=seed) for seed in range(60)]
    random_rows = get_random_rows(pd.concat(selections))
    assert len(random_rows) == 600
    assert 0.06 < (random_rows["ID"] < 40).mean() < 0.14
    assert (random_rows["call"] == 0).mean() == pytest.approx((unequal_pool["call"] == 0).mean(), abs=0.04)
    assert abs(random_rows.index.to_numpy().mean() - 19.5) < 1.5


def test_random_sample_ignores_model_and_row_order(probabilities):
    selection = select_segments(build_pool(probabilities), 40, 0.25)
    reversed_selection = select_segments(build_pool(probabilities[::-1]).iloc[::-1], 40, 0.25)
    assert set(get_random_rows(reversed_selection)["ID"]) == set(get_random_rows(selection)["ID"])


def test_default_call_limit_applies(probabilities):
    segments = build_pool(probabilities)
    segments.loc[:39, "call"] = 0
    assert select_segments(segments, 40, 0.2)["call"].value_counts().max() == 4


def test_explicit_call_limit_applies(unequal_pool):
    assert select_segments(unequal_pool, 40, 0, per_call=1)["call"].value_counts().tolist() == [1] * 20


def test_only_random_sample_exceeds_call_limit(unequal_pool):
    selection = select_segments(unequal_pool, 40, 0.2, per_call=1)
    random_calls = get_random_rows(selection)["call"]
    active_calls = selection["call"][selection["sample"] == "chosen"]
    assert len(random_calls) == 8
    assert random_calls.value_counts().max() > 1
    assert sorted([*set(random_calls), *active_calls]) == list(range(20))


def test_default_limit_allows_for_short_calls():
    assert get_default_call_limit(pd.Series(["long"] * 100 + ["short"]), 21) == 40
