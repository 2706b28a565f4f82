"""Checking that evaluation segments are not part of a model's training audio."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from speechbrain_ser.config.model_source import CHECKPOINT_CONFIG_FILE
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.training_digests import UNCHECKED_MODEL_NOTE, TrainingDigests
from speechbrain_ser.data.validation import get_audio_digests
from speechbrain_ser.errors import MAX_LISTED_ERRORS, InputError

UNCHECKED_PROTOCOL = "not checked for overlap with the model's training audio"
CHECKED_PROTOCOL = "checked for exact copies of the model's training audio, with none found"
CHECKPOINT_NOTE = (
    "A transformers checkpoint does not record its training audio. "
    "If it was trained on this corpus, the score is too high: read its model card."
)


class OverlapCheck(NamedTuple):
    """The extent of a passed check, as the `protocol` and `notes` of metrics.json."""

    protocol: str
    notes: list[str]


def check_training_overlap(
    model_directory: Path, table_path: Path, segments: pd.DataFrame, cache_directory: Path | None
) -> OverlapCheck:
    """Raise InputError if any of `segments` overlaps the model's training audio.

    Arguments
    ---------
    model_directory : Path
        The model, with the digests of its training audio.
    table_path : Path
        The source of `segments`, for the message.
    segments : pd.DataFrame
        The validated evaluation segments.
    cache_directory : Path | None
        The cache of audio digests, or None for the default one.

    Returns
    -------
    OverlapCheck
        What could be checked. Digests may be missing for the model or for some segments.
    """
    training_digests = TrainingDigests.load(model_directory)
    if training_digests is None:
        is_checkpoint = (model_directory / CHECKPOINT_CONFIG_FILE).is_file()
        return OverlapCheck(UNCHECKED_PROTOCOL, [CHECKPOINT_NOTE if is_checkpoint else UNCHECKED_MODEL_NOTE])
    notes = training_digests.get_notes()
    if not training_digests.has_training_audio:
        return OverlapCheck(UNCHECKED_PROTOCOL, notes)

    digests = get_audio_digests(segments, cache_directory).join(segments[["ID", SOURCE_LOCATION_COLUMN]])
    errors = training_digests.find_overlap(digests)
    if errors:
        heading = (
            f"{table_path}: {len(errors):,} of {len(segments):,} segments overlap the training audio of "
            f"{model_directory}, so the score would be too high. Remove those rows. For scores on the training table, "
            "read the run's predictions.csv, or evaluate fold_N/model on manifests/fold_N/test.csv."
        )
        lines = [heading, *errors[:MAX_LISTED_ERRORS]]
        if len(errors) > MAX_LISTED_ERRORS:
            lines.append(f"... and {len(errors) - MAX_LISTED_ERRORS:,} more")
        raise InputError("\n  ".join(lines))

    unchecked_count = int((digests["audio_digest"] == "").sum())
    if unchecked_count:
        notes.append(f"Overlap was not checked for {unchecked_count:,} segments of this table without readable audio.")
    if unchecked_count == len(segments):
        return OverlapCheck(UNCHECKED_PROTOCOL, notes)
    return OverlapCheck(f"partly {CHECKED_PROTOCOL}" if notes else CHECKED_PROTOCOL, notes)
