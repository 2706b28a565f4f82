"""Manifests that are written and read back hold the same segments and folds."""

import math
import tempfile
from pathlib import Path

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from speechbrain_ser.audio.recording import MIX_CHANNELS
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.data.folds import make_cross_validation_folds
from speechbrain_ser.data.manifests import read_manifests, write_manifests
from speechbrain_ser.data.row_errors import list_row_errors
from speechbrain_ser.data.soft_labels import encode_votes

LABELS = ["anger", "colère", "01", "none"]
# Cells are stripped on reading. The alphabet has delimiters, quotes and the prefixes of spreadsheet formulas.
transcripts = st.text("ab é,;|\"'=+-@$\n", max_size=12).map(str.strip)


@st.composite
def draw_segment_table(draw):
    """Draw validated segments of 3 to 6 groups, each of one or two speakers."""
    rows = []
    for group_index in range(draw(st.integers(3, 6))):
        for _ in range(draw(st.integers(1, 3))):
            start_ms = draw(st.integers(0, 10_000_000))  # CSV files keep 10 significant digits
            rows.append(
                {
                    "ID": f"{len(rows):03}",
                    "wav": f"/calls/call {group_index}.wav",
                    "start": start_ms / 1000,
                    "stop": (start_ms + draw(st.integers(10, 30_000))) / 1000,
                    "channel": draw(st.sampled_from([0.0, 1.0, float(MIX_CHANNELS), math.nan])),
                    "speaker": f"speaker {group_index}{draw(st.sampled_from('ab'))}",
                    "group": f"site {group_index}",
                    "label": draw(st.sampled_from(LABELS)),
                    "text": draw(transcripts),
                    "votes": encode_votes(draw(st.lists(st.sampled_from(LABELS), max_size=3))),
                }
            )
    return pd.DataFrame(rows)


@settings(max_examples=10)
@given(draw_segment_table(), st.integers(0, 100))
def test_manifests_round_trip(segments, seed):
    folds = make_cross_validation_folds(segments, 3, seed)
    with tempfile.TemporaryDirectory() as directory:
        write_manifests(segments, folds, False, [], Path(directory))
        corpus = read_manifests(Path(directory), DataSettings(soft_labels=True))
    assert list_row_errors(corpus.segments) == []

    actual_segments = corpus.segments.sort_values("ID").reset_index(names="row")
    pd.testing.assert_frame_equal(actual_segments[segments.columns], segments, check_dtype=False, check_exact=True)
    for actual_fold, expected_fold in zip(corpus.make_folds(actual_segments), folds, strict=True):
        for split, expected_rows in expected_fold.get_splits().items():
            assert actual_fold.get_splits()[split].tolist() == expected_rows.tolist()
