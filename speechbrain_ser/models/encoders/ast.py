"""The Audio Spectrogram Transformer (AST): transformer layers on patches of a spectrogram of fixed length."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.encoders.loading import build_empty_network
from speechbrain_ser.models.encoders.spectrogram import HOP_SAMPLES, KaldiLogMel
from speechbrain_ser.models.encoders.transformer import SpeechTransformer
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL, normalize_level, split_into_windows
from speechbrain_ser.models.kernels.packing import Packing, use_packed_attention

CLASS_TOKEN_COUNT = 2


class AstEncoder(SpeechTransformer):
    """AST. A window has the network's input length, usually 10.24 s, and a shorter one is padded as in pretraining.

    The frames of a hidden state are the two class tokens and all patches, including those of the padding.

    Arguments
    ---------
    network : transformers.ASTModel
        The pretrained network.
    feature_mean : float
        The value that its feature extractor subtracts from the log-mel bands.
    feature_scale : float
        The value that it then divides them by.
    **options
        `mode` and `top_layers`, as for `SpeechTransformer`.
    """

    def __init__(self, network: Any, *, feature_mean: float, feature_scale: float, **options: Any) -> None:
        use_packed_attention(network)
        super().__init__(network, network.config.hidden_size, **options)
        self.feature_mean = feature_mean
        self.feature_scale = feature_scale
        self.log_mel = KaldiLogMel(network.config.num_mel_bins, window_exponent=1.0, gain=SPEECH_LEVEL)

    @property
    @override
    def layers(self) -> nn.ModuleList:
        return self.network.layers

    @property
    @override
    def convolutions(self) -> list[nn.Module]:
        return [self.network.embeddings.patch_embeddings]

    @property
    @override
    def final_norm(self) -> nn.Module:
        return self.network.layernorm

    @override
    def extract_waveform_features(self, waveform: Tensor) -> Tensor:
        max_window_samples = self.network.config.max_length * HOP_SAMPLES
        return self.from_windows(split_into_windows(normalize_level(waveform), max_window_samples))

    @override
    def convolve_windows(self, windows: Tensor) -> Tensor:
        bands = self.log_mel(windows)
        bands = functional.pad(bands, (0, 0, 0, self.network.config.max_length - bands.shape[1]))
        patches = self.network.embeddings.patch_embeddings((bands - self.feature_mean) / self.feature_scale)
        # These zeros reserve the frames of the class tokens, which may be trained and so must not be cached.
        return functional.pad(patches, (0, 0, CLASS_TOKEN_COUNT, 0))

    @override
    def embed_frames(self, clips: Sequence[Tensor], packing: Packing) -> Tensor:
        embeddings = self.network.embeddings
        class_tokens = torch.cat([embeddings.cls_token, embeddings.distillation_token], dim=1)
        patch_count = embeddings.position_embeddings.shape[1] - CLASS_TOKEN_COUNT
        offsets = functional.pad(class_tokens, (0, 0, 0, patch_count)) + embeddings.position_embeddings
        return embeddings.dropout(packing.pack_clips([clip + offsets for clip in clips]))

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
