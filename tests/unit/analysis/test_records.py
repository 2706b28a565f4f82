"""Conversion between segments and records."""

import json
from dataclasses import replace

import pytest

from speechbrain_ser.analysis.records import build_records, list_record_columns, parse_record
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.tasks import create_task

CLASSIFICATION = create_task(["anger", "neutral"], [])
REGRESSION = create_task([], ["arousal"])
SEGMENT = Segment("", 1.5, 2.25, channel=1, voice=2, role="caller", role_guessed=True, text="oui")


@pytest.mark.parametrize(
    ("task", "prediction"),
    [
        (CLASSIFICATION, Prediction("anger", {"anger": 0.75, "neutral": 0.25}, alert=True)),
        (CLASSIFICATION, Prediction("neutral", {"anger": 0.0, "neutral": 1.0}, alert=False)),
        (CLASSIFICATION, Prediction(None, reason="no speech")),
        (REGRESSION, Prediction(None, ratings={"arousal": 3.5})),
        (REGRESSION, Prediction(None, reason="silent")),
    ],
)
def test_segment_round_trips_through_json(task, prediction):
    segment = replace(SEGMENT, prediction=prediction)
    (record,) = json.loads(json.dumps(build_records([segment], task), allow_nan=False))
    assert list(record) == list_record_columns(task)
    assert parse_record(record) == segment


def test_rejected_segment_has_null_probabilities():
    (record,) = build_records([replace(SEGMENT, prediction=Prediction(None, reason="no speech"))], CLASSIFICATION)
    expected = {"predicted": "", "p_anger": None, "p_neutral": None, "note": "no speech", "alert": ""}
    assert {column: record[column] for column in expected} == expected
