"""Invariants of grouped cross-validation."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_ser.data.folds import find_split_overlap, make_cross_validation_folds, partition_groups

fold_counts = st.integers(2, 7)
seeds = st.integers(0, 2**32 - 1)


@st.composite
def draw_segment_table(draw):
    """Draw a table of 8 to 60 groups, each with 1 to 20 rows of up to 4 classes."""
    labels_by_group = draw(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=20), min_size=8, max_size=60))
    rows = []
    for group_index, labels in enumerate(labels_by_group):
        rows += [{"group": str(group_index), "label": label} for label in labels]
    return pd.DataFrame(rows)


@given(draw_segment_table(), fold_counts, seeds)
def test_each_row_is_tested_once(segments, fold_count, seed):
    folds = make_cross_validation_folds(segments, fold_count, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(segments.index)


@given(draw_segment_table(), fold_counts, seeds)
def test_splits_partition_the_rows_by_group(segments, fold_count, seed):
    folds = make_cross_validation_folds(segments, fold_count, seed)
    assert not find_split_overlap(segments, folds, "group")
    for fold in folds:
        assert sorted([*fold.train, *fold.valid, *fold.test]) == list(segments.index)
        assert len(fold.train) > 0
        assert len(fold.valid) > 0


@given(draw_segment_table(), fold_counts, seeds)
def test_test_sets_have_equal_group_counts(segments, fold_count, seed):
    folds = make_cross_validation_folds(segments, fold_count, seed)
    assert np.ptp([segments["group"][fold.test].nunique() for fold in folds]) <= 1


@given(draw_segment_table(), fold_counts, seeds)
def test_partition_ignores_row_order(segments, fold_count, seed):
    shuffled_segments = segments.sample(frac=1, random_state=seed)
    expected_partitions = partition_groups(segments, fold_count, seed)[shuffled_segments.index]
    np.testing.assert_array_equal(partition_groups(shuffled_segments, fold_count, seed), expected_partitions)
