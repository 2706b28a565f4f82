"""The code paths for CUDA tensors, run on a CPU and compared with the CPU paths.

These tests cover our own branches and device placement. CUDA's kernels and autocast are tested only in tests/gpu.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from torch.nn import functional

from speechbrain_ser import models
from speechbrain_ser.models.encoders import transformer, wav2vec2
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.waveform import normalize_level
from tests.support.fake_corpora import generate_tone
from tests.support.models import build_test_model, compute_gradients, compute_last_states
from tests.support.tiny_encoders import SPEECH_ENCODERS

DURATION_BATCHES = [[1], [0.5, 1.2]]
PACKED_ATTENTION_ENCODERS = ["w2v2_group", "w2v2_layer", "hubert", "whisper"]


@contextmanager
def simulate_cuda(memory_bytes=80e9):
    """Make CPU tensors report that they are on a GPU with `memory_bytes` of memory."""
    with (
        mock.patch.object(torch.Tensor, "is_cpu", False),
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.object(transformer, "get_gpu_memory_bytes", return_value=memory_bytes),
    ):
        yield


def record_calls(module, function_name):
    return mock.patch.object(module, function_name, wraps=getattr(module, function_name))


def build_speech_model(source, mode="full", **overrides):
    return build_test_model(modalities="speech", speech_encoder=source, speech_mode=mode, top_layers=1, **overrides)


def test_fp32_level_matches_fp64():
    waveform = torch.randn(480_000, generator=torch.Generator().manual_seed(0)) / 20 + 0.1
    expected = normalize_level(waveform)
    sum_dtypes = []

    def compute_mean(tensor, dtype):
        sum_dtypes.append(dtype)
        return torch.mean(tensor, dtype=dtype)

    with simulate_cuda(), mock.patch.object(torch.Tensor, "mean", compute_mean):
        actual = normalize_level(waveform)
    assert sum_dtypes == [None, None]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["w2v2_group", "w2v2_layer"])
def test_whole_window_convolution_matches_blocks(encoders, name):
    encoder = models.load_speech_encoder(encoders[name])
    utterances = [Utterance(generate_tone(0, seconds=5)), Utterance(generate_tone(1))]
    with record_calls(wav2vec2, "split_into_blocks") as split_into_blocks:
        expected = compute_last_states(encoder, utterances)
        assert split_into_blocks.call_count == 2
        with simulate_cuda():
            actual = compute_last_states(encoder, utterances)
        assert split_into_blocks.call_count == 2
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", PACKED_ATTENTION_ENCODERS)
@pytest.mark.parametrize("mode", ["conv_frozen", "full"])
def test_fused_attention_matches_cpu_gradients(encoders, name, mode):
    model = build_speech_model(encoders[name], mode, speech_dropout=0.0)
    with record_calls(functional, "scaled_dot_product_attention") as fused_attention:
        expected = compute_gradients(model, DURATION_BATCHES)
        fused_attention.assert_not_called()
        with simulate_cuda(), record_calls(wav2vec2, "convolve_with_fft") as fft_convolution:
            actual = compute_gradients(model, DURATION_BATCHES)
    fused_attention.assert_called()
    fft_convolution.assert_not_called()
    assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_fused_attention_receives_dropout_rate(encoders):
    model = build_speech_model(encoders["whisper"], speech_dropout=0.25)
    with simulate_cuda(), record_calls(functional, "scaled_dot_product_attention") as fused_attention:
        compute_gradients(model, [[1]])
    assert {call.kwargs["dropout_p"] for call in fused_attention.call_args_list} == {0.25}


@pytest.mark.parametrize("mode", ["conv_frozen", "top_layers", "full"])
def test_oversized_batch_is_recomputed(encoders, mode):
    model = build_speech_model(encoders["w2v2_layer"], mode)
    encoder = model.branches[0].encoder
    forward_hook = mock.Mock(return_value=None)
    encoder.layers[-1].register_forward_pre_hook(forward_hook)
    # The clips have about 150 frames, and their activations may use a quarter of the memory.
    required_bytes = 4 * 150 * encoder.width * encoder.state_count * transformer.ACTIVATION_BYTES

    with simulate_cuda(1.1 * required_bytes):
        expected = compute_gradients(model, [[1, 2]])
    assert forward_hook.call_count == 1

    forward_hook.reset_mock()
    with simulate_cuda(0.9 * required_bytes):
        actual = compute_gradients(model, [[1, 2]])
    assert forward_hook.call_count == 2
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("name", [*SPEECH_ENCODERS, "cnn_bilstm"])
def test_training_step_stays_on_the_device(encoders, monkeypatch, name):
    """Elementwise operations on a meta tensor and a CPU tensor raise an error, as they do with CUDA."""
    monkeypatch.setattr(torch, "autocast", lambda *_args, **_kwargs: nullcontext())  # it rejects the meta device
    encoder = models.CnnBiLstm() if name == "cnn_bilstm" else models.load_speech_encoder(encoders[name], "full")
    encoder.to("meta").train()
    features = [
        encoder.extract_frozen_features(Utterance(generate_tone(index, seconds=0.1 + index / 10))) for index in range(2)
    ]
    torch.cat(list(encoder.hidden_states(features))[-1]).sum().backward()
    for parameter in encoder.parameters():
        if parameter.requires_grad:
            assert parameter.grad.is_meta
