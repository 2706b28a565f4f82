"""A truncated or mutated audio file is decoded, or raises `InputError`; it never raises another exception."""

import contextlib
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_ser import InputError
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from tests.support.audio_files import encode_with_ffmpeg, encode_with_libsndfile
from tests.support.fake_corpora import generate_tone

HEADER_BYTES = 128
MAX_DURATION = 10  # seconds; a mutated sample rate can make a short file very long
TONE = generate_tone(0, 300, 0.5, 16000)
FILE_ENCODERS = {
    "pcm.wav": lambda: encode_with_libsndfile(np.stack([TONE, TONE[::-1]], 1), 16000),
    "gsm.wav": lambda: encode_with_libsndfile(TONE, 8000, "GSM610"),
    "a.flac": lambda: encode_with_libsndfile(TONE, 16000, "PCM_16", "FLAC"),
    "a.sph": lambda: encode_with_libsndfile(TONE, 8000, "ULAW", "NIST"),
    "a.vox": lambda: encode_with_libsndfile(TONE, 8000, "VOX_ADPCM", "RAW"),
    "a.opus": lambda: encode_with_libsndfile(TONE, 16000, "OPUS", "OGG"),
    "a.mp3": lambda: encode_with_ffmpeg(TONE, 16000, "libmp3lame", "mp3"),
    "a.m4a": lambda: encode_with_ffmpeg(TONE, 16000, "aac", "mp4"),
    "a.mka": lambda: encode_with_ffmpeg(TONE, 16000, "pcm_s16le", "matroska", fflags="+bitexact"),
}


@cache
def encode_file(name):
    return FILE_ENCODERS[name]()


def build_offsets(content):
    """Return a strategy for byte offsets in `content`, half of them in its header."""
    return st.integers(0, HEADER_BYTES) | st.integers(0, len(content) - 1)


def read_from_disk_and_memory(path, content):
    path.write_bytes(content)
    for in_memory_content in (None, content):
        with contextlib.suppress(InputError):
            samples = Recording(str(path), MAX_DURATION, in_memory_content).read_segment(Segment(str(path), channel=0))
            assert samples.ndim == 1


@pytest.mark.parametrize("name", FILE_ENCODERS)
@given(data=st.data())
def test_truncation_raises_only_input_error(name, data, tmp_path):
    content = encode_file(name)
    length = data.draw(build_offsets(content))
    read_from_disk_and_memory(tmp_path / name, content[:length])


@pytest.mark.parametrize("name", FILE_ENCODERS)
@given(data=st.data())
def test_mutation_raises_only_input_error(name, data, tmp_path):
    content = bytearray(encode_file(name))
    mutations = data.draw(st.dictionaries(build_offsets(content), st.integers(0, 255), min_size=1, max_size=4))
    for offset, value in mutations.items():
        content[offset] = value
    read_from_disk_and_memory(tmp_path / name, bytes(content))
