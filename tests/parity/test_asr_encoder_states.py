"""The ASR model's encoder against transformers."""

import torch
import transformers

from speechbrain_ser.asr import whisper_decoder
from speechbrain_ser.models.runtime import Runtime
from tests.support.fake_corpora import generate_tone


def test_states_match_without_silence_subsampling(monkeypatch):
    monkeypatch.setattr(whisper_decoder, "SILENCE_STRIDE", 1)
    decoder = whisper_decoder.WhisperDecoder("openai/whisper-tiny", "fr", Runtime.select("cpu", "fp32"), "asr_model")
    samples = generate_tone(0, 440, 2)
    normalized_samples = (samples - samples.mean()) * 0.1 / samples.std()
    feature_extractor = transformers.WhisperFeatureExtractor()
    features = feature_extractor(normalized_samples, sampling_rate=16000, return_tensors="pt").input_features
    with torch.inference_mode():
        expected = decoder.model.model.encoder(features).last_hidden_state[0]
        actual, _ = decoder.encode_window(samples)
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0.01)
