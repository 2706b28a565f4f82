"""Whisper's encoder, reimplemented with the weight names of transformers.

Unlike transformers' class, it accepts clips shorter than 30 s, packs a batch, and exposes the feed-forward
activations. It also lets `predict` run without importing transformers, which takes longer than a short prediction.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.encoders.spectrogram import LogMel
from speechbrain_ser.models.encoders.transformer import SpeechTransformer
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL
from speechbrain_ser.models.kernels.onednn import apply_linear_layers, convolve_frames
from speechbrain_ser.models.kernels.packing import Packing, compute_packed_attention
from speechbrain_ser.storage.atomic import write_json

CONFIG_FILE = "config.json"


def run_convolutional_stem(network: Any, log_mel_features: Tensor) -> Tensor:
    """Apply the two convolutions that precede Whisper's encoder layers. ASR uses this too.

    Arguments
    ---------
    network : WhisperNetwork or transformers' WhisperEncoder
        Provides the layers `conv1` and `conv2`.
    log_mel_features : Tensor
        The input, of shape (windows, bands, 10 ms frames).

    Returns
    -------
    Tensor
        The output, of shape (windows, 20 ms frames, width), without position embeddings.
    """
    hidden = functional.gelu(convolve_frames(network.conv1, log_mel_features.mT))
    return functional.gelu(convolve_frames(network.conv2, hidden))


class _UninitializedLinear(nn.Linear):
    """A layer whose weights are assigned later. Initialization takes half a second, even on the meta device."""

    @override
    def reset_parameters(self) -> None:
        pass


class _UninitializedConv1d(nn.Conv1d):
    """A convolution whose weights are assigned later."""

    @override
    def reset_parameters(self) -> None:
        pass


class WhisperLayer(nn.Module):
    """A pre-norm transformer layer on a packed hidden state, with the sizes and dropout rates in `config`."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden_size = config["d_model"]
        feed_forward_size = config["encoder_ffn_dim"]
        self.head_count = config["encoder_attention_heads"]
        self.dropout = float(config["dropout"])
        self.activation_dropout = float(config["activation_dropout"])
        self.attention_dropout = float(config["attention_dropout"])
        self.self_attn = nn.ModuleDict()
        for name in ("k_proj", "v_proj", "q_proj", "out_proj"):
            self.self_attn[name] = _UninitializedLinear(hidden_size, hidden_size, bias=name != "k_proj")
        self.self_attn_layer_norm = nn.LayerNorm(hidden_size)
        self.fc1 = _UninitializedLinear(hidden_size, feed_forward_size)
        self.fc2 = _UninitializedLinear(feed_forward_size, hidden_size)
        self.final_layer_norm = nn.LayerNorm(hidden_size)

    def add_attention(self, hidden: Tensor, packing: Packing) -> Tensor:
        """Add the self-attention block's output to `hidden`, which has the layout `packing`."""
        projection_layers = [self.self_attn[name] for name in ("q_proj", "k_proj", "v_proj")]
        projections = apply_linear_layers(self.self_attn_layer_norm(hidden), *projection_layers)
        query, key, value = (projection.unflatten(-1, (self.head_count, -1)) for projection in projections)
        dropout_rate = self.attention_dropout if self.training else 0.0
        scale = query.shape[-1] ** -0.5
        attention_output = compute_packed_attention(query, key, value, packing, dropout_rate, scale)
        output = self.self_attn["out_proj"](attention_output.flatten(-2))
        return hidden + functional.dropout(output, self.dropout, self.training)

    def compute_activations(self, hidden: Tensor) -> Tensor:
        """Map `hidden`, of shape (..., width), to the feed-forward activations: (..., feed-forward size)."""
        return functional.gelu(self.fc1(self.final_layer_norm(hidden)))

    def add_feed_forward(self, hidden: Tensor, activations: Tensor) -> Tensor:
        """Project the feed-forward `activations` to the hidden size, and add them to `hidden`."""
        output = self.fc2(functional.dropout(activations, self.activation_dropout, self.training))
        return hidden + functional.dropout(output, self.dropout, self.training)

    @override
    def forward(self, hidden: Tensor, packing: Packing) -> Tensor:
        hidden = self.add_attention(hidden, packing)
        return self.add_feed_forward(hidden, self.compute_activations(hidden))


