"""wav2vec2, HuBERT and WavLM: transformers' layers, run on packed batches."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.encoders.loading import build_empty_network
from speechbrain_ser.models.encoders.transformer import SpeechTransformer
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL
from speechbrain_ser.models.kernels.convolution import (
    FFT_BLOCK_FRAMES,
    convolve_with_fft,
    create_blockwise_group_norm,
    split_into_blocks,
)
from speechbrain_ser.models.kernels.onednn import convolve_frames, view_as_frames, view_as_image
from speechbrain_ser.models.kernels.packing import Packing, use_packed_attention


def _run_feature_extractor(
    layers: Sequence[Any], hidden: Tensor, group_norm: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Map (windows, samples, 1) to (windows, frames, channels). `group_norm` replaces the first layer's GroupNorm."""
    for layer in layers:
        hidden = convolve_frames(layer.conv, hidden)
        norm = getattr(layer, "layer_norm", None)
        if isinstance(norm, nn.GroupNorm):
            hidden = group_norm(hidden) if group_norm else view_as_frames(norm(view_as_image(hidden)))
        elif norm is not None:
            hidden = norm(hidden)
        hidden = layer.activation(hidden)
    return hidden


class Wav2Vec2Encoder(SpeechTransformer):
    """wav2vec2 or HuBERT, with group or layer normalization.

    Arguments
    ---------
    network : transformers.PreTrainedModel
        The pretrained network.
    normalize : bool
        Whether it was pretrained on waveforms of unit variance. Otherwise they are scaled to `SPEECH_LEVEL`.
    **options
        `mode` and `top_layers`, as for `SpeechTransformer`.
    """

    def __init__(self, network: Any, *, normalize: bool = True, **options: Any) -> None:
        if hasattr(network, "masked_spec_embed"):
            del network.masked_spec_embed  # SpecAugment's mask embedding, which is never used here
        use_packed_attention(network)
        super().__init__(network, network.config.hidden_size, **options)
        self.input_level = 1.0 if normalize else SPEECH_LEVEL

    @property
    @override
    def layers(self) -> nn.ModuleList:
        return self.network.encoder.layers

    @property
    @override
    def convolutions(self) -> list[nn.Module]:
        return [self.network.feature_extractor]

    @property
    @override
    def final_norm(self) -> nn.Module | None:
        return self.network.encoder.layer_norm if self.network.config.do_stable_layer_norm else None

    @override
    def convolve_windows(self, windows: Tensor) -> Tensor:
        layers = self.network.feature_extractor.conv_layers
        samples = windows[:, :, None] * self.input_level
        if not samples.is_cpu or self.mode == "full" or torch.compiler.is_exporting():
            return _run_feature_extractor(layers, samples)
        # Frozen convolutions on a CPU run in blocks, which bounds the number of kernels that oneDNN compiles.
        first_norm = getattr(layers[0], "layer_norm", None)
        group_norm = None
        if isinstance(first_norm, nn.GroupNorm):
            group_norm = create_blockwise_group_norm(layers[0].conv, first_norm, samples)
        blocks = split_into_blocks([layer.conv for layer in layers], samples)
        return torch.cat([_run_feature_extractor(layers, block, group_norm) for block in blocks], dim=1)

    @override
    def embed_frames(self, clips: Sequence[Tensor], packing: Packing) -> Tensor:
        encoder = self.network.encoder
        hidden = self.network.feature_projection(packing.pack_clips(clips))
        if isinstance(hidden, tuple):  # only HuBERT returns a tensor
            hidden = hidden[0]
        hidden = hidden + self._compute_position_embeddings(hidden, packing)
        if self.final_norm is None:
            hidden = encoder.layer_norm(hidden)
        return encoder.dropout(hidden)

    def _compute_position_embeddings(self, hidden: Tensor, packing: Packing) -> Tensor:
        """Run the positional convolution once for the batch, with zeros between windows as its padding."""
        embedding = self.network.encoder.pos_conv_embed
        if getattr(embedding, "batch_norm", None) is not None:
            hidden = embedding.batch_norm.eval()(hidden.mT).mT
        gap_frames = embedding.conv.padding[0]
        padded_clips = [functional.pad(clip, (0, 0, 0, gap_frames)) for clip in packing.unpack_clips(hidden)]
        padded_packing = Packing(padded_clips)
        frames = padded_packing.pack_clips(padded_clips)

        # The FFT needs whole blocks. Rounding up also bounds the number of kernels that oneDNN compiles.
        frame_count = frames.shape[1]
        rounded_frame_count = (frame_count + FFT_BLOCK_FRAMES - 1) // FFT_BLOCK_FRAMES * FFT_BLOCK_FRAMES
        frames = functional.pad(frames, (0, 0, 0, rounded_frame_count - frame_count))
        if frames.is_cpu and frames.requires_grad and not torch.is_autocast_enabled("cpu"):
            output = convolve_with_fft(embedding.conv, frames)
        else:
            output = convolve_frames(embedding.conv, frames)

        output_clips = padded_packing.unpack_clips(output.narrow(1, 0, frame_count))
        return embedding.activation(packing.pack_clips([clip[:, :-gap_frames] for clip in output_clips]))

    @override
    def run_layer(self, layer: Any, hidden: Tensor, packing: Packing) -> Tensor:
        return layer(hidden, packing=packing)

    @override
    def save_assets(self, directory: Path) -> None:
        self.network.config.save_pretrained(directory)

    @classmethod
    @override
    def from_directory(cls, directory: Path, options: dict[str, Any]) -> Self:
        return cls(build_empty_network(directory), **options)


class WavLMEncoder(Wav2Vec2Encoder):
    """WavLM. Its attention adds a relative position bias, so its layers run on one clip at a time."""

    @override
    def run_layer(self, layer: Any, hidden: Tensor, packing: Packing) -> Tensor:
        first_attention = self.network.encoder.layers[0].attention  # the only one with a position embedding
        outputs = []
        for clip in packing.unpack_clips(hidden):
            window_count, frame_count = clip.shape[:2]
            position_bias = first_attention.compute_bias(frame_count, frame_count).repeat(window_count, 1, 1)
            outputs.append(layer(clip, position_bias=position_bias)[0])
        return packing.pack_clips(outputs)
