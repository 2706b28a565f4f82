"""Merge annotations into a training table: resolve their recordings and channels, and look up their speakers."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from speechbrain_ser.annotation.active_learning import ACTIVE_SAMPLE, RANDOM_SAMPLE, select_random_rows
from speechbrain_ser.annotation.matching import MatchedSegment, match_annotations
from speechbrain_ser.annotation.recording_lookup import RecordingLookup
from speechbrain_ser.annotation.schema import Annotation
from speechbrain_ser.annotation.selection import compute_overlaps
from speechbrain_ser.arrays import Floats
from speechbrain_ser.audio.recording import MAX_CLIP_SECONDS, MIX_CHANNELS, STOP_TOLERANCE_SECONDS, Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.schema import SELECTION_COLUMNS
from speechbrain_ser.data.segments import build_clip_names, format_segment_id
from speechbrain_ser.errors import InputError

logger = logging.getLogger(__name__)

MIN_SEGMENT_SECONDS = 0.001
SAME_SEGMENT_OVERLAP = 0.75  # fraction of the longer of two segments


def _compute_row_overlaps(segment: Segment, rows: pd.DataFrame) -> Floats:
    return compute_overlaps(segment, rows["start"].to_numpy(), rows["stop"].to_numpy())


def _infer_channel(segment: Segment, recording: Recording, analysed_rows: pd.DataFrame | None) -> int:
    """Return the only active channel, the channel of the role of `segment`, or the only one with speech in it."""
    if len(recording.active_channels) == 1:
        return recording.active_channels[0]
    if analysed_rows is not None:
        role_channels = set(analysed_rows["channel"][analysed_rows["role"] == segment.role])
        if segment.role and len(role_channels) == 1:
            return int(role_channels.pop())
        is_overlapping = _compute_row_overlaps(segment, analysed_rows) >= segment.duration / 4
        speech_channels = set(analysed_rows["channel"][is_overlapping])
        if len(speech_channels) == 1:
            return int(speech_channels.pop())
    raise InputError(
        f"its channel is ambiguous, because {recording.path} has {len(recording.active_channels)} active channels. "
        "Name the tier 'channel 0', or pass --channel or --role_channels"
    )


def _resolve_times(annotation: Annotation, recording: Recording) -> Segment:
    """Return the segment of `annotation`, with times that are valid for `recording`."""
    segment = annotation.segment
    if math.isnan(segment.start):
        if annotation.selection_directory:
            raise InputError("its start and stop were deleted")
        segment = replace(segment, start=0, stop=recording.duration)
    if not math.isfinite(segment.start + segment.stop):
        raise InputError("it is not aligned to a start and stop time")
    if segment.stop < segment.start:
        raise InputError("it ends before it starts")
    if segment.duration < MIN_SEGMENT_SECONDS:
        raise InputError("it is a point, not an interval")
    if not 0 <= segment.start < recording.duration or segment.stop > recording.duration + STOP_TOLERANCE_SECONDS:
        raise InputError(f"it is outside {recording.path}, which lasts {recording.duration:.2f} s")
    if segment.duration > MAX_CLIP_SECONDS:
        raise InputError(f"it exceeds the maximum segment duration of {MAX_CLIP_SECONDS} s")
    return segment


def _resolve_channel(
    segment: Segment, recording: Recording, analysed_rows: pd.DataFrame | None, default_channel: int | None
) -> int:
    """Return the channel of `segment`; else `default_channel` for a multichannel `recording`; else an inferred one."""
    if segment.channel is not None:
        channel = segment.channel
    elif default_channel is not None and recording.channel_count != 1:
        channel = default_channel
    else:
        channel = _infer_channel(segment, recording, analysed_rows)
    if channel != MIX_CHANNELS:
        recording.check_channel(channel)
    return channel


def _record_error(annotations: Sequence[Annotation], error: InputError) -> None:
    for annotation in annotations:
        annotation.error = str(error)


def _group_by_recording(annotations: Sequence[Annotation], lookup: RecordingLookup) -> dict[str, list[Annotation]]:
    """Group the valid `annotations` by recording path. Those whose recording is not found get an `error`."""
    annotations_by_query = defaultdict(list)
    for annotation in annotations:
        if not annotation.error:
            query = (annotation.recording_names, annotation.selection_directory, annotation.file.parent)
            annotations_by_query[query].append(annotation)
    annotations_by_wav: dict[str, list[Annotation]] = defaultdict(list)
    for query, group in annotations_by_query.items():
        try:
            wav = lookup.find_recording(*query)
        except InputError as error:
            _record_error(group, error)
        else:
            annotations_by_wav[wav] += group
    return annotations_by_wav


def _resolve_annotations(
    annotations: Sequence[Annotation], lookup: RecordingLookup, default_channel: int | None
) -> dict[tuple[str, int], list[Annotation]]:
    """Complete each annotation's `segment`, or set its `error`. Group the valid ones by recording and channel."""
    annotations_by_channel = defaultdict(list)
    for wav, group in _group_by_recording(annotations, lookup).items():
        try:
            recording = Recording(wav)
        except InputError as error:
            _record_error(group, error)
            continue
        for annotation in group:
            try:
                segment = _resolve_times(annotation, recording)
                channel = _resolve_channel(segment, recording, lookup.analysed_segments.get(wav), default_channel)
            except InputError as error:
                _record_error([annotation], error)
                continue
            annotation.segment = replace(segment, wav=wav, channel=channel)
            annotations_by_channel[wav, channel].append(annotation)
    return annotations_by_channel


