"""A clip's output does not depend on the other clips in its batch, on its position, or on its gain."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings, strategies

from speechbrain_ser.models.encoders.base import Utterance
from tests.support.common import MODELS_TAG
from tests.support.fake_corpora import generate_tone
from tests.support.models import build_test_model, compute_last_states, compute_probabilities, load_frozen_encoder
from tests.support.tiny_encoders import SPEECH_ENCODERS, TEXT_ENCODERS

ENCODER_PAIRS = list(zip(SPEECH_ENCODERS, [*TEXT_ENCODERS, *TEXT_ENCODERS], strict=True))
MODEL_OVERRIDES = {
    "paper": {},
    "cross_attention": {
        "speech_pooling": f"{MODELS_TAG}Frames",
        "text_pooling": f"{MODELS_TAG}Frames",
        "fusion": f"{MODELS_TAG}CrossAttention",
    },
    "all_layers": {
        "speech_pooling": f"{MODELS_TAG}AllLayerStatistics",
        "text_pooling": f"{MODELS_TAG}WeightedLayers",
        "speech_mode": "frozen",
    },
    "speechbrain_pooling": {"speech_pooling": "!name:speechbrain.nnet.pooling.AttentionPooling"},
}


def create_noise_utterance(sample_count, text="", context=""):
    samples = np.random.default_rng(sample_count).standard_normal(sample_count).astype(np.float32)
    return Utterance(samples, text, context)


TEXTS = strategies.text("abcé '", max_size=80)
UTTERANCES = strategies.builds(create_noise_utterance, strategies.integers(1, 24_000), TEXTS, TEXTS)


@pytest.fixture(scope="module", params=[*SPEECH_ENCODERS, *TEXT_ENCODERS])
def encoder(encoders, request):
    return load_frozen_encoder(encoders, request.param)


@settings(max_examples=8)
@given(utterances=strategies.lists(UTTERANCES, min_size=2, max_size=4))
@example(utterances=[create_noise_utterance(1), create_noise_utterance(20_479, "a" * 600, "b" * 600)])
def test_hidden_states_ignore_the_batch(encoder, utterances):
    for utterance, actual in zip(utterances, compute_last_states(encoder, utterances), strict=True):
        (expected,) = compute_last_states(encoder, [utterance])
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("speech_name", "text_name"), ENCODER_PAIRS)
@pytest.mark.parametrize("model_name", MODEL_OVERRIDES)
def test_probabilities_ignore_batch_and_gain(encoders, speech_name, text_name, model_name):
    overrides = MODEL_OVERRIDES[model_name]
    model = build_test_model(speech_encoder=encoders[speech_name], text_encoder=encoders[text_name], **overrides)
    clip = generate_tone(0)
    batch = [
        Utterance(3 * generate_tone(1, seconds=4), "une phrase bien plus longue " * 40),
        Utterance(generate_tone(2)[:100], ""),
        Utterance(clip / 20, "oui"),
    ]

    (expected,) = compute_probabilities(model, [Utterance(clip, "oui")])
    batch_probabilities = compute_probabilities(model, batch)

    torch.testing.assert_close(batch_probabilities[-1], expected, atol=1e-5, rtol=0)
    assert batch_probabilities.isfinite().all()
    assert (batch_probabilities[0] - batch_probabilities[-1]).abs().max() > 1e-4


def test_cnn_bilstm_ignores_the_batch():
    model = build_test_model("hparams/cnn_bilstm.yaml")
    utterance = Utterance(generate_tone(0))
    batch_probabilities = compute_probabilities(model, [utterance, Utterance(generate_tone(1, seconds=3))])
    torch.testing.assert_close(batch_probabilities[:1], compute_probabilities(model, [utterance]), atol=1e-5, rtol=0)
