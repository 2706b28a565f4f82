"""Pooling: from an encoder's hidden states to one embedding for each clip.

The constructors' `width` is the encoder's hidden size, and `states` its number of hidden states. State 0 is the
input of the first transformer layer.
"""

import enum
from collections.abc import Sequence
from itertools import islice
from typing import Any, cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.component import Component, describe_component
from speechbrain_ser.models.encoders.base import Encoder
from speechbrain_ser.models.encoders.waveform import FRAME_SAMPLES, normalize_level, split_into_windows
from speechbrain_ser.models.encoders.whisper import WhisperEncoder

MIN_VARIANCE = 1e-10  # keeps the gradient of the square root finite for a single frame
AMPLITUDE_WINDOW_SAMPLES = 3 * FRAME_SAMPLES


def compute_statistics(frames: Tensor) -> Tensor:
    """Reduce `frames`, of shape (frames, width), to (2, width): the mean and the standard deviation."""
    frames = frames.float()
    mean = frames.mean(0)
    variance = (frames - mean).square().mean(0)
    return torch.stack([mean, variance.clamp_min(MIN_VARIANCE).sqrt()])


def has_content(embeddings: Tensor) -> Tensor:
    """Reduce `embeddings`, of shape (..., width), to a boolean mask that is false for an empty transcript."""
    return embeddings.abs().amax(-1) > 100 * MIN_VARIANCE**0.5


def compute_amplitude_weights(windows: Tensor, frame_count: int) -> Tensor:
    """Weight each frame of a clip by the RMS amplitude of the 60 ms around it.

    Arguments
    ---------
    windows : Tensor
        The clip, of shape (windows, samples).
    frame_count : int
        The number of frames in each window.

    Returns
    -------
    Tensor
        Weights of shape (windows * frame_count,) that sum to 1.
    """
    power = functional.avg_pool1d(
        windows.square()[:, None], AMPLITUDE_WINDOW_SAMPLES, stride=FRAME_SAMPLES, padding=AMPLITUDE_WINDOW_SAMPLES // 2
    )
    amplitude = (power.narrow(2, 0, frame_count).flatten() + 1e-12).sqrt()
    return amplitude / amplitude.sum()


class PoolingInput(enum.Enum):
    """The tensor that a pooling's `forward` receives for each clip."""

    STATISTICS = enum.auto()  # (states, 2, width): the mean and standard deviation of each hidden state
    FRAMES = enum.auto()  # (frames, width): the hidden state at index `Pooling.layer`
    CUSTOM = enum.auto()  # the result of `Pooling.extract_inputs`, which needs a speech encoder


