"""`SileroFrontEnd` against the front end of the silero-vad package."""

import numpy as np
import pytest

from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.vad.gain import normalize_peak
from speechbrain_ser.vad.silero import CLIP_PADDING_SAMPLES, compute_clip_probabilities, load_silero
from tests.support.common import SAMPLE_DIRECTORY


@pytest.mark.parametrize("stop", [3.0, 17.3], ids=["one_block", "two_blocks"])
def test_clip_probabilities_equal_silero_vad(stop):
    samples = read_audio(Segment(str(SAMPLE_DIRECTORY / "synthetic_01.flac"), 0.0, stop, channel=0))
    expected = load_silero().audio_forward(np.pad(normalize_peak(samples), CLIP_PADDING_SAMPLES))
    np.testing.assert_array_equal(compute_clip_probabilities(samples), expected)
