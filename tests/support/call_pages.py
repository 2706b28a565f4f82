"""Call analyses built from literal rows, and their output files in the working directory."""

from functools import partial
from pathlib import Path

import pandas as pd

from speechbrain_ser.analysis.index import write_index
from speechbrain_ser.analysis.schema import FORMAT_VERSION, CallAnalysis
from speechbrain_ser.analysis.writers import list_call_files, write_call_files, write_playable_copy
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.storage.outputs import OutputDirectory
from tests.support.common import SAMPLE_DIRECTORY

SAMPLE_CALL = SAMPLE_DIRECTORY / "synthetic_01.flac"
SAMPLE_CALL_SECONDS = 27.8


def build_row(start, voice, role, p_anger, *, role_guessed=0, alert="", duration=1.0, text="some words"):
    """Build the stored row of a segment, for the labels anger and neutral."""
    return {
        "role": role,
        "role_guessed": role_guessed,
        "voice": voice,
        "channel": 0,
        "start": start,
        "stop": start + duration,
        "predicted": "anger" if p_anger > 0.5 else "neutral",
        "p_anger": p_anger,
        "p_neutral": 1 - p_anger,
        "text": text,
        "note": "",
        "alert": alert,
    }


def replace_prediction(row, prediction_columns):
    """Return `row` with `prediction_columns` instead of its label and probabilities."""
    return {key: value for key, value in row.items() if not key.startswith(("p_", "predicted"))} | prediction_columns


def build_analysis(name, rows, **json_overrides):
    content = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "duration": SAMPLE_CALL_SECONDS,
        "labels": ["anger", "neutral"],
        "identity": {},
        "segments": rows,
    }
    return CallAnalysis.from_json(content | json_overrides)


def build_rated_analysis(name, ratings, **json_overrides):
    """Build a regression model's analysis, with a segment for each (arousal, valence) pair of `ratings`."""
    rows = []
    for index, (arousal, valence) in enumerate(ratings):
        prediction_columns = {"predicted_arousal": arousal, "predicted_valence": valence}
        rows.append(replace_prediction(build_row(2 * index, 1, "caller", 0), prediction_columns))
    return build_analysis(name, rows, labels=[], targets=["arousal", "valence"], **json_overrides)


def write_call_index(*analyses, ranking=(), failures=()):
    """Write index.csv and index.html, and return the table indexed by call name."""
    write_index(Path.cwd(), list(analyses), dict(failures), list(ranking), None)
    return pd.read_csv("index.csv").set_index("call")


def write_calls(*analyses, failures=()):
    """Write the files of each call, with the sample call as its audio, and then the index."""
    write_audio = partial(write_playable_copy, Recording(str(SAMPLE_CALL)))
    for analysis in analyses:
        write_call_files(OutputDirectory("analyze", Path.cwd()), list_call_files(analysis.name), analysis, write_audio)
    return write_call_index(*analyses, failures=failures)
