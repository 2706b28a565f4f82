"""Loading a pretrained speech encoder of any supported architecture."""

from typing import Any

from speechbrain_ser.config.pretrained import get_public_name, get_revision
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.ast import AstEncoder
from speechbrain_ser.models.encoders.loading import load_network, load_pretrained
from speechbrain_ser.models.encoders.transformer import SpeechTransformer
from speechbrain_ser.models.encoders.w2v_bert import W2vBertEncoder
from speechbrain_ser.models.encoders.wav2vec2 import Wav2Vec2Encoder, WavLMEncoder
from speechbrain_ser.models.encoders.whisper import WhisperEncoder, WhisperNetwork
from speechbrain_ser.models.kernels.packing import set_dropout

SETTING_NAME = "speech_encoder"


def _create_encoder(network: Any, source: str, mode: str, top_layers: int) -> SpeechTransformer:
    """Wrap the transformers model `network` in the encoder class of its architecture."""
    model_type = network.config.model_type
    if model_type == "whisper":
        return WhisperEncoder(WhisperNetwork.from_transformers(network.encoder), mode=mode, top_layers=top_layers)
    if model_type in ("wav2vec2", "hubert", "wavlm"):
        from transformers import Wav2Vec2FeatureExtractor

        feature_extractor = load_pretrained(Wav2Vec2FeatureExtractor.from_pretrained, source, SETTING_NAME)
        for layer in network.encoder.layers:
            # Softmax is invariant to this bias, but it can be so large that the keys are lost to bf16 rounding.
            layer.attention.k_proj.bias.data.zero_()
        encoder_class = WavLMEncoder if model_type == "wavlm" else Wav2Vec2Encoder
        return encoder_class(network, normalize=feature_extractor.do_normalize, mode=mode, top_layers=top_layers)
    if model_type == "wav2vec2-bert" and network.config.position_embeddings_type == "relative_key":
        return W2vBertEncoder(network, mode=mode, top_layers=top_layers)
    if model_type == "audio-spectrogram-transformer":
        from transformers import ASTFeatureExtractor

        extractor = load_pretrained(ASTFeatureExtractor.from_pretrained, source, SETTING_NAME)
        mean, scale = (extractor.mean, 2 * extractor.std) if extractor.do_normalize else (0.0, 1.0)
        return AstEncoder(network, feature_mean=mean, feature_scale=scale, mode=mode, top_layers=top_layers)
    raise InputError(
        f"{SETTING_NAME}: '{source}' is a {model_type} model, "
        "not wav2vec2, HuBERT, WavLM, w2v-BERT 2.0, AST or Whisper."
    )


def load_speech_encoder(
    source: str,
    mode: str = "frozen",
    top_layers: int = 0,
    dropout: float | None = None,
    layerdrop: float = 0.0,
    gradient_checkpointing: bool = False,
) -> SpeechTransformer:
    """Load a pretrained wav2vec2, HuBERT, WavLM, w2v-BERT 2.0, AST or Whisper encoder, without any head.

    Arguments
    ---------
    source : str
        A directory, a hub name, or `name@commit`.
    mode : str
        Which layers are trained: "frozen", "conv_frozen", "top_layers" or "full".
    top_layers : int
        The number of trainable layers in the mode "top_layers".
    dropout : float or None
        The probability of every dropout in the encoder. None keeps the checkpoint's.
    layerdrop : float
        The probability of skipping each transformer layer in a training step.
    gradient_checkpointing : bool
        Whether to recompute activations in every backward pass. On a GPU, large batches are recomputed regardless.

    Returns
    -------
    SpeechTransformer
        The encoder, in float32 on the CPU.
    """
    # WhisperForAudioClassification checkpoints have no decoder.
    network = load_network(source, SETTING_NAME, unused_prefixes=("decoder.",))
    encoder = _create_encoder(network, source, mode, top_layers)
    if dropout is not None:
        set_dropout(encoder.network, dropout)
    encoder.layerdrop = layerdrop
    encoder.gradient_checkpointing = gradient_checkpointing
    encoder.source = get_public_name(source)
    encoder.revision = get_revision(source)
    return encoder
