"""w2v-BERT 2.0: Conformer layers on Kaldi filter banks."""

from collections.abc import Sequence
from typing import Any, override

from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.encoders.spectrogram import KaldiFilterBanks
from speechbrain_ser.models.encoders.wav2vec2 import Wav2Vec2Encoder
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL
from speechbrain_ser.models.kernels.onednn import convolve_frames
from speechbrain_ser.models.kernels.packing import Packing, use_sdpa_attention


def _run_convolution_module(module: Any, hidden: Tensor, packing: Packing) -> Tensor:
    """Apply a Conformer layer's convolution `module` to the packed state `hidden`."""
    gated = functional.glu(convolve_frames(module.pointwise_conv1, module.layer_norm(hidden)))
    causal_padding = (0, 0, module.depthwise_conv.kernel_size[0] - 1, 0)
    convolved_clips = [
        convolve_frames(module.depthwise_conv, functional.pad(clip, causal_padding))
        for clip in packing.unpack_clips(gated)
    ]
    activations = module.activation(module.depthwise_layer_norm(packing.pack_clips(convolved_clips)))
    return module.dropout(convolve_frames(module.pointwise_conv2, activations))


class W2vBertEncoder(Wav2Vec2Encoder):
    """w2v-BERT 2.0. Attention and the depthwise convolution run on one clip at a time, and the rest on packed batches.

    Arguments
    ---------
    network : transformers.Wav2Vec2BertModel
        The pretrained network, with relative key position embeddings.
    **options
        `mode` and `top_layers`, as for `SpeechTransformer`.
    """

    def __init__(self, network: Any, **options: Any) -> None:
        super().__init__(network, **options)
        use_sdpa_attention(network)
        self.filter_banks = KaldiFilterBanks()

    @property
    @override
    def convolutions(self) -> list[nn.Module]:
        return []

    @property
    @override
    def final_norm(self) -> None:
        return None

    @override
    def convolve_windows(self, windows: Tensor) -> Tensor:
        return self.filter_banks(windows * SPEECH_LEVEL)

    @override
    def embed_frames(self, clips: Sequence[Tensor], packing: Packing) -> Tensor:
        hidden = self.network.feature_projection(packing.pack_clips(clips))[0]
        return self.network.encoder.dropout(hidden)

    @override
    def run_layer(self, layer: Any, hidden: Tensor, packing: Packing) -> Tensor:
        hidden = hidden.float() + 0.5 * layer.ffn1(layer.ffn1_layer_norm(hidden))
        normalized_clips = packing.unpack_clips(layer.self_attn_layer_norm(hidden))
        attention_outputs = [layer.self_attn(clip)[0] for clip in normalized_clips]
        hidden = hidden + layer.self_attn_dropout(packing.pack_clips(attention_outputs))
        hidden = hidden + _run_convolution_module(layer.conv_module, hidden, packing)
        hidden = hidden + 0.5 * layer.ffn2(layer.ffn2_layer_norm(hidden))
        return layer.final_layer_norm(hidden)
