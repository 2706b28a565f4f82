"""Checks of a model's components on example inputs, so that a wrong interface is reported before any training."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.encoders.base import Encoder
from speechbrain_ser.models.pooling import Frames, PoolingInput

EXAMPLE_CLIP_COUNT = 3
EXAMPLE_FRAME_COUNT = 10
_ENCODER_INTERFACE = (
    "a subclass of speechbrain_ser.models.waveform.WaveformEncoder with the attribute width, whose "
    "hidden_states(self, clips) yields lists with one (frames, width) tensor for each clip; or a function that loads "
    "an encoder from its name"
)
_POOLING_INTERFACE = (
    "a module with __init__(self, width) and forward(self, frames), which maps (1, frames, width) to a vector; or a "
    "subclass of speechbrain_ser.models.pooling.Pooling with __init__(self, width, states) and forward(self, clips), "
    "which maps one (states, 2, width) tensor for each clip to (clips, self.width)"
)
INTERFACES = {
    "speech_model": _ENCODER_INTERFACE,
    "text_model": "a function that loads an encoder from its name, such as speechbrain_ser.models.load_text_encoder",
    "speech_pooling": _POOLING_INTERFACE,
    "text_pooling": _POOLING_INTERFACE,
    "fusion": (
        "a module with __init__(self, widths), which sets self.widths to a list of output sizes, and "
        "forward(self, embeddings), which maps a list with one (clips, width) tensor for each encoder to "
        "(clips, sum(self.widths))"
    ),
    "head": (
        "a module with __init__(self, widths, classes) and forward(self, embeddings), which maps (clips, sum(widths)) "
        "to (clips, classes) logits"
    ),
}


@contextmanager
def report_interface_errors(recipe: Recipe, key: str) -> Iterator[None]:
    """Convert the errors of building or checking the component `key` of `recipe` to a message with its interface."""
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{recipe.name}: {key} cannot be built: {str(error).rstrip('.')}. It must be {INTERFACES[key]}."
        ) from error


def _create_example(*shape: int) -> Tensor:
    """Return a tensor of `shape` with varied values, without drawing from the global random generator."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _check_output_shape(module: nn.Module, example: Any, output_size: int) -> None:
    """Raise ValueError unless `module` maps `example` to a tensor of shape (EXAMPLE_CLIP_COUNT, `output_size`)."""
    modes = {submodule: submodule.training for submodule in module.modules()}
    try:
        with torch.no_grad():
            output = module.eval()(example)
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"its forward fails on an example of {EXAMPLE_CLIP_COUNT} clips: {error}") from error
    for submodule, is_training in modes.items():
        submodule.training = is_training
    expected_shape = (EXAMPLE_CLIP_COUNT, output_size)
    if not isinstance(output, Tensor):
        raise ValueError(f"its forward returns a {type(output).__name__}, not a tensor")
    if output.shape != expected_shape:
        raise ValueError(f"its forward returns the shape {tuple(output.shape)}, not {expected_shape}")


def check_encoder(encoder: Any) -> None:
    """Raise TypeError unless `encoder` is an `Encoder` with a `width`, whose `hidden_states` takes one argument."""
    if not isinstance(encoder, Encoder):
        raise TypeError(f"{type(encoder).__name__} is not an Encoder")
    if not hasattr(encoder, "width"):
        raise TypeError(f"{type(encoder).__name__} has no attribute width")
    inspect.signature(encoder.hidden_states).bind([])


def check_pooling(branch: Branch) -> None:
    """Raise TypeError or ValueError unless the pooling of `branch` gives embeddings of its `width`."""
    pooling = branch.pooling
    if pooling.input_kind is PoolingInput.STATISTICS:
        statistics = _create_example(branch.encoder.state_count, 2, branch.encoder.width)
        _check_output_shape(pooling, [statistics] * EXAMPLE_CLIP_COUNT, pooling.width)
    elif pooling.input_kind is PoolingInput.FRAMES and not isinstance(pooling, Frames):
        frame_counts = range(EXAMPLE_FRAME_COUNT, EXAMPLE_FRAME_COUNT + EXAMPLE_CLIP_COUNT)
        clips = [_create_example(frame_count, branch.encoder.width) for frame_count in frame_counts]
        _check_output_shape(pooling, clips, pooling.width)


def check_fusion(fusion: nn.Module, branches: Sequence[Branch]) -> None:
    """Raise an error unless `fusion` maps the outputs of `branches` to embeddings of the size `sum(fusion.widths)`."""
    branch_outputs: list[Tensor | list[Tensor]] = []
    for branch in branches:
        if isinstance(branch.pooling, Frames):
            branch_outputs.append([_create_example(EXAMPLE_FRAME_COUNT, branch.pooling.width)] * EXAMPLE_CLIP_COUNT)
        else:
            branch_outputs.append(_create_example(EXAMPLE_CLIP_COUNT, branch.pooling.width))
    widths: Any = fusion.widths
    _check_output_shape(fusion, branch_outputs, sum(widths))


def check_head(head: nn.Module, embedding_size: int, output_count: int) -> None:
    """Raise TypeError or ValueError unless `head` maps embeddings of `embedding_size` to `output_count` logits."""
    _check_output_shape(head, _create_example(EXAMPLE_CLIP_COUNT, embedding_size), output_count)