class WhisperNetwork(nn.Module):
    """The uninitialized weights of the encoder that `config`, a transformers `WhisperConfig` as a dict, describes."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        if config["activation_function"] != "gelu":
            raise ValueError(f"activation_function is '{config['activation_function']}', but Whisper needs 'gelu'")
        self.config = config
        hidden_size = config["d_model"]
        self.conv1 = _UninitializedConv1d(config["num_mel_bins"], hidden_size, kernel_size=3, padding=1)
        self.conv2 = _UninitializedConv1d(hidden_size, hidden_size, kernel_size=3, stride=2, padding=1)
        self.embed_positions = nn.Embedding.from_pretrained(torch.empty(config["max_source_positions"], hidden_size))
        self.layers = nn.ModuleList(WhisperLayer(config) for _ in range(config["encoder_layers"]))
        self.layer_norm = nn.LayerNorm(hidden_size)

    @classmethod
    def from_transformers(cls, pretrained_encoder: Any) -> Self:
        """Build a network in evaluation mode that shares the weights of transformers' `pretrained_encoder`."""
        network = cls(pretrained_encoder.config.to_diff_dict())
        network.load_state_dict(pretrained_encoder.state_dict(), assign=True)
        return network.eval()


class WhisperEncoder(SpeechTransformer):
    """Whisper's encoder, run without the padding to 30 s that it was pretrained with.

    Arguments
    ---------
    network : WhisperNetwork
        The pretrained network.
    **options
        `mode` and `top_layers`, as for `SpeechTransformer`.
    """

    supports_int8 = True

    def __init__(self, network: WhisperNetwork, **options: Any) -> None:
        super().__init__(network, network.config["d_model"], **options)
        network.embed_positions.requires_grad_(False)
        self.log_mel = LogMel(network.config["num_mel_bins"])
        self.feed_forward_width = network.config["encoder_ffn_dim"]

    @property
    @override
    def layers(self) -> nn.ModuleList:
        return self.network.layers

    @property
    @override
    def convolutions(self) -> list[nn.Module]:
        return [self.network.conv1, self.network.conv2]

    @property
    @override
    def final_norm(self) -> nn.Module:
        return self.network.layer_norm

    @override
    def convolve_windows(self, windows: Tensor) -> Tensor:
        return run_convolutional_stem(self.network, self.log_mel(windows * SPEECH_LEVEL))

    @override
    def embed_frames(self, clips: Sequence[Tensor], packing: Packing) -> Tensor:
        position_embeddings = self.network.embed_positions.weight
        return packing.pack_clips([clip + position_embeddings[: clip.shape[1]] for clip in clips])

    @override
    def run_layer(self, layer: Any, hidden: Tensor, packing: Packing) -> Tensor:
        return layer(hidden, packing)

    def iterate_activations(self, clips: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """Run the frozen encoder on a batch, and yield the activations inside each feed-forward block.

        Arguments
        ---------
        clips : Sequence[Tensor]
            The result of `extract_frozen_features` for each clip.

        Yields
        ------
        list[Tensor]
            For each layer, one tensor of shape (windows, frames, feed_forward_width) for each clip.
        """
        hidden, packing = self._compute_first_state(clips, use_checkpointing=False)
        for layer in self.network.layers:
            hidden = layer.add_attention(hidden, packing)
            activations = layer.compute_activations(hidden)
            yield packing.unpack_clips(activations)
            hidden = layer.add_feed_forward(hidden, activations)

    @override
    def save_assets(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        write_json(directory / CONFIG_FILE, self.network.config)

    @classmethod
    @override
    def from_directory(cls, directory: Path, options: dict[str, Any]) -> Self:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        return cls(WhisperNetwork(config), **options)
