"""Speaker-independent folds. They depend only on the data and on `split_seed`."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.data.row_errors import parse_column
from speechbrain_ser.errors import InputError

SPLITS = ("train", "valid", "test")
SPLIT_ALIASES = {
    "training": "train",
    "dev": "valid",
    "development": "valid",
    "val": "valid",
    "validation": "valid",
    "testing": "test",
}
MIN_GROUP_COUNT = len(SPLITS)
# With fewer folds than this, one in this many of the non-test groups validates, instead of the next fold's test set.
VALIDATION_PARTITION_COUNT = 5
MAX_ATTEMPT_COUNT = 20  # randomized restarts of the greedy partitioning
_ASSIGNMENT_BUDGET = 2000  # group assignments over all restarts, so that a large corpus gets fewer restarts


@dataclass(frozen=True)
class Fold:
    """The row indices of the `train`, `valid` and `test` splits in a segment table."""

    train: Integers
    valid: Integers
    test: Integers

    def get_splits(self) -> dict[str, Integers]:
        """Return the row indices by split name, in the order of `SPLITS`."""
        return {"train": self.train, "valid": self.valid, "test": self.test}

    def map_indices(self, row_indices: Integers) -> Fold:
        """Convert a fold of the subset `table.iloc[row_indices]` to a fold of `table`."""
        return Fold(row_indices[self.train], row_indices[self.valid], row_indices[self.test])


@dataclass(frozen=True)
class SplitOverlap:
    """Two splits, `first_split` and `second_split`, that share a value in fold `fold_number`, counted from 1."""

    fold_number: int
    first_split: str
    second_split: str

    def __str__(self) -> str:
        return f"both {self.first_split} and {self.second_split} of fold {self.fold_number}"


def _parse_split_name(text: str) -> str:
    split = SPLIT_ALIASES.get(text, text)
    if split not in SPLITS:
        raise ValueError("is not train, valid or test")
    return split


def _parse_fold_number(text: str) -> int:
    digits = text.lower().removeprefix("fold").strip(" _").removesuffix(".0")
    if not digits.isdecimal():
        raise ValueError("is not a fold number")
    return int(digits)


def parse_folds(segments: pd.DataFrame) -> pd.DataFrame:
    """Parse the `split` and `fold` columns of `segments` in place, if present, and return `segments`."""
    if "split" in segments:
        segments["split"] = parse_column(segments, "split", _parse_split_name)
    if "fold" in segments:
        segments["fold"] = parse_column(segments, "fold", _parse_fold_number)
    return segments


def partition_groups(segments: pd.DataFrame, partition_count: int, seed: int) -> Integers:
    """Partition the groups into sets of equal size, stratified by class as far as that allows.

    scikit-learn's StratifiedGroupKFold does not equalize the group counts: with ten speakers, it can test a fold on a
    single speaker.

    Arguments
    ---------
    segments : pandas.DataFrame
        With `group` and `label`.
    partition_count : int
        Number of partitions. Their group counts differ by at most 1.
    seed : int
        Seed of the randomized restarts.

    Returns
    -------
    numpy.ndarray
        The partition index of each row, of shape (row_count,).
    """
    group_indices, _ = pd.factorize(segments["group"], sort=True)
    class_indices, _ = pd.factorize(segments["label"], sort=True)
    group_count = group_indices.max() + 1
    class_fractions = np.zeros((group_count, class_indices.max() + 1))
    np.add.at(class_fractions, (group_indices, class_indices), 1)
    class_fractions /= class_fractions.sum(axis=0)

    rng = np.random.default_rng(seed)
    attempt_count = min(MAX_ATTEMPT_COUNT, 1 + _ASSIGNMENT_BUDGET // group_count)
    attempts = [_assign_groups(class_fractions, partition_count, rng) for _ in range(attempt_count)]
    _, best_assignment = min(attempts, key=lambda attempt: attempt[0])
    return best_assignment[group_indices]


def _assign_groups(class_fractions: Floats, partition_count: int, rng: np.random.Generator) -> tuple[float, Integers]:
    """Assign groups greedily, roughly largest first, to the non-full partition that has the least of their classes.

    `class_fractions`, of shape (group_count, class_count), holds each group's fraction of each class. Return the
    class imbalance, where lower is better, and the partition index of each group.
    """
    group_count, class_count = class_fractions.shape
    jitter = rng.uniform(0.7, 1.3, group_count)
    group_order = np.argsort(-np.linalg.norm(class_fractions, axis=1) * jitter)
    min_size, larger_partition_count = divmod(group_count, partition_count)

    partition_fractions = np.zeros((partition_count, class_count))
    partition_sizes = np.zeros(partition_count, int)
    assignment = np.zeros(group_count, int)
    for group_index in group_order:
        can_exceed_min_size = (partition_sizes > min_size).sum() < larger_partition_count
        capacity = min_size + 1 if can_exceed_min_size else min_size
        # The second term breaks ties in favor of the smaller partition.
        costs = partition_fractions @ class_fractions[group_index] + 1e-12 * partition_sizes
        partition_index = int(np.where(partition_sizes < capacity, costs, np.inf).argmin())
        partition_fractions[partition_index] += class_fractions[group_index]
        partition_sizes[partition_index] += 1
        assignment[group_index] = partition_index
    imbalance = round(float(np.square(partition_fractions).sum()), 12)
    return imbalance, assignment


def _describe_groups(segments: pd.DataFrame) -> str:
    """Return the number of groups in `segments`, such as "2 speakers", with their IDs if they are too few to split."""
    groups = sorted(set(segments["group"]))
    is_by_speaker = "speaker" not in segments or segments["group"].equals(segments["speaker"])
    description = f"{len(groups)} {'speaker' if is_by_speaker else 'speaker group'}{'' if len(groups) == 1 else 's'}"
    if 0 < len(groups) < MIN_GROUP_COUNT:
        description += f" ({', '.join(map(repr, groups))})"
    return description


def _make_fold_from_masks(is_valid: np.ndarray, is_test: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(~is_valid & ~is_test), np.flatnonzero(is_valid), np.flatnonzero(is_test))


def make_fold_with_validation(segments: pd.DataFrame, is_test: np.ndarray, seed: int) -> Fold:
    """Make a fold from a test set, by holding out validation groups from the other rows.

    Arguments
    ---------
    segments : pandas.DataFrame
        With `group` and `label`.
    is_test : numpy.ndarray
        Boolean mask of the test rows, of shape (row_count,).
    seed : int
        Seed for `partition_groups`.

    Returns
    -------
    Fold
        Row indices into `segments`.
    """
    remaining_rows = np.flatnonzero(~is_test)
    group_count = segments["group"].iloc[remaining_rows].nunique()
    if group_count < 2:
        raise InputError(
            f"besides its test set, a fold has {_describe_groups(segments.iloc[remaining_rows])}. "
            "It needs 2: one to train on and one to validate on."
        )
    partition_count = min(VALIDATION_PARTITION_COUNT, group_count)
    is_valid = partition_groups(segments.iloc[remaining_rows], partition_count, seed) == 0
    return Fold(remaining_rows[~is_valid], remaining_rows[is_valid], np.flatnonzero(is_test))


def make_rotating_folds(segments: pd.DataFrame, partition_indices: Integers, seed: int) -> list[Fold]:
    """Make one fold per partition, with that partition as its test set.

    Arguments
    ---------
    segments : pandas.DataFrame
        With `group` and `label`.
    partition_indices : numpy.ndarray
        The partition of each row, from 0. With at least `VALIDATION_PARTITION_COUNT` partitions, the next partition
        is the validation set.
    seed : int
        Seed for holding out validation groups when there are fewer partitions.

    Returns
    -------
    list of Fold
        The folds, in partition order.
    """
    partition_count = int(partition_indices.max()) + 1
    folds = []
    for test_index in range(partition_count):
        is_test = partition_indices == test_index
        if partition_count < VALIDATION_PARTITION_COUNT:
            folds.append(make_fold_with_validation(segments, is_test, seed))
        else:
            is_valid = partition_indices == (test_index + 1) % partition_count
            folds.append(_make_fold_from_masks(is_valid, is_test))
    return folds


def make_cross_validation_folds(segments: pd.DataFrame, fold_count: int, seed: int) -> list[Fold]:
    """Split `segments` by `group` into `fold_count` stratified folds, with `seed` for `partition_groups`."""
    group_count = segments["group"].nunique()
    if group_count < MIN_GROUP_COUNT:
        raise InputError(
            f"the data has {_describe_groups(segments)}. At least {MIN_GROUP_COUNT} are needed for any number of "
            "folds: one to train on, one to validate on and one to test on. Add data, correct the IDs, or "
            "adapt a trained model with recipes/custom/speech/adapt.yaml."
        )
    if group_count < fold_count:
        raise InputError(
            f"{_describe_groups(segments)} are too few for {fold_count} folds. "
            f"Lower number_of_folds to {group_count} or less."
        )
    if group_count - math.ceil(group_count / fold_count) < 2:
        raise InputError(
            f"{fold_count} folds of {_describe_groups(segments)} leave one fold a single one for both training and "
            f"validation. Raise number_of_folds to {group_count}."
        )
    return make_rotating_folds(segments, partition_groups(segments, fold_count, seed), seed)


def make_unvalidated_folds(partition_indices: Integers) -> list[Fold]:
    """Make one fold without a validation set for each value in `partition_indices`, which tests on those rows."""
    no_rows = np.zeros(len(partition_indices), bool)
    return [_make_fold_from_masks(no_rows, partition_indices == index) for index in np.unique(partition_indices)]


def make_speaker_folds(
    segments: pd.DataFrame, held_out_speakers: Sequence[tuple[Collection[str], Collection[str]]]
) -> list[Fold]:
    """Make a fold of `segments` for each (validation speakers, test speakers) pair in `held_out_speakers`."""
    folds = []
    for valid_speakers, test_speakers in held_out_speakers:
        is_valid = segments["speaker"].isin(valid_speakers).to_numpy()
        is_test = segments["speaker"].isin(test_speakers).to_numpy()
        folds.append(_make_fold_from_masks(is_valid, is_test))
    return folds


def make_predefined_fold(segments: pd.DataFrame, seed: int, needs_validation: bool = True) -> Fold:
    """Make a fold from the `split` column of `segments`. With `needs_validation`, `seed` fills an empty valid set."""
    is_valid = (segments["split"] == "valid").to_numpy()
    is_test = (segments["split"] == "test").to_numpy()
    if is_valid.any() or not needs_validation:
        return _make_fold_from_masks(is_valid, is_test)
    return make_fold_with_validation(segments, is_test, seed)


def add_disputed_rows(segments: pd.DataFrame, labelled_rows: Integers, labelled_fold: Fold) -> Fold:
    """Add the rows without a consensus label to a fold's training set, except those that would leak.

    Arguments
    ---------
    segments : pandas.DataFrame
        All segments, indexed from 0.
    labelled_rows : numpy.ndarray
        Indices of the rows that have a label.
    labelled_fold : Fold
        A fold of `segments.iloc[labelled_rows]`.

    Returns
    -------
    Fold
        Row indices into `segments`, with the same validation and test segments.
    """
    fold = labelled_fold.map_indices(labelled_rows)
    held_out = segments.iloc[[*fold.valid, *fold.test]]
    disputed = segments.drop(index=labelled_rows)
    for column in segments.filter(["speaker", "group", "audio_digest"]):
        disputed = disputed[~disputed[column].isin(held_out[column])]
    for column in segments.filter(["split", "fold", "source"]):
        disputed = disputed[disputed[column].isin(segments[column].iloc[fold.train])]
    return Fold(np.union1d(fold.train, disputed.index.to_numpy(int)), fold.valid, fold.test)


def find_split_overlap(segments: pd.DataFrame, folds: Sequence[Fold], column: str) -> dict[str, SplitOverlap]:
    """Find the non-empty values of a column that occur in two splits of one fold.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table.
    folds : sequence of Fold
        Row indices into `segments`.
    column : str
        The column whose values must stay in one split.

    Returns
    -------
    dict of str to SplitOverlap
        The first overlap of each such value, sorted by value.
    """
    values = segments[column].to_numpy()
    overlaps: dict[str, SplitOverlap] = {}
    for fold_number, fold in enumerate(folds, 1):
        split_values = {split: set(values[rows]) - {""} for split, rows in fold.get_splits().items()}
        for first_split, second_split in itertools.combinations(SPLITS, 2):
            for value in split_values[first_split] & split_values[second_split]:
                overlaps.setdefault(value, SplitOverlap(fold_number, first_split, second_split))
    return {value: overlaps[value] for value in sorted(overlaps)}
