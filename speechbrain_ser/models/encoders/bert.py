"""Pretrained text encoders: FlauBERT, CamemBERT, RoBERTa and other BERT-like models."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, override

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechbrain_ser.config.pretrained import get_public_name, get_revision
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.base import Encoder, Utterance
from speechbrain_ser.models.encoders.loading import build_empty_network, load_network, load_pretrained, load_tokenizer
from speechbrain_ser.storage.atomic import read_json, write_json
from speechbrain_ser.text import clean_transcript

SETTING_NAME = "text_encoder"
MAX_TOKENS = 512
MAX_CONTEXT_TOKENS = 128


class _EmptyCache:
    """A key-value cache for FlauBERT with `pre_norm`, which indexes it in a way that transformers' class rejects."""

    def __getitem__(self, layer_index: int) -> None:
        return None

    def get_seq_length(self) -> int:
        return 0


def _is_trainable(parameter_name: str, mode: str, first_trainable_layer_index: int) -> bool:
    if mode == "top_layers":
        layer_match = re.search(r"\.(\d+)\.", parameter_name)
        return layer_match is not None and int(layer_match[1]) >= first_trainable_layer_index
    if mode == "embeddings_frozen":
        return "emb" not in parameter_name
    return mode == "full"


def _pad_sequences(sequences: list[Tensor], padding_value: int) -> Tensor:
    """Stack tensors of shape (tokens,) into (clips, tokens)."""
    if len(sequences) == 1:
        return sequences[0][None]
    return pad_sequence(sequences, batch_first=True, padding_value=padding_value)


class TextEncoder(Encoder):
    """Encodes the dialogue context followed by the transcript, and returns the states of the transcript's tokens.

    A clip's frozen features have shape (2, tokens): the token IDs, and a mask that is 1 for the transcript and 0 for
    the context. An empty transcript gives hidden states of zero, which heads and fusions treat as missing text.

    Arguments
    ---------
    network : transformers.PreTrainedModel
        The pretrained network.
    tokenizer : transformers.PreTrainedTokenizerBase
        Its tokenizer.
    mode : str
        Which layers are trained: "frozen", "embeddings_frozen", "top_layers" or "full".
    top_layers : int
        The number of trainable layers in the mode "top_layers".
    """

    modality = "text"
    uses_padding = True

    def __init__(self, network: Any, tokenizer: Any, *, mode: str = "frozen", top_layers: int = 0) -> None:
        super().__init__()
        config = network.config
        if hasattr(network, "pooler"):
            network.pooler = None
        if hasattr(network, "layerdrop"):
            network.layerdrop = 0.0  # it would change the number of hidden states
        self.network = network
        self.tokenizer = tokenizer
        self.mode = mode
        self.width = config.hidden_size
        self.state_count = config.num_hidden_layers + 1
        self.needs_empty_cache = bool(getattr(config, "pre_norm", False))
        self.max_token_count = min(MAX_TOKENS, config.max_position_embeddings - 2)  # RoBERTa's positions start at 2
        self.special_token_count = tokenizer.num_special_tokens_to_add()
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(_is_trainable(name, mode, config.num_hidden_layers - top_layers))

    @override
    def extract_frozen_features(self, utterance: Utterance) -> Tensor:
        text_ids = self._tokenize_text(utterance.text, self.max_token_count, truncation_side="right")
        max_context_length = min(MAX_CONTEXT_TOKENS, self.max_token_count - len(text_ids))
        context_ids = []
        if utterance.context and max_context_length > self.special_token_count:
            context_ids = self._tokenize_text(utterance.context, max_context_length, truncation_side="left")
        text_mask = [0] * len(context_ids) + [1] * len(text_ids)
        return torch.tensor([context_ids + text_ids, text_mask], device=self.network.device)

    def _tokenize_text(self, text: str, max_length: int, truncation_side: str) -> list[int]:
        self.tokenizer.truncation_side = truncation_side
        return self.tokenizer(clean_transcript(text), truncation=True, max_length=max_length)["input_ids"]

    @override
    def hidden_states(self, clips: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        token_ids = [clip[0] for clip in clips]
        text_masks = [clip[1] for clip in clips]
        text_indices = [mask.nonzero()[:, 0] for mask in text_masks]
        cache_options = {"cache": _EmptyCache()} if self.needs_empty_cache else {}
        output = self.network(
            input_ids=_pad_sequences(token_ids, self.tokenizer.pad_token_id),
            attention_mask=_pad_sequences([torch.ones_like(clip_ids) for clip_ids in token_ids], 0),
            output_hidden_states=True,
            **cache_options,
        )
        # Tensors rather than branches, so that the zeros of an empty transcript export to ONNX.
        nonempty_masks = [mask.sum() > self.special_token_count for mask in text_masks]
        for batch_state in output.hidden_states:
            clip_states = zip(batch_state.unbind(), text_indices, nonempty_masks, strict=True)
            yield [state[indices] * nonempty_mask for state, indices, nonempty_mask in clip_states]

    @override
    def save_assets(self, directory: Path) -> None:
        self.network.config.save_pretrained(directory)
        self.tokenizer.truncation_side = "right"
        self.tokenizer.save_pretrained(directory)
        # The tokenizer's config records local paths, which must not be distributed with the model.
        config_path = directory / "tokenizer_config.json"
        config = read_json(config_path)
        write_json(config_path, {key: value for key, value in config.items() if not key.endswith(("_file", "_path"))})

    @classmethod
    @override
    def from_directory(cls, directory: Path, options: dict[str, Any]) -> Self:
        tokenizer = load_tokenizer(str(directory), local_files_only=True, trust_remote_code=False)
        return cls(build_empty_network(directory), tokenizer, **options)


def load_text_encoder(
    source: str, mode: str = "frozen", top_layers: int = 0, gradient_checkpointing: bool = False
) -> TextEncoder:
    """Load a pretrained BERT-like encoder and its tokenizer.

    Arguments
    ---------
    source : str
        A directory, a hub name, or `name@commit`.
    mode : str
        Which layers are trained: "frozen", "embeddings_frozen", "top_layers" or "full".
    top_layers : int
        The number of trainable layers in the mode "top_layers".
    gradient_checkpointing : bool
        Whether to recompute activations in the backward pass, if the architecture supports it.

    Returns
    -------
    TextEncoder
        The encoder, in float32 on the CPU.
    """
    network = load_network(source, SETTING_NAME)
    if network.main_input_name != "input_ids" or network.config.is_encoder_decoder:
        raise InputError(f"{SETTING_NAME}: '{source}' is a {network.config.model_type} model, not a BERT-like encoder.")
    tokenizer = load_pretrained(load_tokenizer, source, SETTING_NAME)
    if tokenizer.pad_token_id is None:
        raise InputError(f"{SETTING_NAME}: '{source}' has no padding token, so it is not a BERT-like encoder.")
    encoder = TextEncoder(network, tokenizer, mode=mode, top_layers=top_layers)
    if gradient_checkpointing and mode != "frozen" and network.supports_gradient_checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    encoder.source = get_public_name(source)
    encoder.revision = get_revision(source)
    return encoder
