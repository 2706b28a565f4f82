"""Segment bounds, channel selection and concurrent reads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from speechbrain_ser.audio import recording
from speechbrain_ser.audio.errors import AudioError, SegmentOutOfRangeError, SegmentTooLongError, TooManySamplesError
from speechbrain_ser.audio.recording import Recording, read_audio
from speechbrain_ser.audio.segment import Segment
from tests.support.audio_files import encode_with_libsndfile, generate_three_tones, measure_frequency
from tests.support.fake_corpora import generate_tone


def test_different_channels_require_selection():
    soundfile.write("call.wav", np.stack([generate_tone(0, 300, 2), generate_tone(1, 700, 2)], 1), 16000)
    with pytest.raises(AudioError, match="Give the channel"):
        read_audio(Segment("call.wav", 0, 1))
    assert measure_frequency(read_audio(Segment("call.wav", 0, 1, 1))) == 700


def test_copied_channels_require_no_selection():
    samples = generate_tone(0, 300, 2)
    soundfile.write("call.wav", np.stack([samples, samples / 2, np.zeros_like(samples)], 1), 16000)
    assert measure_frequency(read_audio(Segment("call.wav", 0, 1))) == 300


@pytest.mark.parametrize(
    ("segment", "error_class", "message"),
    [
        (Segment("a.wav", 1, 1), AudioError, "not after start"),
        (Segment("a.wav", 1, 2.5), SegmentOutOfRangeError, "1 to 2.5 s"),
        (Segment("a.wav", 3, 4), SegmentOutOfRangeError, "3 to 4 s"),
        (Segment("a.wav", 0, 1, 1), AudioError, "no channel 1"),
    ],
)
def test_rejects_invalid_segment(segment, error_class, message):
    soundfile.write("a.wav", generate_tone(0, 200, 2), 16000)
    with pytest.raises(error_class, match=message):
        read_audio(segment)


def test_rejects_long_segment_before_reading(monkeypatch):
    soundfile.write("a.flac", np.zeros(8000 * 601, np.int16), 8000)
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda *_, **__: pytest.fail("the file was decoded"))
    with pytest.raises(SegmentTooLongError, match="600 s"):
        read_audio(Segment("a.flac"))


def test_limits_sample_count_in_memory(monkeypatch):
    monkeypatch.setattr(recording, "MAX_IN_MEMORY_SAMPLES", 1000)
    with pytest.raises(TooManySamplesError):
        Recording("a.wav", content=encode_with_libsndfile(np.zeros(1001), 8000))


def generate_speaker_signal(name, active_seconds):
    """Return 4 s of audio, with a tone in each of `active_seconds` and silence in the others."""
    clips = []
    for second in range(4):
        tone = generate_tone((name, second), 200 + 70 * second, 1)
        clips.append(tone if second in active_seconds else np.zeros_like(tone))
    return np.concatenate(clips)


RINGBACK = np.pad(generate_tone(0, 425, 20), (0, 64000))
NOISE = np.random.default_rng(0).normal(0, 1e-3, 64000)
CALLER = generate_speaker_signal("caller", [0, 2])
AGENT = generate_speaker_signal("agent", [1])


@pytest.mark.parametrize(
    ("left", "right", "expected_channels"),
    [
        (RINGBACK + np.pad(CALLER, (320_000, 0)) / 3, RINGBACK + np.pad(AGENT, (320_000, 0)) / 3, [0, 1]),
        (CALLER / 5 + 0.4, AGENT / 5 + 0.4, [0, 1]),
        (CALLER, AGENT / 300, [0, 1]),
        (CALLER + AGENT / 5, AGENT + CALLER / 5, [0, 1]),
        (NOISE, CALLER, [1]),
        (CALLER, NOISE - CALLER / 2, [0]),
    ],
    ids=["ringback", "dc offset", "low level", "crosstalk", "noise only", "copy"],
)
def test_active_channels(left, right, expected_channels):
    soundfile.write("call.wav", np.stack([left, right], 1), 16000)
    assert Recording("call.wav").active_channels == expected_channels


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_reads_are_thread_safe(name):
    def measure_segment(start):
        return measure_frequency(read_audio(Segment(name, start, start + 1)))

    soundfile.write(name, generate_three_tones(16000), 16000)
    with ThreadPoolExecutor(8) as executor:
        frequencies = list(executor.map(measure_segment, [0.5, 2.5, 4.5] * 400))
    assert frequencies == [300, 600, 900] * 400
