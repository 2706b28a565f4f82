"""The optimized kernels agree with torch's reference operations."""

import pytest
import torch

from speechbrain_ser import InputError
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.kernels.capabilities import has_onednn
from speechbrain_ser.models.kernels.onednn import convolve_frames, prepack_weights, use_prepacked_weights
from speechbrain_ser.models.kernels.packing import Packing, compute_packed_attention
from speechbrain_ser.models.runtime import Runtime
from tests.support.fake_corpora import generate_tone
from tests.support.models import compute_last_states, load_frozen_encoder
from tests.support.tiny_encoders import SPEECH_ENCODERS, TEXT_ENCODERS

requires_x86 = pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="int8 needs an x86 CPU")


@requires_x86
def test_int8_is_exact_for_representable_values():
    layer = torch.nn.Linear(3, 2).requires_grad_(False)
    layer.weight[:] = torch.tensor([[63.0, -63, 1], [0, 0, 0]])
    layer.bias[:] = torch.tensor([1.0, -2])
    prepack_weights(layer, Runtime.select("cpu", "int8"))
    # The frames have different scales, and each is a multiple of its own.
    frames = torch.tensor([[127.0, 126, -3], [-127 / 64, -127 / 64, 2 / 64], [0, 0, 0]])
    assert layer(frames).tolist() == [[61, -2], [1 + 2 / 64, -2], [1, -2]]


@requires_x86
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 0.03)])
@pytest.mark.parametrize(
    ("channel_count", "kernel_size", "stride", "padding", "group_count"),
    [(1, 10, 5, 0, 1), (80, 3, 1, 1, 1), (160, 3, 2, 1, 1), (160, 8, 1, 4, 4)],
)
def test_prepacked_convolution_matches_torch(
    precision, tolerance, channel_count, kernel_size, stride, padding, group_count
):
    torch.manual_seed(0)
    layer = torch.nn.Conv1d(channel_count, 16, kernel_size, stride, padding, groups=group_count).requires_grad_(False)
    frames = torch.randn(2, 51, channel_count)
    expected = layer(frames.mT).mT
    prepack_weights(layer, Runtime.select("cpu", precision))
    torch.testing.assert_close(convolve_frames(layer, frames).float(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", [*SPEECH_ENCODERS, *TEXT_ENCODERS])
def test_prepacked_bf16_matches_autocast(encoders, name):
    encoder = load_frozen_encoder(encoders, name)
    utterances = [Utterance(generate_tone(0), "le chat")]
    runtime = Runtime.select("cpu", "bf16")
    with runtime.autocast():
        expected = compute_last_states(encoder, utterances)
    with use_prepacked_weights(encoder, runtime), runtime.autocast():
        actual = compute_last_states(encoder, utterances)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0.02)
    for module in encoder.modules():
        assert vars(module).keys().isdisjoint({"forward", "prepacked_convolution"})


def test_training_keeps_attention_logits_in_fp32():
    # The logits are 4096 and 4097, which are equal in bf16.
    query = torch.tensor([[64.0, 1]])[None, :, None].bfloat16()
    key = torch.tensor([[64.0, 0], [64, 1]])[None, :, None].bfloat16()
    value = torch.eye(2)[None, :, None].bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        weights = compute_packed_attention(query, key, value, Packing([query]), dropout_rate=1e-9, scale=1)
    assert weights.flatten().tolist() == pytest.approx([0.269, 0.731], abs=0.005)


def test_auto_precision_avoids_int8_on_arm(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert Runtime.select("cpu", supports_int8=True).precision != "int8"


def test_explicit_int8_is_rejected_on_arm(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    with pytest.raises(InputError, match="precision: 'int8'"):
        Runtime.select("cpu", "int8")
