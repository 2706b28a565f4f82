"""Validation of rows before training or evaluation: IDs are unique, and each segment's audio can be decoded."""

import json
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tqdm import tqdm

from speechbrain_ser.audio.errors import AudioError, SegmentOutOfRangeError, SegmentTooLongError
from speechbrain_ser.audio.recording import MIX_CHANNELS, is_silent, open_recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.settings import DataSettings, TableSettings
from speechbrain_ser.data.channel_digests import load_channel_digests, open_channel_cache, select_channel_digests
from speechbrain_ser.data.folds import SPLITS
from speechbrain_ser.data.row_errors import find_valid_rows, record_row_error
from speechbrain_ser.data.schema import (
    DIGEST_COLUMNS,
    ERROR_COLUMN,
    SOURCE_LOCATION_COLUMN,
    TIME_HINT_COLUMN,
)
from speechbrain_ser.data.segments import build_segments, get_text_column
from speechbrain_ser.storage.atomic import compute_digest, compute_file_digest
from speechbrain_ser.storage.cache import Cache


class _AudioCheck(NamedTuple):
    """The result of decoding one segment. `digest` is empty unless the audio is usable."""

    duration: float = 0.0  # seconds
    digest: str = ""
    error: str = ""
    is_time_error: bool = False  # whether wrong `start` and `stop` values can explain `error`


