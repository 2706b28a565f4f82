"""Test signals, and their encoding as audio files in memory."""

import io

import av
import numpy as np
import soundfile

from tests.support.fake_corpora import generate_tone


def generate_three_tones(sample_rate):
    """Return 2 s each of 300, 600 and 900 Hz at `sample_rate`."""
    return np.concatenate([generate_tone(0, frequency, 2, sample_rate) for frequency in (300, 600, 900)])


def measure_frequency(samples):
    """Return the dominant frequency in Hz of `samples`, which are at 16 kHz."""
    return np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)


def encode_with_ffmpeg(samples, sample_rate, codec, container_format, bit_rate=0, **container_options):
    """Return the bytes of a file with `samples`, of shape (sample_count,) or (2, sample_count)."""
    layout = "mono" if samples.ndim == 1 else "stereo"
    file = io.BytesIO()
    with av.open(file, "w", format=container_format, container_options=container_options) as container:
        stream = container.add_stream(codec, sample_rate, layout=layout)
        stream.codec_context.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(np.atleast_2d(samples), "fltp", layout)
        frame.sample_rate = sample_rate
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def encode_with_libsndfile(samples, sample_rate, subtype="PCM_16", container_format="WAV"):
    """Return the bytes of a file with `samples`, of shape (sample_count,) or (sample_count, channel_count)."""
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, subtype, format=container_format)
    return file.getvalue()
