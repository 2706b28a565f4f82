"""The base class of pretrained speech encoders: which layers are trained, what is cached, and the forward pass."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from speechbrain_ser.models.encoders.waveform import FRAME_SAMPLES, WaveformEncoder
from speechbrain_ser.models.kernels.packing import Packing
from speechbrain_ser.models.runtime import get_gpu_memory_bytes

ACTIVATION_BYTES = 72  # saved for the backward pass in fp32, for each element of each hidden state
# On a GPU of 11 GB, the weights of the paper's model and Adam's state need the remainder.
MAX_ACTIVATION_MEMORY_FRACTION = 1 / 4


def _call_function(function: Callable[..., Tensor], *arguments: Any, use_checkpointing: bool) -> Tensor:
    if use_checkpointing:
        return checkpoint(function, *arguments, use_reentrant=False)
    return function(*arguments)


def _unpack_hidden_state(hidden: Tensor, packing: Packing) -> list[Tensor]:
    """Split a packed hidden state into one tensor of shape (frames, width) for each clip."""
    return [clip.flatten(0, 1) for clip in packing.unpack_clips(hidden)]


class SpeechTransformer(WaveformEncoder):
    """Base class of encoders that consist of convolutions followed by transformer layers.

    `mode` determines the trainable layers, and therefore a clip's frozen features:

    - "frozen": none. The features are the convolutions' output, of shape (windows, frames, channels).
    - "conv_frozen": all but the convolutions. The features are the same.
    - "top_layers": the last `top_layers`. The features are their input, of shape (windows, frames, width).
    - "full": all. The features are the normalized waveform, of shape (windows, samples).

    Arguments
    ---------
    network : torch.nn.Module
        The pretrained network.
    hidden_size : int
        The size of its hidden states.
    mode : str
        One of the modes above.
    top_layers : int
        The number of trainable layers in the mode "top_layers".
    """

    def __init__(self, network: Any, hidden_size: int, *, mode: str = "frozen", top_layers: int = 0) -> None:
        super().__init__()
        self.network = network
        self.mode = mode
        self.layerdrop = 0.0
        self.gradient_checkpointing = False
        self.width = hidden_size
        # The layers below this index are part of the frozen features.
        self.first_layer_index = max(len(self.layers) - top_layers, 0) if mode == "top_layers" else 0
        self.state_count = len(self.layers) - self.first_layer_index + 1
        self._set_trainable_parameters()

    @property
    @abstractmethod
    def layers(self) -> nn.ModuleList:
        """The transformer layers."""

    @property
    @abstractmethod
    def convolutions(self) -> list[nn.Module]:
        """The modules that the mode "conv_frozen" freezes."""

    @property
    @abstractmethod
    def final_norm(self) -> nn.Module | None:
        """The normalization after the last layer, if there is one."""

    @abstractmethod
    def convolve_windows(self, windows: Tensor) -> Tensor:
        """Map one clip's `windows`, of shape (windows, samples), to (windows, frames, channels)."""

    @abstractmethod
    def embed_frames(self, clips: Sequence[Tensor], packing: Packing) -> Tensor:
        """Map the convolutions' outputs `clips` to the first layer's input, in the layout `packing`."""

    @abstractmethod
    def run_layer(self, layer: Any, hidden: Tensor, packing: Packing) -> Tensor:
        """Apply one transformer `layer` to the state `hidden`, which has the layout `packing`."""

    def _set_trainable_parameters(self) -> None:
        self.network.requires_grad_(self.mode in ("conv_frozen", "full"))
        if self.mode == "conv_frozen":
            for module in self.convolutions:
                module.requires_grad_(False)
        if self.mode == "top_layers":
            self._set_requires_grad_above(0, requires_grad=True)

    def _set_requires_grad_above(self, state_index: int, requires_grad: bool) -> None:
        for layer_index in self.get_layer_indices_above(state_index):
            self.layers[layer_index].requires_grad_(requires_grad)
        if self.final_norm is not None:
            self.final_norm.requires_grad_(requires_grad)

    def get_layer_indices_above(self, state_index: int) -> range:
        """Return the indices in `layers` of the layers that follow the hidden state at `state_index`."""
        return range(self.first_layer_index + state_index, len(self.layers))

    def freeze_layers_above(self, state_index: int) -> None:
        """Freeze the layers that follow the hidden state at `state_index`, and the final normalization."""
        self._set_requires_grad_above(state_index, requires_grad=False)

    @property
    @override
    def cache_key(self) -> str:
        if self.mode == "full":
            return "samples"
        if self.mode == "top_layers":
            return f"layer {self.first_layer_index}"
        return "convolutions"

    @override
    def from_windows(self, windows: Tensor) -> Tensor:
        if self.mode == "full":
            return windows
        frames = self.convolve_windows(windows)
        if self.mode == "top_layers":
            packing = Packing([frames])
            frames = self.embed_frames([frames], packing)
            for layer in self.layers[: self.first_layer_index]:
                frames = self.run_layer(layer, frames, packing)
        return frames

    @override
    def hidden_states(self, clips: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        use_checkpointing = self._needs_checkpointing(clips)
        hidden, packing = self._compute_first_state(clips, use_checkpointing)
        for layer in self.layers[self.first_layer_index :]:
            yield _unpack_hidden_state(hidden, packing)
            skip_layer = self.training and self.layerdrop and torch.rand(()) < self.layerdrop
            if not skip_layer:
                hidden = _call_function(self.run_layer, layer, hidden, packing, use_checkpointing=use_checkpointing)
        if self.final_norm is not None:
            hidden = self.final_norm(hidden)
        yield _unpack_hidden_state(hidden, packing)

    def _needs_checkpointing(self, clips: Sequence[Tensor]) -> bool:
        """Return whether to recompute activations in the backward pass: on request, or to fit `clips` on the GPU."""
        if not self.training:
            return False
        if self.gradient_checkpointing:
            return True
        if not clips[0].is_cuda:
            return False
        total_length = sum(clip.shape[:2].numel() for clip in clips)
        frame_count = total_length / FRAME_SAMPLES if self.mode == "full" else total_length
        activation_bytes = frame_count * self.width * self.state_count * ACTIVATION_BYTES
        return activation_bytes / get_gpu_memory_bytes(clips[0].device) > MAX_ACTIVATION_MEMORY_FRACTION

    def _compute_first_state(self, clips: Sequence[Tensor], use_checkpointing: bool) -> tuple[Tensor, Packing]:
        """Map the frozen features `clips` to the packed input of layer `first_layer_index`, and its layout."""
        if self.mode == "full":
            clips = [_call_function(self.convolve_windows, clip, use_checkpointing=use_checkpointing) for clip in clips]
        packing = Packing(clips)
        if self.mode == "top_layers":
            return packing.pack_clips(clips), packing
        return self.embed_frames(clips, packing), packing