class Pooling(Component):
    """Base class of poolings, whose `forward` maps one tensor for each clip to embeddings of shape (clips, width).

    Attributes
    ----------
    width : int
        The embedding size.
    layer : int or None
        The index of the hidden state whose frames it receives, or None for the statistics of every state.
    required_state_count : int or None
        The number of hidden states that it reads, counted from the lowest, or None for all.
    last_state_only : bool
        Whether it reads only the last state's statistics, so that fine-tuning need not compute the others.
    cache_name : str
        The name of its input in the feature cache, when `layer` is None.
    """

    width: int
    layer: int | None = None
    required_state_count: int | None = None
    last_state_only = False
    cache_name = "statistics"

    @property
    def input_kind(self) -> PoolingInput:
        """The input that `forward` expects."""
        return PoolingInput.STATISTICS if self.layer is None else PoolingInput.FRAMES

    def extract_inputs(self, encoder: Encoder, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Compute the input of `forward`. Only a pooling whose `input_kind` is `CUSTOM` implements this.

        Arguments
        ---------
        encoder : Encoder
            The speech encoder.
        waveforms : Sequence[Tensor]
            One tensor of shape (samples,) for each clip, at 16 kHz and any level.

        Returns
        -------
        list[Tensor]
            One tensor for each clip, which is cached under `cache_name`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement extract_inputs")


class ModulePooling(Pooling):
    """An adapter that applies any pooling module, such as SpeechBrain's, to each clip's last hidden state.

    Arguments
    ---------
    module : torch.nn.Module
        Maps (1, frames, width) to a tensor of a fixed size.
    width : int
        The encoder's hidden size.
    """

    layer = -1

    def __init__(self, module: nn.Module, width: int) -> None:
        super().__init__()
        if hasattr(module, "_get_gauss_noise"):
            vars(module)["eps"] = 0.0  # SpeechBrain's StatisticsPooling would add noise to every prediction
        self.module = module
        example_frames = torch.ones(1, 10, width).cumsum(1)
        with torch.no_grad():
            self.width = module.eval()(example_frames).numel()

    @override
    def get_description(self) -> dict[str, Any]:
        return describe_component(self.module)

    @override
    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        return torch.stack([self.module(clip.float()[None]).flatten() for clip in clips])


class LastLayerMean(Pooling):
    """The paper's pooling: the mean of the last hidden state over time, of shape (clips, width)."""

    last_state_only = True

    def __init__(self, *, width: int, states: int) -> None:
        super().__init__()
        self.width = width

    @override
    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        return torch.stack([clip[-1, 0] for clip in clips])


class AllLayerStatistics(Pooling):
    """The concatenated means and standard deviations of a range of hidden states.

    Arguments
    ---------
    width : int
        The encoder's hidden size.
    states : int
        The encoder's number of hidden states.
    first : int
        The index of the first hidden state.
    last : int or None
        The index of the last hidden state, inclusive. None selects the encoder's last.
    deviations : bool
        Whether to include the standard deviations.
    """

    def __init__(
        self, *, width: int, states: int, first: int = 0, last: int | None = None, deviations: bool = True
    ) -> None:
        super().__init__()
        if last is None:
            last = states - 1
        if not 0 <= first <= last < states:
            raise ValueError(f"first and last must be layers from 0 to {states - 1}, not {first} and {last}")
        self.state_indices = range(first, last + 1)
        self.statistic_count = 2 if deviations else 1
        self.required_state_count = last + 1 if last + 1 < states else None
        self.width = len(self.state_indices) * self.statistic_count * width

    @override
    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        state_slice = slice(self.state_indices.start, self.state_indices.stop)
        embeddings = torch.stack([clip[state_slice, : self.statistic_count].flatten() for clip in clips])
        # Layer pruning lowers `required_state_count`. The pruned states are zeros, so the head keeps its size.
        return functional.pad(embeddings, (0, self.width - embeddings.shape[1]))


class WeightedLayers(Pooling):
    """A learned weighted sum of the normalized statistics of all hidden states, of shape (clips, 2 * width)."""

    def __init__(self, *, width: int, states: int) -> None:
        super().__init__()
        self.width = 2 * width
        self.weights = nn.Parameter(torch.zeros(states))

    @override
    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        stacked = torch.stack(list(clips))  # (clips, states, 2, width)
        normalized = functional.layer_norm(stacked, stacked.shape[-1:])
        return (normalized * self.weights.softmax(0)[:, None, None]).sum(1).flatten(1)


class Frames(Pooling):
    """No pooling: each clip's normalized hidden state at index `layer`, of shape (frames, width), for attention."""

    def __init__(self, *, width: int, states: int, layer: int = -1) -> None:
        super().__init__()
        self.width = width
        self.layer = layer

    @override
    def forward(self, clips: Sequence[Tensor]) -> list[Tensor]:
        return [functional.layer_norm(clip.float(), clip.shape[-1:]) for clip in clips]


class LoudUnits(Pooling):
    """Energy-weighted activation pooling: the mean of Whisper's feed-forward activations, weighted by amplitude.

    An unweighted mean depends on how much silence a corpus leaves around its clips, and the turns of a call have
    none. The embedding has shape (clips, layers * feed_forward_width).

    Arguments
    ---------
    feed_forward_width : int or None
        The size of the encoder's feed-forward layers. It is None for encoders other than Whisper.
    states : int
        The encoder's number of hidden states.
    first : int
        The first transformer layer, counted from 1.
    last : int or None
        The last transformer layer, inclusive. None selects the encoder's last.
    """

    cache_name = "loud units"

    def __init__(self, *, feed_forward_width: int | None, states: int, first: int = 1, last: int | None = None) -> None:
        super().__init__()
        if feed_forward_width is None:
            raise ValueError("LoudUnits supports only Whisper encoders")
        if last is None:
            last = states - 1
        if not 1 <= first <= last < states:
            raise ValueError(f"first and last must be layers from 1 to {states - 1}, not {first} and {last}")
        self.first_layer = first
        self.last_layer = last
        self.required_state_count = last + 1
        self.width = (last + 1 - first) * feed_forward_width

    @property
    @override
    def input_kind(self) -> PoolingInput:
        return PoolingInput.CUSTOM

    @override
    def extract_inputs(self, encoder: Encoder, waveforms: Sequence[Tensor]) -> list[Tensor]:
        whisper = cast(WhisperEncoder, encoder)  # checked by the constructor
        features = []
        frame_weights = []
        for waveform in waveforms:
            windows = split_into_windows(normalize_level(waveform))
            frames = whisper.from_windows(windows)
            features.append(frames)
            frame_weights.append(compute_amplitude_weights(windows, frames.shape[1]))

        means_by_clip: list[list[Tensor]] = [[] for _ in waveforms]
        for layer_activations in islice(whisper.iterate_activations(features), self.last_layer):
            with torch.autocast(waveforms[0].device.type, enabled=False):
                for means, weights, activations in zip(means_by_clip, frame_weights, layer_activations, strict=True):
                    means.append(weights @ activations.flatten(0, 1).float())
        return [torch.stack(means) for means in means_by_clip]  # each is (last_layer, feed_forward_width)

    @override
    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        return torch.stack([clip[self.first_layer - 1 :].flatten() for clip in clips])
