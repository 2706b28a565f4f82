"""The final events of a stream equal the rows of `analyze`, for any chunking of the bundled audio."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings, strategies

from speechbrain_ser import EmotionClassifier
from tests.support.common import SAMPLE_DIRECTORY, run_cli
from tests.support.streams import assert_events_match_rows, collect_final_events

SAMPLE_RATE = 8000
STEREO_SAMPLES = soundfile.read(SAMPLE_DIRECTORY / "synthetic_01.flac", dtype="int16")[0]
CALLS = {"stereo": STEREO_SAMPLES, "mono": STEREO_SAMPLES[:, :1]}

# Small sizes test empty chunks and partial frames; large sizes test several turns in one chunk.
CHUNK_SIZES = strategies.integers(0, 600) | strategies.integers(0, len(STEREO_SAMPLES) // 2)


@pytest.fixture(scope="module")
def classifier(speech_run):
    return EmotionClassifier(speech_run / "model", precision="fp32")


@pytest.fixture(scope="module")
def expected_rows(speech_run, tmp_path_factory):
    """Return the table from `analyze` for each of `CALLS`. A stream has one speaker per channel, hence `speakers=1`."""
    directory = tmp_path_factory.mktemp("chunking")
    paths = [directory / f"{name}.wav" for name in CALLS]
    for path in paths:
        soundfile.write(path, CALLS[path.stem], SAMPLE_RATE)
    run_cli("analyze", speech_run / "model", *paths, output_folder=directory / "analysis", precision="fp32", speakers=1)
    return {name: pd.read_csv(directory / "analysis" / f"{name}.csv") for name in CALLS}


@settings(max_examples=8)  # each example classifies a complete call
@given(
    call_name=strategies.sampled_from(list(CALLS)),
    chunk_sizes=strategies.lists(CHUNK_SIZES, min_size=1, max_size=8),
    repeat_count=strategies.integers(1, 100),
)
def test_stream_equals_analyze_for_any_chunking(classifier, expected_rows, call_name, chunk_sizes, repeat_count):
    samples = CALLS[call_name]
    boundaries = np.cumsum(chunk_sizes * repeat_count)
    chunks = np.split(samples, boundaries[boundaries <= len(samples)])
    events = collect_final_events(classifier.stream(SAMPLE_RATE, channels=samples.shape[1]), chunks)

    assert_events_match_rows(events, expected_rows[call_name])
    assert [event.channel for event in events] == expected_rows[call_name]["channel"].tolist()
