"""Every encoder uses torch's dropout, so a seed reproduces torch's masks."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from speechbrain_ser import models
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.whisper import WhisperLayer
from speechbrain_ser.models.kernels.packing import Packing, compute_packed_attention
from tests.support.fake_corpora import generate_tone


def assert_matches_torch_dropout(network):
    modules = [module for module in network.modules() if isinstance(module, nn.Dropout)]
    assert modules
    inputs = torch.ones(7, 33)
    for module in modules:
        module.p = 0.3
        torch.manual_seed(0)
        expected = functional.dropout(inputs, 0.3)
        torch.manual_seed(0)
        assert module.train()(inputs).equal(expected)


@pytest.mark.parametrize("name", ["w2v2_layer", "w2v2_group"])
def test_pretrained_encoder_masks_match_torch(encoders, name):
    assert_matches_torch_dropout(models.load_speech_encoder(encoders[name], "conv_frozen"))


def test_cnn_bilstm_masks_match_torch():
    assert_matches_torch_dropout(models.CnnBiLstm())


def test_attention_masks_match_torch():
    query = torch.zeros(1, 8, 1, 8)  # uniform attention weights of 1/8
    value = torch.eye(8)[None, :, None]
    torch.manual_seed(0)
    expected = functional.dropout(torch.full((8, 8), 1 / 8), 0.5)
    torch.manual_seed(0)
    output = compute_packed_attention(query, query, value, Packing([query]), dropout_rate=0.5, scale=1)
    assert output[0, :, 0].equal(expected)


def test_whisper_masks_match_torch():
    sizes = {"d_model": 8, "encoder_ffn_dim": 8, "encoder_attention_heads": 2}
    layer = WhisperLayer(sizes | {"dropout": 0.5, "activation_dropout": 0.2, "attention_dropout": 0})
    layer.fc2 = nn.Identity()
    activations = torch.ones(1, 20, 8)
    hidden = torch.zeros_like(activations)
    torch.manual_seed(0)
    expected = functional.dropout(functional.dropout(activations, 0.2), 0.5)
    torch.manual_seed(0)
    assert layer.train().add_feed_forward(hidden, activations).equal(expected)
    assert layer.eval().add_feed_forward(hidden, activations).equal(activations)


@pytest.mark.parametrize("name", ["w2v2_group", "wavlm", "whisper"])
@pytest.mark.parametrize(("dropout", "is_deterministic"), [(0.3, False), (0.0, True)])
def test_dropout_option_sets_every_rate(encoders, name, dropout, is_deterministic):
    encoder = models.load_speech_encoder(encoders[name], "conv_frozen", dropout=dropout).train()
    features = [encoder.extract_frozen_features(Utterance(generate_tone(0)))]
    (first_output,) = list(encoder.hidden_states(features))[-1]
    (second_output,) = list(encoder.hidden_states(features))[-1]
    assert first_output.equal(second_output) == is_deterministic
