"""Linear layers and convolutions with prepacked, and optionally int8, weights: for frozen networks on an x86 CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.kernels.capabilities import has_onednn, has_onednn_bf16

type LinearFunction = Callable[[Tensor], Tensor]

MAX_QUANTIZED_WEIGHT = 63  # 7 bits: without VNNI, the sum of two 8-bit by 8-bit products overflows
MAX_QUANTIZED_INPUT = 127
INPUT_ZERO_POINT = 128
MIN_INT8_CHANNELS = 129  # convolutions of waveforms and of mel bands stay in floating point
NO_POST_OPERATION: tuple[str, list[float], str] = ("none", [], "")  # oneDNN's name, scalar arguments and algorithm


class KernelRuntime(Protocol):
    """The attributes of `models.runtime.Runtime` that select a kernel."""

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""

    @property
    def precision(self) -> str:
        """The name of the precision, such as int8."""

    @property
    def dtype(self) -> torch.dtype:
        """The type of floating-point tensors."""


def _apply_prepacked_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.to(weight.dtype).contiguous(), weight, bias, *NO_POST_OPERATION)


def _quantize_inputs(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Quantize (..., features) `inputs` to uint8 of shape (frames, features), and return the (frames, 1) scales too.

    One scale for each frame makes a clip's output independent of the batch.
    """
    frames = inputs.flatten(0, -2).float()
    peaks = torch.maximum(frames.amax(1, keepdim=True), -frames.amin(1, keepdim=True))
    scales = peaks.clamp_min_(1e-12).div_(MAX_QUANTIZED_INPUT)
    shifted = (frames * scales.reciprocal()).add_(INPUT_ZERO_POINT + 0.5)  # so that truncation rounds
    return shifted.short().byte(), scales  # a direct conversion to uint8 is not vectorized


class _Int8Linear:
    """A linear layer with int8 weights, one scale for each output feature, and outputs of type `dtype`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        weight = weight.float()
        self.dtype = dtype
        self.weight_scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_min_(1e-12) / MAX_QUANTIZED_WEIGHT
        quantized_weight = (weight / self.weight_scales[:, None]).round_().to(torch.int8)
        self.weight = torch.ops.onednn.qlinear_prepack(quantized_weight, None)
        self.weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight), dtype=dtype) if bias is None else bias.to(dtype)

    def apply_quantized(self, quantized_inputs: Tensor, input_scales: Tensor) -> Tensor:
        """Map the result of `_quantize_inputs` to outputs of shape (frames, features)."""
        # The operator takes a single input scale, so the frames' scales and the bias are applied afterwards.
        product = torch.ops.onednn.qlinear_pointwise(
            quantized_inputs,
            1.0,  # input scale
            INPUT_ZERO_POINT,
            self.weight,
            self.weight_scales,
            self.weight_zero_points,
            None,  # bias
            1.0,  # output scale
            0,  # output zero point
            self.dtype,
            *NO_POST_OPERATION,
        )
        return torch.addcmul(self.bias, product, input_scales.to(self.dtype), out=product)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.apply_quantized(*_quantize_inputs(inputs)).unflatten(0, inputs.shape[:-1])


def apply_linear_layers(inputs: Tensor, *layers: nn.Module) -> list[Tensor]:
    """Apply each of the linear `layers` to `inputs`, of shape (..., features). int8 layers share one quantization."""
    int8_linears = [layer.forward for layer in layers if isinstance(layer.forward, _Int8Linear)]
    if len(int8_linears) < len(layers):
        return [layer(inputs) for layer in layers]
    quantized_inputs, scales = _quantize_inputs(inputs)
    return [linear.apply_quantized(quantized_inputs, scales).unflatten(0, inputs.shape[:-1]) for linear in int8_linears]


def convolve_frames(layer: nn.Conv1d, frames: Tensor) -> Tensor:
    """Apply a 1-D convolution to channels-last frames, with its prepacked weights if it has them.

    Arguments
    ---------
    layer : torch.nn.Conv1d
        A convolution without dilation.
    frames : Tensor
        The input, of shape (windows, frames, in_channels).

    Returns
    -------
    Tensor
        The output, of shape (windows, output frames, out_channels).
    """
    prepacked_convolution = getattr(layer, "prepacked_convolution", None)
    if prepacked_convolution is not None:
        return prepacked_convolution(frames)
    if layer.in_channels == 1 and not torch.compiler.is_exporting():
        linear = partial(functional.linear, weight=layer.weight[:, 0], bias=layer.bias)
        return _convolve_by_unfolding(layer, linear, frames)
    image = view_as_image(frames)
    return view_as_frames(functional.conv2d(image, layer.weight[:, :, None], layer.bias, **_get_conv2d_options(layer)))


def view_as_image(frames: Tensor) -> Tensor:
    """View (windows, frames, channels) as a channels-last (windows, channels, 1, frames), the fastest on a CPU."""
    return frames[:, None].permute(0, 3, 1, 2)


def view_as_frames(image: Tensor) -> Tensor:
    """View (windows, channels, 1, frames) as (windows, frames, channels)."""
    return image.squeeze(2).mT


def _convolve_by_unfolding(layer: nn.Conv1d, linear: LinearFunction, frames: Tensor) -> Tensor:
    """Convolve by a matrix product, since oneDNN compiles a convolution kernel for every new input length."""
    padding = int(layer.padding[0])
    if padding:
        frames = functional.pad(frames, (0, 0, padding, padding))
    patches = frames.unfold(1, layer.kernel_size[0], layer.stride[0])  # (windows, frames, channels, kernel)
    return linear(patches.mT.flatten(2))


def _apply_grouped_convolution(layer: nn.Conv1d, weight: Tensor, bias: Tensor | None, frames: Tensor) -> Tensor:
    image = view_as_image(frames).to(weight.dtype)
    options = _get_conv2d_options(layer).values()
    return view_as_frames(torch.ops.mkldnn._convolution_pointwise(image, weight, bias, *options, *NO_POST_OPERATION))


def _get_conv2d_options(layer: nn.Conv1d) -> dict[str, Any]:
    """Return the options of the equivalent 2-D convolution, in the order of oneDNN's positional arguments."""
    return {"padding": (0, layer.padding[0]), "stride": (1, *layer.stride), "dilation": (1, 1), "groups": layer.groups}


