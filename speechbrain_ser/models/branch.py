"""One modality of a model: an encoder and its pooling."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self, cast, override

import torch
from torch import Tensor, nn

from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.base import Encoder, Utterance
from speechbrain_ser.models.encoders.transformer import SpeechTransformer
from speechbrain_ser.models.encoders.waveform import WaveformEncoder
from speechbrain_ser.models.pooling import ModulePooling, Pooling, PoolingInput, compute_statistics


class Branch(nn.Module):
    """An encoder and its pooling, run in two stages: `precompute_utterances` is never trained, and `forward` may be.

    The result of `precompute_utterances` can be cached. For a frozen encoder it is the pooling's input;
    otherwise it is the input of the encoder's trainable stage.

    Arguments
    ---------
    encoder : Encoder
        The speech or text encoder.
    pooling : nn.Module
        A `Pooling`, or any module that reduces (batch, frames, width) to (batch, embedding size).

    Attributes
    ----------
    frozen : bool
        Whether the encoder has no trainable parameter.
    reads_context : bool
        Whether the encoder receives the dialogue context. `load_model` sets it from the model's usage.
    trained_in_int8 : bool
        Whether the training features were computed in int8. `load_model` sets it from the model's usage.
    """

    def __init__(self, encoder: Encoder, pooling: nn.Module) -> None:
        super().__init__()
        if not isinstance(pooling, Pooling):
            pooling = ModulePooling(pooling, encoder.width)
        if pooling.layer is not None and not -encoder.state_count <= pooling.layer < encoder.state_count:
            raise InputError(
                f"{encoder.modality}_pooling: layer must be below {encoder.state_count}, the number of hidden states. "
                f"Got {pooling.layer}."
            )
        self.encoder = encoder
        self.pooling = pooling
        self.frozen = encoder.mode == "frozen"
        if pooling.input_kind is PoolingInput.CUSTOM and encoder.mode == "top_layers":
            raise InputError(
                f"speech_pooling: {type(pooling).__name__} needs speech_mode: frozen, conv_frozen or full."
            )
        if self.frozen:
            encoder.requires_grad_(False)
        self.reads_context = True
        self.trained_in_int8 = False

    @property
    def cache_key(self) -> str:
        """The name of the result of `precompute_utterances` in the feature cache."""
        if not self.frozen:
            return "waveform" if self.pooling.input_kind is PoolingInput.CUSTOM else self.encoder.cache_key
        if self.pooling.layer is None:
            return f"{self.pooling.cache_name} {self.pooling.required_state_count or ''}".strip()
        return f"state {self.pooling.layer % self.encoder.state_count}"

    def precompute_utterances(self, utterances: Sequence[Utterance]) -> list[Tensor]:
        """Run the frozen stage on `utterances`, and return one input of `forward` for each."""
        if not self.reads_context:
            utterances = [replace(utterance, context="") for utterance in utterances]
        if self.pooling.input_kind is PoolingInput.CUSTOM:
            encoder = cast(WaveformEncoder, self.encoder)
            return self.precompute_samples([encoder.load_waveform(utterance) for utterance in utterances])
        return self.precompute_features([self.encoder.extract_frozen_features(utterance) for utterance in utterances])

    def precompute_samples(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Run the frozen stage of a speech branch on 16 kHz `waveforms`, each of shape (samples,)."""
        encoder = cast(WaveformEncoder, self.encoder)
        if self.pooling.input_kind is PoolingInput.CUSTOM:
            return self.pooling.extract_inputs(encoder, waveforms) if self.frozen else list(waveforms)
        return self.precompute_features([encoder.extract_waveform_features(waveform) for waveform in waveforms])

    def precompute_features(self, frozen_features: Sequence[Tensor]) -> list[Tensor]:
        """Finish the frozen stage from `frozen_features`, the encoder's first-stage result for each clip."""
        if self.frozen:
            return self._compute_pooling_inputs(frozen_features)
        return list(frozen_features)

    def _compute_pooling_inputs(self, frozen_features: Sequence[Tensor]) -> list[Tensor]:
        """Run the encoder, and return for each clip one state's frames or the statistics of several states."""
        if self.pooling.input_kind is PoolingInput.CUSTOM:  # it runs the whole encoder, so these are waveforms
            return self.pooling.extract_inputs(self.encoder, frozen_features)
        hidden_states = self.encoder.hidden_states(frozen_features)
        if self.pooling.layer is not None:
            state_index = self.pooling.layer % self.encoder.state_count
            return next(islice(hidden_states, state_index, None))

        selected_states: Iterable[list[Tensor]]
        # A frozen encoder's statistics are cached for every layer that it runs, so that other poolings can use them.
        if self.pooling.last_state_only and not self.frozen:
            selected_states = deque(hidden_states, maxlen=1)
        else:
            selected_states = islice(hidden_states, self.pooling.required_state_count)
        statistics_by_state = []
        for state in selected_states:
            statistics_by_state.append([compute_statistics(frames) for frames in state])
        return [torch.stack(clip_statistics) for clip_statistics in zip(*statistics_by_state, strict=True)]

    def drop_unread_layers(self) -> None:
        """Replace the layers above the last pooled state with identities, so that inference need not prepack them."""
        if self.pooling.required_state_count and isinstance(self.encoder, SpeechTransformer):
            for layer_index in self.encoder.get_layer_indices_above(self.pooling.required_state_count - 1):
                self.encoder.layers[layer_index] = nn.Identity()

    def forward(self, precomputed: Sequence[Tensor]) -> Any:
        """Pool the `precomputed` features to (clips, width); `Frames` returns a list of tensors."""
        pooling_inputs = precomputed if self.frozen else self._compute_pooling_inputs(precomputed)
        with torch.autocast(pooling_inputs[0].device.type, enabled=False):
            return self.pooling(pooling_inputs)

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not mode:
            return self
        # Frozen modules stay in evaluation mode, which disables their dropout.
        for module in self.encoder.modules():
            is_trainable = [parameter.requires_grad for parameter in module.parameters()]
            if is_trainable and not any(is_trainable):
                module.eval()
        return self
