"""The encoders' inputs, and which of their parameters each mode trains."""

import numpy as np
import pytest
import torch

from speechbrain_ser import models
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.kernels.convolution import CONVOLUTION_BLOCK_FRAMES
from tests.support.fake_corpora import generate_tone
from tests.support.models import build_test_model, compute_last_states
from tests.support.tiny_encoders import SPEECH_ENCODERS


def run_training_step(model):
    """Run one SGD step, and return the names of the parameters that received a gradient or changed."""
    initial_values = {name: parameter.clone() for name, parameter in model.named_parameters()}
    with torch.no_grad():
        features = model.eval().precompute_utterances(
            [Utterance(generate_tone(index), "le chat") for index in range(2)]
        )
    optimizer = torch.optim.SGD(model.parameters(), lr=1, weight_decay=0.1)
    model.train()(features).logits.square().sum().backward()
    optimizer.step()

    updated_names = set()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad is not None, name
        if parameter.grad is not None or not parameter.equal(initial_values[name]):
            updated_names.add(name)
    return updated_names


def test_long_clip_is_split_into_equal_windows(encoders):
    encoder = models.load_speech_encoder(encoders["whisper"])
    assert encoder.extract_frozen_features(Utterance(generate_tone(0, seconds=75))).shape == (3, 1250, 32)


def test_level_is_independent_of_thread_count(encoders):
    encoder = models.load_speech_encoder(encoders["whisper"], "full")
    clips = torch.randn(20, 100_000, generator=torch.Generator().manual_seed(0)) + 0.1
    original_thread_count = torch.get_num_threads()
    normalized_clips = {}
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            normalized_clips[thread_count] = torch.stack([encoder.extract_waveform_features(clip) for clip in clips])
    finally:
        torch.set_num_threads(original_thread_count)
    assert normalized_clips[1].equal(normalized_clips[3])


@pytest.mark.parametrize("name", ["w2v2_group", "w2v2_layer"])
@torch.no_grad()
def test_blocks_bound_the_convolution_lengths(encoders, name):
    encoder = models.load_speech_encoder(encoders[name])
    output_lengths = set()
    activation = encoder.network.feature_extractor.conv_layers[1].activation
    activation.register_forward_hook(lambda _module, _inputs, output: output_lengths.add(output.shape[1]))
    for sample_count in range(400, 90_000, 307):
        encoder.convolve_windows(torch.ones(1, sample_count))
    assert len(output_lengths) == CONVOLUTION_BLOCK_FRAMES == 100


def test_context_is_encoded_but_not_returned(encoders):
    encoder = models.load_text_encoder(encoders["roberta"])
    utterances = [Utterance(text="oui"), Utterance(text="oui", context="non " * 99)]
    states_without_context, states_with_context = compute_last_states(encoder, utterances)
    assert states_without_context.shape == states_with_context.shape
    assert not np.allclose(states_without_context, states_with_context)


@pytest.mark.parametrize(
    ("encoder_name", "mode", "frozen_substrings"),
    [
        ("w2v2_layer", "frozen", ["network"]),
        ("w2v2_layer", "conv_frozen", ["feature_extractor"]),
        ("w2v2_layer", "full", []),
        ("w2v2_group", "top_layers", ["feature_", "pos_conv", "layers.0", "encoder.layer_norm"]),
        ("hubert", "conv_frozen", ["feature_extractor"]),
        ("wavlm", "conv_frozen", ["feature_extractor"]),
        ("w2v_bert", "top_layers", ["feature_", "layers.0"]),
        ("whisper", "conv_frozen", ["conv1", "conv2", "embed_positions"]),
        ("flaubert", "frozen", ["network"]),
        ("flaubert", "embeddings_frozen", ["network.embeddings", "position_embeddings", "layer_norm_emb"]),
        ("flaubert", "full", []),
        ("camembert", "embeddings_frozen", ["network.embeddings"]),
        ("camembert", "full", []),
        ("roberta", "top_layers", ["network.embeddings", "layer.0"]),
    ],
)
def test_mode_selects_the_updated_parameters(encoders, encoder_name, mode, frozen_substrings):
    modality = "speech" if encoder_name in SPEECH_ENCODERS else "text"
    overrides = {f"{modality}_encoder": encoders[encoder_name], f"{modality}_mode": mode}
    model = build_test_model(modalities=modality, top_layers=1, **overrides)
    expected_names = set()
    for name, _ in model.named_parameters():
        if name.startswith("head") or not any(substring in name for substring in frozen_substrings):
            expected_names.add(name)
    assert run_training_step(model) == expected_names


def test_frozen_encoder_stays_in_evaluation_mode(encoders):
    model = build_test_model(speech_encoder=encoders["w2v2_group"], text_encoder=encoders["roberta"]).train()
    trainable_branch, frozen_branch = model.branches
    assert trainable_branch.encoder.network.encoder.training
    assert not any(module.training for module in frozen_branch.encoder.modules())


def test_checkpointing_preserves_gradients(encoders):
    weights = {}
    for use_checkpointing in (False, True):
        model = build_test_model(
            modalities="speech",
            speech_encoder=encoders["w2v2_group"],
            speech_mode="full",
            gradient_checkpointing=use_checkpointing,
        )
        run_training_step(model)
        weights[use_checkpointing] = model.state_dict()
    torch.testing.assert_close(weights[False], weights[True])