def _prepack_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, use_int8: bool) -> LinearFunction:
    if use_int8:
        return _Int8Linear(weight, bias, dtype)
    return partial(_apply_prepacked_linear, torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype)), bias)


def _prepack_layer(layer: nn.Linear | nn.Conv1d, dtype: torch.dtype, use_int8: bool) -> None:
    weight = layer.weight.detach()
    bias = None if layer.bias is None else layer.bias.detach().to(dtype)
    if isinstance(layer, nn.Linear):
        vars(layer)["forward"] = _prepack_linear(weight, bias, dtype, use_int8)
    elif layer.groups == 1:
        use_int8 = use_int8 and layer.in_channels >= MIN_INT8_CHANNELS
        linear = _prepack_linear(weight.mT.flatten(1).contiguous(), bias, dtype, use_int8)
        vars(layer)["prepacked_convolution"] = partial(_convolve_by_unfolding, layer, linear)
    else:
        options = _get_conv2d_options(layer).values()
        weight = torch.ops.mkldnn._reorder_convolution_weight(weight[:, :, None].to(dtype), *options)
        vars(layer)["prepacked_convolution"] = partial(_apply_grouped_convolution, layer, weight, bias)


def prepack_weights(network: nn.Module, runtime: KernelRuntime) -> list[nn.Module]:
    """Convert weights to oneDNN's memory layout once, instead of in every call. For inference only.

    Arguments
    ---------
    network : torch.nn.Module
        Its linear layers, and the 1-D convolutions that `convolve_frames` applies, are modified in place.
    runtime : Runtime
        The device and precision.

    Returns
    -------
    list[torch.nn.Module]
        The modified layers. It is empty where oneDNN has no kernels for `runtime`.
    """
    dtype = runtime.dtype
    if not has_onednn(runtime.device) or (dtype == torch.bfloat16 and not has_onednn_bf16()):
        return []
    layers: list[nn.Module] = []
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv1d):
            _prepack_layer(module, dtype, use_int8=runtime.precision == "int8")
            layers.append(module)
    return layers


@contextmanager
def use_prepacked_weights(network: nn.Module, runtime: KernelRuntime) -> Iterator[None]:
    """Prepack the weights of `network` for `runtime`, and restore its layers on exit."""
    layers = prepack_weights(network, runtime)
    try:
        yield
    finally:
        for layer in layers:
            delattr(layer, "prepacked_convolution" if isinstance(layer, nn.Conv1d) else "forward")
