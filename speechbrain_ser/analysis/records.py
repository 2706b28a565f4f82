"""Conversion between a `Segment` and a record: one stored or served row. This module does not import torch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.tasks import Task

type SegmentRecord = dict[str, Any]  # column name to JSON value

LEADING_COLUMNS = ("role", "role_guessed", "voice", "channel", "start", "stop")
TRAILING_COLUMNS = ("text", "note", "alert")
PROBABILITY_PREFIX = "p_"
RATING_PREFIX = "predicted_"


def list_record_columns(task: Task) -> list[str]:
    """Return the keys of the records that `build_records` returns for `task`, in order."""
    prediction_columns = task.format_predictions(task.stack_predictions([]))
    return [*LEADING_COLUMNS, *prediction_columns, *TRAILING_COLUMNS]


def build_records(segments: Sequence[Segment], task: Task) -> list[SegmentRecord]:
    """Convert classified segments to records that can be serialized as JSON.

    Arguments
    ---------
    segments : Sequence[Segment]
        The output of the call pipeline.
    task : Task
        The task of the model, which defines the prediction columns.

    Returns
    -------
    list[SegmentRecord]
        One record for each segment, with the keys of `list_record_columns`. The probabilities or ratings of a
        rejected segment are None. `alert` is 1, 0, or "" if there is no alert decision.
    """
    predictions = [segment.prediction or Prediction(None) for segment in segments]
    prediction_columns = task.format_predictions(task.stack_predictions(predictions))
    records = []
    for index, (segment, prediction) in enumerate(zip(segments, predictions, strict=True)):
        record: SegmentRecord = {
            "role": segment.role,
            "role_guessed": int(segment.role_guessed),
            "voice": segment.voice,
            "channel": segment.channel,
            "start": segment.start,
            "stop": segment.stop,
        }
        for column, values in prediction_columns.items():
            record[column] = _convert_to_json_value(values[index])
        record["text"] = segment.text
        record["note"] = prediction.reason
        record["alert"] = "" if prediction.alert is None else int(prediction.alert)
        records.append(record)
    return records


def parse_record(record: SegmentRecord) -> Segment:
    """Convert a `record` from `build_records` back to a segment, with its `wav` and `speaker` if it has them."""
    prediction = Prediction(
        label=record.get("predicted") or None,
        probabilities=_select_prefixed_values(record, PROBABILITY_PREFIX),
        reason=record["note"],
        alert=None if record["alert"] in ("", None) else bool(record["alert"]),
        ratings=_select_prefixed_values(record, RATING_PREFIX),
    )
    return Segment(
        wav=record.get("wav", ""),
        start=record["start"],
        stop=record["stop"],
        channel=record["channel"],
        voice=record["voice"],
        role=record["role"],
        role_guessed=bool(record["role_guessed"]),
        speaker=record.get("speaker", ""),
        text=record["text"],
        prediction=prediction,
    )


def _convert_to_json_value(scalar: np.generic) -> str | float | None:
    """Convert a NumPy `scalar` to a Python value, and NaN or infinity to None."""
    value = scalar.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _select_prefixed_values(record: SegmentRecord, prefix: str) -> dict[str, float]:
    """Return the non-null values of `record` whose key starts with `prefix`, keyed by the rest of the key."""
    return {
        column.removeprefix(prefix): value
        for column, value in record.items()
        if column.startswith(prefix) and value is not None
    }
