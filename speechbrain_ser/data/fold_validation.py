"""Validation of folds: every split is usable, and no speaker, group or audio leaks between splits."""

import pandas as pd

from speechbrain_ser.data.folds import SPLITS, Fold, find_split_overlap
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN

MIN_SPEAKERS_PER_CLASS = 3  # one per split


def find_fold_errors(
    segments: pd.DataFrame, folds: list[Fold], allow_shared_speakers: bool, notes: list[str], few_labels: bool = False
) -> list[str]:
    """Validate the folds of a dataset.

    Arguments
    ---------
    segments : pandas.DataFrame
        The validated segments, indexed from 0.
    folds : list of Fold
        Row indices into `segments`.
    allow_shared_speakers : bool
        Whether a speaker in two splits produces a note instead of an error.
    notes : list of str
        The report's notes, which are appended to.
    few_labels : bool
        Whether a fold may lack validation rows and classes; and training rows too, if there is only one group.

    Returns
    -------
    list of str
        The error messages; empty if the folds are valid.
    """
    required_splits = list(SPLITS)
    if few_labels:
        required_splits = ["train", "test"] if segments["group"].nunique() > 1 else ["test"]
    errors = _find_empty_splits(folds, required_splits)
    errors += _find_unlabelled_evaluation_rows(segments, folds)
    if not few_labels:
        errors += _find_rare_classes(segments, folds)

    speaker_overlaps = find_split_overlap(segments, folds, "speaker")
    if speaker_overlaps and allow_shared_speakers:
        notes.append(_describe_speaker_overlap(segments, folds, len(speaker_overlaps)))
    else:
        for speaker, overlap in speaker_overlaps.items():
            errors.append(
                f"speaker '{speaker}' occurs in {overlap}. "
                "Assign each speaker to one split, or set allow_shared_speakers: true"
            )
    if not segments["group"].equals(segments["speaker"]):
        for group, overlap in find_split_overlap(segments, folds, "group").items():
            errors.append(f"group '{group}' occurs in {overlap}. Assign each group to one split")

    if "audio_digest" in segments:
        errors += _find_duplicate_audio(segments, folds)
        if "source" in segments:
            errors += _find_shared_channels(segments, folds)
    return errors


def _find_empty_splits(folds: list[Fold], required_splits: list[str]) -> list[str]:
    errors = []
    for fold_number, fold in enumerate(folds, 1):
        for split, rows in fold.get_splits().items():
            if len(rows) == 0 and split in required_splits:
                errors.append(f"fold {fold_number} has no {split} segments")
    return errors


def _find_unlabelled_evaluation_rows(segments: pd.DataFrame, folds: list[Fold]) -> list[str]:
    evaluated_rows: set[int] = set()
    for fold in folds:
        evaluated_rows.update(fold.valid, fold.test)
    evaluated = segments.iloc[sorted(evaluated_rows)]
    locations = evaluated[SOURCE_LOCATION_COLUMN][evaluated["label"] == ""]
    return [f"{location}: only a training row may lack a label" for location in locations]


def _find_rare_classes(segments: pd.DataFrame, folds: list[Fold]) -> list[str]:
    """Return an error per class that is missing from a training set, or has too few groups for cross-validation."""
    training_labels = [set(segments["label"].iloc[fold.train]) for fold in folds]
    errors = []
    for label, class_segments in segments[segments["label"] != ""].groupby("label"):
        group_count = class_segments["group"].nunique()
        untrained_folds = [number for number, labels in enumerate(training_labels, 1) if label not in labels]
        advice = f"Merge or drop it with label_map (it is in {class_segments[SOURCE_LOCATION_COLUMN].iloc[0]})"
        if group_count < MIN_SPEAKERS_PER_CLASS and (untrained_folds or len(folds) > 1):
            errors.append(
                f"the class '{label}' has too few speakers ({group_count}) to train, validate and test on. {advice}"
            )
        elif untrained_folds:
            errors.append(f"the class '{label}' has no training segment in fold {untrained_folds[0]}. {advice}")
    return errors


def _describe_speaker_overlap(segments: pd.DataFrame, folds: list[Fold], shared_speaker_count: int) -> str:
    """Return the report's note on folds that are not speaker-independent."""
    speakers = segments["speaker"]
    is_seen = pd.concat([speakers[fold.test].isin(speakers[[*fold.train, *fold.valid]]) for fold in folds])
    return (
        f"NOT speaker-independent: {shared_speaker_count:,} of {speakers.nunique():,} speakers are in two parts of "
        f"the split, and {is_seen.sum():,} of {len(is_seen):,} test segments ({is_seen.mean():.0%}) are by a training "
        "or validation speaker."
    )


def _find_duplicate_audio(segments: pd.DataFrame, folds: list[Fold]) -> list[str]:
    """Return an error per set of segments with identical samples in two splits."""
    overlaps = find_split_overlap(segments, folds, "audio_digest")
    duplicates = segments[segments["audio_digest"].isin(list(overlaps))]
    return [
        f"{' and '.join(locations)}: identical audio occurs in {overlaps[digest]}"
        for digest, locations in duplicates.groupby("audio_digest")[SOURCE_LOCATION_COLUMN]
    ]


def _find_shared_channels(segments: pd.DataFrame, folds: list[Fold]) -> list[str]:
    """Return an error per channel that several sources share across splits. Only a user's manifests can do that."""
    channels = segments[["source", SOURCE_LOCATION_COLUMN]].assign(digest=segments["channel_digests"].str.split())
    channels = channels.explode("digest").dropna()
    shared_channels = channels[channels.groupby("digest")["source"].transform("nunique") > 1]
    fold_row_sets = [(set(fold.train), set(fold.valid), set(fold.test)) for fold in folds]
    errors = []
    for _, channel_rows in shared_channels.groupby("digest"):
        for fold_number, row_sets in enumerate(fold_row_sets, 1):
            split_count = sum(not rows.isdisjoint(channel_rows.index) for rows in row_sets)
            if split_count > 1:
                locations = " and ".join(channel_rows.drop_duplicates("source")[SOURCE_LOCATION_COLUMN])
                errors.append(
                    f"{locations}: two sources share a recording channel that occurs in {split_count} splits of "
                    f"fold {fold_number}"
                )
                break
    return errors
