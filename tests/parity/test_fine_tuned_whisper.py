"""A fine-tuned Whisper checkpoint with an incomplete generation config transcribes like the original."""

import json

import pytest

from speechbrain_ser.asr.whisper_decoder import WhisperDecoder
from speechbrain_ser.models.runtime import Runtime
from tests.support.fake_corpora import generate_tone
from tests.support.tiny_encoders import (
    update_json_file,
)


@pytest.fixture(scope="module")
def original_decoder():
    return WhisperDecoder("openai/whisper-tiny", "fr", Runtime.select("cpu", "fp32"), "asr_model")


@pytest.mark.parametrize("has_generation_config", [True, False])
def test_missing_language_ids_are_reconstructed(original_decoder, tmp_path, has_generation_config):
    directory = tmp_path / "fine_tuned"
    original_decoder.model.save_pretrained(directory)
    original_decoder.tokenizer.save_pretrained(directory)
    suppression = {
        name: getattr(original_decoder.generation_config, name) for name in ("suppress_tokens", "begin_suppress_tokens")
    }
    if has_generation_config:
        (directory / "generation_config.json").write_text(json.dumps(suppression))
    else:
        (directory / "generation_config.json").unlink()
        update_json_file(directory / "config.json", **suppression)

    fine_tuned_decoder = WhisperDecoder(str(directory), "fr", Runtime.select("cpu", "fp32"), "asr_model")

    assert fine_tuned_decoder.language_token_ids == original_decoder.language_token_ids
    for beam_count in (1, 2):
        original_decoder.beam_count = beam_count
        fine_tuned_decoder.beam_count = beam_count
        (expected,) = original_decoder.transcribe_windows([generate_tone(0)])
        (actual,) = fine_tuned_decoder.transcribe_windows([generate_tone(0)])
        assert actual.text == expected.text
        assert actual.mean_log_probability == pytest.approx(expected.mean_log_probability, abs=1e-4)
