"""Stratification of folds, and detection of overlap between splits."""

import numpy as np
import pandas as pd

from speechbrain_ser.data.folds import Fold, SplitOverlap, find_split_overlap, make_cross_validation_folds


def test_rare_class_is_spread_over_folds():
    segments = pd.DataFrame({"group": np.repeat(range(20), 10), "label": ["rare"] * 50 + ["common"] * 150})
    folds = make_cross_validation_folds(segments, 5, 0)
    assert [(segments["label"][fold.test] == "rare").sum() for fold in folds] == [10] * 5


def test_overlap_names_the_fold_and_splits():
    segments = pd.DataFrame({"speaker": ["a", "a", "b", "", ""]})
    disjoint_fold = Fold(train=np.array([0, 1]), valid=np.array([2, 3]), test=np.array([4]))
    leaking_fold = Fold(train=np.array([0, 3]), valid=np.array([2]), test=np.array([1, 4]))
    overlaps = find_split_overlap(segments, [disjoint_fold, leaking_fold], "speaker")
    assert overlaps == {"a": SplitOverlap(2, "train", "test")}
