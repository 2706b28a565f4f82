"""Streams on a real telephone call."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.audio.recording import resample_audio
from tests.support.common import get_real_data, run_cli
from tests.support.streams import assert_events_match_rows, collect_final_events, split_randomly

pytestmark = pytest.mark.real_data

SAMPLE_RATE = 8000


@pytest.fixture(scope="module")
def classifier(speech_run):
    return EmotionClassifier(speech_run / "model", precision="fp32")


@pytest.fixture(scope="module")
def channel_samples():
    """One call as int16 samples of shape (2, samples)."""
    path = sorted(get_real_data("calls").glob("*.wav"))[1]
    return soundfile.read(path, dtype="int16")[0].T


@pytest.mark.parametrize("sample_rate", [8000, 16_000, 44_100])
def test_final_events_equal_analyze(speech_run, classifier, channel_samples, sample_rate):
    soundfile.write("call.wav", resample_audio(channel_samples[1] / 32768, SAMPLE_RATE, sample_rate), sample_rate)
    run_cli("analyze", speech_run / "model", "call.wav", output_folder="analysis", precision="fp32")
    expected_rows = pd.read_csv("analysis/call.csv")
    for max_chunk_size, dtype in [(300, "int16"), (20_000, "float64"), (10**8, "float32")]:
        chunks = split_randomly(soundfile.read("call.wav", dtype=dtype)[0], max_chunk_size)
        assert_events_match_rows(collect_final_events(classifier.stream(sample_rate), chunks), expected_rows)


def test_streams_share_no_state_or_input_buffer(classifier, channel_samples):
    chunks = channel_samples[:, :320_000].reshape(2, 400, 800)  # channel, chunk, sample
    streams = [classifier.stream(SAMPLE_RATE), classifier.stream(SAMPLE_RATE)]
    events_by_channel = [[], []]
    shared_buffer = np.zeros(800, np.float32)
    for chunk_index in range(400):
        for channel, stream in enumerate(streams):
            shared_buffer[:] = chunks[channel, chunk_index] / 32768
            events_by_channel[channel] += stream.push(shared_buffer)

    for channel, stream in enumerate(streams):
        final_events = [event for event in events_by_channel[channel] + stream.close() if event.final]
        assert final_events
        assert final_events == collect_final_events(classifier.stream(SAMPLE_RATE), chunks[channel])


def test_long_turn_gets_provisional_then_final(classifier, channel_samples, monkeypatch):
    monkeypatch.setattr(EmotionClassifier, "max_turn_seconds", 15.0)
    stream = classifier.stream(SAMPLE_RATE)
    timed_events = []
    for stop_index in range(160, 96_000, 160):
        events = stream.push(channel_samples[1, stop_index - 160 : stop_index])
        timed_events += [(stop_index / SAMPLE_RATE, event) for event in events]

    provisional_time, provisional_event = timed_events[0]
    final_time, final_event = timed_events[-1]
    assert not provisional_event.final
    assert provisional_event.label
    assert final_event.final
    assert provisional_event.start == final_event.start
    assert provisional_time < final_event.stop < final_time < final_event.stop + 0.75


def test_memory_use_is_bounded(classifier, channel_samples):
    stream = classifier.stream(SAMPLE_RATE)
    speech = channel_samples[0]
    silence = np.zeros(1_000_000, np.int16)
    allocated_bytes = []
    tracemalloc.start()
    for samples in [speech, speech, silence, speech]:
        for chunk in np.array_split(samples, 50):
            stream.push(chunk)
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(allocated_bytes[1:]) - allocated_bytes[0] < 500_000  # the samples of `speech` take 2 MB as floats