def validate_rows(
    segments: pd.DataFrame, settings: TableSettings, needs_audio: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Record an error for each row with a duplicate ID or unusable audio.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table. It is modified in place.
    settings : TableSettings
        The settings with `skip_bad_rows` and `cache_folder`.
    needs_audio : bool
        Whether to decode every segment, which adds `duration` and `DIGEST_COLUMNS`.

    Returns
    -------
    segments : pandas.DataFrame
        The rows that were not skipped. `list_row_errors` lists their errors.
    skipped : pandas.DataFrame
        ID, source location and error of the rows that `skip_bad_rows` excludes. Only audio errors are skippable.
    """
    if needs_audio:
        _check_repeated_files(segments)
    _check_unique_ids(segments)
    was_valid = find_valid_rows(segments)
    if needs_audio:
        _check_audio(segments, settings.cache_folder)
        if settings.skip_bad_rows and "split" in segments:
            _check_audio_across_splits(segments)
    is_skipped = was_valid & ~find_valid_rows(segments) & _find_skippable_rows(segments, settings)
    skipped = segments.loc[is_skipped, ["ID", SOURCE_LOCATION_COLUMN, ERROR_COLUMN]]
    return segments[~is_skipped].copy(), skipped


def get_audio_digests(segments: pd.DataFrame, cache_directory: Path | None) -> pd.DataFrame:
    """Return the digests of each segment's audio, even if `validate_rows` did not need that audio.

    Arguments
    ---------
    segments : pandas.DataFrame
        Rows that `validate_rows` returned. They are not modified.
    cache_directory : Path or None
        The `cache_folder` setting.

    Returns
    -------
    pandas.DataFrame
        `audio_digest`, of the segment, and `channel_digests`, of the whole channels that it is read from, separated by
        spaces. Both are empty for a row without readable audio.
    """
    columns = list(DIGEST_COLUMNS)
    if "audio_digest" in segments:
        return segments[columns]
    if "wav" not in segments:
        return pd.DataFrame("", index=segments.index, columns=columns)
    checked_segments = segments.copy()
    _check_audio(checked_segments, cache_directory)
    return checked_segments[columns]


def _check_repeated_files(segments: pd.DataFrame) -> None:
    """Record an error for rows that have no times and refer to the same file and channel."""
    locations = segments.reindex(columns=["wav", "channel", "start", "variant"])
    is_repeated = locations["start"].isna() & locations.duplicated(keep=False) & (segments["wav"] != "")
    message = (
        "other rows name the same file, and none has times. "
        "Add start and stop columns; to map other headers, set --columns '{start: your header, stop: your header}'"
    )
    record_row_error(segments, is_repeated, message)


def _check_unique_ids(segments: pd.DataFrame) -> None:
    first_locations = segments.groupby("ID")[SOURCE_LOCATION_COLUMN].transform("first")
    messages = "the ID '" + segments["ID"] + "' is already used by " + first_locations
    record_row_error(segments, segments.filter(["ID", "variant"]).duplicated(), messages)


def _check_audio_across_splits(segments: pd.DataFrame) -> None:
    """Record an error for audio that recurs in a later split, so that an official split with duplicates is usable."""
    split_indices = segments["split"].map(SPLITS.index, na_action="ignore")
    last_split_indices = split_indices.groupby(segments["audio_digest"]).transform("max")
    record_row_error(segments, split_indices < last_split_indices, "identical audio is in a later part of the split")


def _find_skippable_rows(segments: pd.DataFrame, settings: TableSettings) -> pd.Series:
    """Return `skip_bad_rows` for each row: the value of its source if that is set, or else the recipe's."""
    is_skippable = pd.Series(settings.skip_bad_rows, segments.index)
    if isinstance(settings, DataSettings) and "source" in segments:
        for source in settings.sources:
            if "skip_bad_rows" in source.model_fields_set:
                is_skippable[segments["source"] == source.name] = source.skip_bad_rows
    return is_skippable


def _check_audio(segments: pd.DataFrame, cache_directory: Path | None) -> None:
    """Add `duration` and `DIGEST_COLUMNS` to `segments`, and record an error for each row with unusable audio."""
    record_row_error(segments, segments["wav"] == "", "wav is empty")
    audio_segments = build_segments(segments)
    is_valid = find_valid_rows(segments).to_numpy()
    check_cache = Cache(cache_directory, "checks", "audio", [__name__])
    channel_cache = open_channel_cache(cache_directory)

    checks = [_AudioCheck()] * len(segments)
    channel_digests = [""] * len(segments)
    rows_by_file = segments.groupby("wav", sort=False).indices
    progress = tqdm(rows_by_file.items(), desc="Checking audio", unit="file", disable=None, delay=2, leave=False)
    for wav, file_rows in progress:
        valid_rows = [row for row in file_rows if is_valid[row]]
        file_checks = _inspect_file(str(wav), [audio_segments[row] for row in valid_rows], check_cache)
        for row, check in zip(valid_rows, file_checks, strict=True):
            checks[row] = check

        decoded_rows = [row for row in valid_rows if checks[row].digest]
        decoded_segments = [audio_segments[row] for row in decoded_rows]
        audio_digests = [checks[row].digest for row in decoded_rows]
        file_digests = _digest_channels(decoded_segments, audio_digests, channel_cache)
        for row, digests in zip(decoded_rows, file_digests, strict=True):
            channel_digests[row] = digests

    segments["channel_digests"] = channel_digests
    segments["duration"] = [check.duration for check in checks]
    segments["audio_digest"] = [check.digest for check in checks]
    messages = []
    for check, time_hint in zip(checks, get_text_column(segments, TIME_HINT_COLUMN), strict=True):
        messages.append(check.error + time_hint if check.is_time_error else check.error)
    errors = pd.Series(messages, segments.index, dtype=str)
    record_row_error(segments, errors != "", errors)


def _inspect_file(wav: str, file_segments: list[Segment], cache: Cache) -> list[_AudioCheck]:
    """Inspect the `file_segments` of `wav`. Results without errors are stored in `cache`, by the file's content."""
    locations = [(segment.start, segment.stop, segment.channel) for segment in file_segments]
    try:
        cache_key = compute_digest([compute_file_digest(wav), locations])
    except OSError:  # decoding reports the cause
        return [_inspect_segment(segment) for segment in file_segments]
    if cached_json := cache.get(cache_key):
        return [_AudioCheck(*fields) for fields in json.loads(cached_json)]
    checks = [_inspect_segment(segment) for segment in file_segments]
    if not any(check.error for check in checks):
        cache.put(cache_key, json.dumps(checks).encode())
    return checks


def _inspect_segment(segment: Segment) -> _AudioCheck:
    """Decode `segment`, and return its duration and digest, or the error."""
    try:
        recording = open_recording(segment)
        samples = recording.read_native(segment)
    except (SegmentOutOfRangeError, SegmentTooLongError) as error:
        return _AudioCheck(error=str(error), is_time_error=True)
    except AudioError as error:
        return _AudioCheck(error=str(error))
    if is_silent(samples):
        return _AudioCheck(error=f"the segment of {segment.wav} is silent")
    digest = compute_digest(recording.sample_rate.to_bytes(4) + samples.tobytes())
    return _AudioCheck(duration=len(samples) / recording.sample_rate, digest=digest)


def _digest_channels(file_segments: list[Segment], audio_digests: list[str], cache: Cache) -> list[str]:
    """Return the space-separated channel digests of each of `file_segments`, the usable segments of one file."""
    if all(segment.stop == math.inf and segment.channel != MIX_CHANNELS for segment in file_segments):
        return audio_digests  # each segment spans its channel
    last_segment = file_segments[-1]
    digests = load_channel_digests(last_segment.wav, partial(open_recording, last_segment), cache)
    return [" ".join(select_channel_digests(digests, segment.channel)) for segment in file_segments]
