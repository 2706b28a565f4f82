"""Sequence packing: a batch as one sequence without padding, with attention restricted to each window."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

PACKED_ATTENTION_NAME = "speechbrain_ser_packed"
MAX_UNFUSED_FRAMES = 256  # up to this length, separate matrix products are faster than the fused bf16 CPU kernel
DROPOUT_ATTRIBUTES = ("dropout", "activation_dropout", "attention_dropout")


class Packing:
    """The layout of `clips`, each of shape (windows, frames, ...), in one tensor of shape (1, total frames, ...).

    A single clip is left as a batch of windows, which is also the form that ONNX can express.
    """

    def __init__(self, clips: Sequence[Tensor]) -> None:
        self.shapes = [(clip.shape[0], clip.shape[1]) for clip in clips]

    def pack_clips(self, clips: Sequence[Tensor]) -> Tensor:
        """Concatenate the frames of `clips`."""
        if len(clips) == 1:
            return clips[0]
        return torch.cat([clip.flatten(0, 1) for clip in clips])[None]

    def unpack_clips(self, packed: Tensor) -> list[Tensor]:
        """Split `packed` into one view of shape (windows, frames, ...) for each clip."""
        if len(self.shapes) == 1:
            return [packed]
        clip_lengths = [window_count * frame_count for window_count, frame_count in self.shapes]
        flat_clips = packed.squeeze(0).split(clip_lengths)
        return [clip.unflatten(0, shape) for clip, shape in zip(flat_clips, self.shapes, strict=True)]


def _compute_clip_attention(query: Tensor, key: Tensor, value: Tensor, dropout_rate: float, scale: float) -> Tensor:
    """Compute attention within each window. Every tensor has shape (windows, frames, heads, head size)."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    is_training = bool(dropout_rate) or query.requires_grad
    is_short_bf16 = query.dtype == torch.bfloat16 and query.shape[2] <= MAX_UNFUSED_FRAMES
    if query.is_cpu and (is_training or is_short_bf16):
        # The logits of wav2vec2-base-960h exceed 100, and rounding them to bf16 corrupts the gradients.
        with torch.autocast("cpu", enabled=False):
            weights = (query.float() * scale @ key.float().mT).softmax(-1)
        output = functional.dropout(weights.to(value.dtype), dropout_rate) @ value
    else:
        output = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout_rate, scale=scale)
    return output.transpose(1, 2)


def compute_packed_attention(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, dropout_rate: float, scale: float
) -> Tensor:
    """Compute scaled dot-product attention separately for each window of a packed batch.

    Arguments
    ---------
    query, key, value : Tensor
        Packed tensors of shape (1, total frames, heads, head size).
    packing : Packing
        Their layout.
    dropout_rate : float
        The dropout probability of the attention weights; 0 for inference.
    scale : float
        The factor of the attention logits.

    Returns
    -------
    Tensor
        The packed output, with the shape of `query`.
    """
    clips = zip(packing.unpack_clips(query), packing.unpack_clips(key), packing.unpack_clips(value), strict=True)
    return packing.pack_clips([_compute_clip_attention(*clip, dropout_rate, scale) for clip in clips])


def _forward_packed_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **options: Any
) -> tuple[Tensor, None]:
    """Adapt `compute_packed_attention` to transformers' interface, which puts the heads before the frames."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    output = compute_packed_attention(query, key, value, options["packing"], options["dropout"], options["scaling"])
    return output, None


def use_packed_attention(network: Any) -> None:
    """Make the layers of the transformers model `network` use packed attention, and require a `packing` argument."""
    from transformers import AttentionInterface

    AttentionInterface.register(PACKED_ATTENTION_NAME, _forward_packed_attention)
    network.config._attn_implementation = PACKED_ATTENTION_NAME


def use_sdpa_attention(network: Any) -> None:
    """Make the layers of the transformers model `network` use torch's attention, which accepts a position bias."""
    network.config._attn_implementation = "sdpa"


def set_dropout(network: nn.Module, rate: float) -> None:
    """Set every dropout probability of `network` to `rate`, including those that transformers stores as floats."""
    for module in network.modules():
        attribute_names = ("p",) if isinstance(module, nn.Dropout) else DROPOUT_ATTRIBUTES
        for name in attribute_names:
            if isinstance(getattr(module, name, None), int | float):
                setattr(module, name, rate)