@dataclass(frozen=True)
class _NearestRow:
    """The `cells` of the row that overlaps a segment most; whether it covers half of it; and whether it equals it."""

    cells: dict[str, Any] = field(default_factory=dict)
    covers_segment: bool = False
    is_same_segment: bool = False


def _find_nearest_row(segment: Segment, rows: pd.DataFrame | None) -> _NearestRow:
    if rows is not None and segment.channel != MIX_CHANNELS:
        rows = rows[rows["channel"] == segment.channel]
    if rows is None or rows.empty:
        return _NearestRow()
    overlaps = _compute_row_overlaps(segment, rows)
    cells = rows.iloc[overlaps.argmax()].to_dict()
    longer_duration = max(segment.duration, cells["stop"] - cells["start"])
    return _NearestRow(
        cells,
        covers_segment=float(overlaps.max()) > segment.duration / 2,
        is_same_segment=float(overlaps.max()) > SAME_SEGMENT_OVERLAP * longer_duration,
    )


def _find_sample_name(segment: Segment, selected_rows: pd.DataFrame | None) -> str:
    """Return "random" if the random sample of any round has `segment`; else "chosen" if it was selected; else ""."""
    if selected_rows is None:
        return ""
    if _find_nearest_row(segment, select_random_rows(selected_rows)).covers_segment:
        return RANDOM_SAMPLE
    return ACTIVE_SAMPLE if _find_nearest_row(segment, selected_rows).covers_segment else ""


def _get_first_nonempty(values: Iterable[str]) -> str:
    return next((value for value in values if value), "")


def _build_row(match: MatchedSegment, default_call_name: str, lookup: RecordingLookup) -> dict[str, Any]:
    """Build the table row of `match`. The analysis takes precedence for speaker and role; annotators do for text."""
    segment = match.consensus
    votes = match.votes.values()
    analysed = _find_nearest_row(segment, lookup.analysed_segments.get(segment.wav))
    call_name = analysed.cells.get("call", default_call_name)
    channel = "mix" if segment.channel == MIX_CHANNELS else segment.channel
    text = _get_first_nonempty(annotation.segment.text for annotation in match.exclusive_annotations)
    if analysed.is_same_segment:
        segment_id = analysed.cells["ID"]
        text = text or analysed.cells["text"]
    else:
        segment_id = format_segment_id(call_name, channel, segment.start, segment.stop)
    labels = {vote.label for vote in votes}
    return {
        "ID": segment_id,
        "wav": segment.wav,
        "channel": channel,
        "start": segment.start,
        "stop": segment.stop,
        "speaker": analysed.cells.get("speaker") or _get_first_nonempty(vote.segment.speaker for vote in votes),
        "call": call_name,
        "role": analysed.cells.get("role") or _get_first_nonempty(vote.segment.role for vote in votes),
        "text": text,
        "sample": _find_sample_name(segment, lookup.selected_segments.get(segment.wav)),
        "label": labels.pop() if len(labels) == 1 else "",
        "analysis": analysed.cells.get("analysis"),
        **{f"label_{annotator}": vote.label for annotator, vote in match.votes.items()},
    }


def merge_annotations(
    annotations: Sequence[Annotation], lookup: RecordingLookup, default_channel: int | None
) -> pd.DataFrame:
    """Merge annotations into one row per segment.

    Arguments
    ---------
    annotations : Sequence[Annotation]
        Labelled annotations. Each is either represented in the table, or has its `error` set.
    lookup : RecordingLookup
        Finds the recordings, with their analysed and selected segments.
    default_channel : int or None
        Channel of the annotations that specify none. If None, it is inferred.

    Returns
    -------
    pd.DataFrame
        `SELECTION_COLUMNS`, `sample`, `label_<annotator>...` and `label`, which is empty where annotators disagree.
    """
    annotations_by_channel = _resolve_annotations(annotations, lookup, default_channel)
    call_names = build_clip_names({wav for wav, _ in annotations_by_channel})
    rows = []
    for (wav, _), group in annotations_by_channel.items():
        rows += [_build_row(match, call_names[wav], lookup) for match in match_annotations(group)]
    analysis_directories = sorted({row["analysis"] for row in rows} - {None})
    if len(analysis_directories) > 1:
        logger.warning(
            "WARNING: speakers come from %s, so one agent may have two names and occur in two splits. "
            "Analyse all the calls into one directory, and pass it as --analysis.",
            " and ".join(analysis_directories),
        )

    label_columns = dict.fromkeys(f"label_{annotation.annotator}" for annotation in annotations)
    table = pd.DataFrame(rows, columns=[*SELECTION_COLUMNS, "sample", *label_columns, "label"], dtype=object).fillna("")
    table = table.astype({"start": float, "stop": float}).sort_values(["call", "start", "ID"], ignore_index=True)
    # Two speakers who overlap on one channel can have the same ID.
    duplicate_indices = table.groupby("ID").cumcount()
    suffixed_ids = table["ID"] + "_" + duplicate_indices.astype(str).astype(object)
    return table.assign(ID=table["ID"].mask(duplicate_indices > 0, suffixed_ids))
