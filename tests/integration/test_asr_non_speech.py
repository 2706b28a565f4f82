"""ASR on audio that contains no speech."""

import numpy as np

from speechbrain_ser.asr.transcriber import Transcriber
from tests.support.fake_corpora import generate_tone


def test_non_speech_has_empty_transcripts():
    white_noise = np.random.default_rng(0).standard_normal(80000).astype(np.float32)
    clips = [
        np.zeros_like(white_noise),
        white_noise / 1000,
        white_noise / 4,
        np.cumsum(white_noise) / 1000,
        generate_tone(0, 440, 3),
        generate_tone(0, 50, 40),
    ]
    transcriber = Transcriber("openai/whisper-tiny", "fr", "cpu", "auto", "asr_model")
    assert transcriber.transcribe_clips(clips) == [""] * 6
