"""The encoders compute what transformers computes for each clip alone."""

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from speechbrain_ser import models
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.spectrogram import LogMel
from speechbrain_ser.models.pooling import compute_amplitude_weights
from tests.support.common import MODELS_TAG
from tests.support.fake_corpora import generate_tone
from tests.support.models import build_test_model, compute_last_states

MODES = ["frozen", "top_layers", "full"]
CLIPS = [generate_tone(index, seconds=0.5 + index) for index in range(3)]


def normalize_clip(clip, level):
    return level * (clip - clip.mean()) / clip.std()


def extract_whisper_features(clip):
    return transformers.WhisperFeatureExtractor()(clip, sampling_rate=16000, return_tensors="pt").input_features


@pytest.fixture(scope="module")
def reference_models(encoders):
    names = ["w2v2_group", "w2v2_layer", "hubert", "wavlm", "whisper", "w2v_bert"]
    return {name: transformers.AutoModel.from_pretrained(encoders[name]) for name in names}


@pytest.fixture(scope="module")
def full_window():
    return normalize_clip(generate_tone(0, seconds=30), level=0.1)


@pytest.mark.parametrize("name", ["w2v2_group", "w2v2_layer", "hubert", "wavlm"])
@pytest.mark.parametrize("mode", MODES)
@torch.no_grad()
def test_wav2vec2_packed_states(encoders, reference_models, name, mode):
    encoder = models.load_speech_encoder(encoders[name], mode, top_layers=1)
    level = 0.1 if name == "hubert" else 1
    for clip, actual in zip(CLIPS, compute_last_states(encoder, map(Utterance, CLIPS)), strict=True):
        expected = reference_models[name](torch.tensor(normalize_clip(clip, level))[None]).last_hidden_state[0]
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["w2v2_group", "w2v2_layer", "hubert"])
def test_wav2vec2_gradients(encoders, reference_models, name):
    encoder = models.load_speech_encoder(encoders[name], "full").eval()
    reference = reference_models[name]
    reference.zero_grad()
    features = [encoder.extract_frozen_features(Utterance(clip)) for clip in CLIPS]
    projection = torch.randn(32, generator=torch.Generator().manual_seed(0))

    last_states = list(encoder.hidden_states(features))[-1]
    (torch.cat(last_states) @ projection).square().sum().backward()
    for windows in features:
        (reference(encoder.input_level * windows).last_hidden_state @ projection).square().sum().backward()

    for parameter_name, parameter in encoder.network.named_parameters():
        expected = reference.get_parameter(parameter_name).grad
        assert (parameter.grad - expected).norm() <= 1e-3 * expected.norm() + 1e-3, parameter_name


@pytest.mark.parametrize("name", ["w2v2_group", "w2v2_layer"])
@torch.no_grad()
def test_wav2vec2_blockwise_convolutions(encoders, name):
    encoder = models.load_speech_encoder(encoders[name])
    # A full block has 100 frames of 320 samples, and 80 more for the receptive field.
    for sample_count in (400, 32_079, 32_080, 32_399, 32_400, 70_001):
        generator = torch.Generator().manual_seed(sample_count)
        windows = torch.randn(2, sample_count, generator=generator).cumsum(1) / 30
        expected = encoder.network.feature_extractor(windows).mT
        torch.testing.assert_close(encoder.convolve_windows(windows), expected, atol=1e-4, rtol=1e-4)


def test_whisper_log_mel_features(full_window):
    actual = LogMel(80)(torch.tensor(full_window)[None])
    torch.testing.assert_close(actual, extract_whisper_features(full_window), atol=1e-3, rtol=0)


@torch.no_grad()
def test_whisper_states_without_padding(encoders, reference_models, full_window):
    encoder = models.load_speech_encoder(encoders["whisper"])
    utterances = [Utterance(full_window), Utterance(full_window[:16000])]
    full_window_states, one_second_states = compute_last_states(encoder, utterances)
    expected = reference_models["whisper"].encoder(extract_whisper_features(full_window)).last_hidden_state[0]
    torch.testing.assert_close(full_window_states, expected, atol=1e-3, rtol=0)
    assert len(one_second_states) == 50


@torch.no_grad()
def test_whisper_weighted_activations(encoders, reference_models):
    fade_in = np.linspace(0, 1, 480_000, dtype=np.float32)
    clip = normalize_clip(generate_tone(0, seconds=30) * fade_in, level=0.1)
    reference = reference_models["whisper"].encoder
    recorded_inputs = []
    with reference.layers[1].fc2.register_forward_pre_hook(lambda _, inputs: recorded_inputs.append(inputs[0])):
        reference(extract_whisper_features(clip))
    activations = recorded_inputs[0][0]
    expected = compute_amplitude_weights(torch.tensor(clip)[None], 1500) @ activations

    model = build_test_model(
        "hparams/recommended.yaml",
        modalities=["speech"],
        speech_encoder=encoders["whisper"],
        speech_pooling=f"{MODELS_TAG}LoudUnits {{first: 2}}",
    )
    branch = model.branches[0].eval()
    actual = branch(branch.precompute_utterances([Utterance(generate_tone(1, seconds=35)), Utterance(clip)]))[1]

    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert (actual - activations.mean(0)).abs().max() > 1e-3


@pytest.mark.parametrize("mode", MODES)
@torch.no_grad()
def test_w2v_bert_features_and_states(encoders, reference_models, mode):
    noise = np.random.default_rng(0).normal(0, 0.01, 40000).astype(np.float32)
    clips = [clip + noise[: len(clip)] for clip in CLIPS]
    encoder = models.load_speech_encoder(encoders["w2v_bert"], mode, top_layers=1)
    feature_extractor = transformers.SeamlessM4TFeatureExtractor()
    for clip, actual in zip(clips, compute_last_states(encoder, map(Utterance, clips)), strict=True):
        features = feature_extractor(clip, sampling_rate=16000, return_tensors="pt").input_features
        expected = reference_models["w2v_bert"](features).last_hidden_state[0]
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def run_flaubert_pre_norm(network, token_ids):
    """Run the tiny FlauBERT explicitly, since transformers cannot run `pre_norm` without our cache stub."""
    hidden = network.embeddings(token_ids) + network.position_embeddings.weight[: len(token_ids)]
    hidden = network.layer_norm_emb(hidden)
    for index, attention in enumerate(network.attentions):
        normalized = network.layer_norm1[index](hidden)
        query, key, value = (
            linear(normalized).view(-1, 2, 16).transpose(0, 1)
            for linear in (attention.q_lin, attention.k_lin, attention.v_lin)
        )
        attention_output = (query @ key.mT / 4).softmax(-1) @ value
        hidden = hidden + attention.out_lin(attention_output.transpose(0, 1).flatten(1))
        feed_forward = network.ffns[index]
        activations = functional.gelu(feed_forward.lin1(network.layer_norm2[index](hidden)))
        hidden = hidden + feed_forward.lin2(activations)
    return hidden


def test_flaubert_pre_norm_states(encoders):
    encoder = models.load_text_encoder(encoders["flaubert"]).eval()
    utterance = Utterance(text="le chat")
    expected = run_flaubert_pre_norm(encoder.network, encoder.extract_frozen_features(utterance)[0])
    actual = compute_last_states(encoder, [utterance, Utterance(text="une phrase bien plus longue")])[0]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
