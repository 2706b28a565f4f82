"""CPU implementations of wav2vec2's convolutions, which equal torch's up to rounding but are faster or smaller."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

FFT_BLOCK_FRAMES = 64
# oneDNN compiles and caches a kernel for each input length. With whole clips, these fragment gigabytes of memory.
CONVOLUTION_BLOCK_FRAMES = 100


def split_into_blocks(convolutions: Sequence[nn.Conv1d], samples: Tensor) -> list[Tensor]:
    """Split the input of a stack of convolutions into overlapping blocks, whose outputs are consecutive.

    Arguments
    ---------
    convolutions : Sequence[torch.nn.Conv1d]
        The layers, in order. They have no padding.
    samples : Tensor
        The input, of shape (windows, samples, 1).

    Returns
    -------
    list[Tensor]
        Views of `samples`, each of which yields at most `CONVOLUTION_BLOCK_FRAMES` output frames.
    """
    receptive_field = 1
    stride = 1
    for convolution in convolutions:
        receptive_field += (convolution.kernel_size[0] - 1) * stride
        stride *= convolution.stride[0]
    final_frame_start = (samples.shape[1] - receptive_field) // stride * stride
    blocks = []
    for block_start in range(0, final_frame_start + 1, CONVOLUTION_BLOCK_FRAMES * stride):
        last_frame_start = min(block_start + (CONVOLUTION_BLOCK_FRAMES - 1) * stride, final_frame_start)
        blocks.append(samples[:, block_start : last_frame_start + receptive_field])
    return blocks


def create_blockwise_group_norm(
    convolution: nn.Conv1d, norm: nn.GroupNorm, samples: Tensor
) -> Callable[[Tensor], Tensor]:
    """Return a function that normalizes any block of a convolution's output with the whole window's statistics.

    `torch.nn.GroupNorm` needs the whole output at once, which would defeat `split_into_blocks`. The convolution is
    linear, so each channel's mean and variance follow from the mean and covariance of the input patches.

    Arguments
    ---------
    convolution : torch.nn.Conv1d
        The first layer, with one input channel.
    norm : torch.nn.GroupNorm
        The normalization that follows it, with one group for each channel.
    samples : Tensor
        The whole input, of shape (windows, samples, 1).

    Returns
    -------
    Callable[[Tensor], Tensor]
        Normalizes a block of shape (windows, frames, channels), in place if it is float32.
    """
    patches = samples[..., 0].double().unfold(1, convolution.kernel_size[0], convolution.stride[0])
    weight = convolution.weight[:, 0].double().T  # (kernel, channels)
    patch_mean = patches.mean(1, keepdim=True)
    centered_patches = patches - patch_mean
    patch_covariance = centered_patches.mT @ centered_patches / patches.shape[1]
    output_variance = (patch_covariance @ weight * weight).sum(1, keepdim=True)
    output_mean = patch_mean @ weight
    if convolution.bias is not None:
        output_mean = output_mean + convolution.bias
    scale = norm.weight * (output_variance + norm.eps).rsqrt()
    shift = norm.bias - scale * output_mean

    def normalize_block(block: Tensor) -> Tensor:
        return block.float().mul_(scale.float()).add_(shift.float()).to(block.dtype)

    return normalize_block


def convolve_with_fft(layer: nn.Conv1d, frames: Tensor) -> Tensor:
    """Apply a grouped convolution with a long kernel by overlap-save FFTs.

    For wav2vec2's positional convolution in fp32 on a CPU, the forward and backward passes take a quarter of the time
    of torch's direct convolution.

    Arguments
    ---------
    layer : torch.nn.Conv1d
        A convolution with a bias and a stride of 1.
    frames : Tensor
        The input, of shape (windows, frames, channels). The frame count is a multiple of `FFT_BLOCK_FRAMES`.

    Returns
    -------
    Tensor
        The output, with the shape of `frames`.
    """
    assert layer.bias is not None
    kernel_size = layer.kernel_size[0]
    left_padding = int(layer.padding[0])
    fft_size = FFT_BLOCK_FRAMES + kernel_size
    padded = functional.pad(frames, (0, 0, left_padding, kernel_size - left_padding))
    blocks = padded.unfold(1, fft_size, FFT_BLOCK_FRAMES)  # (windows, blocks, channels, fft_size)
    block_spectra = torch.fft.rfft(blocks).unflatten(2, (layer.groups, -1))
    kernel_spectra = torch.fft.rfft(layer.weight, fft_size).conj().unflatten(0, (layer.groups, -1))
    # w: window, b: block, g: group, i: input channel, o: output channel, f: frequency
    output_spectra = torch.einsum("wbgif,goif->wbgof", block_spectra, kernel_spectra).flatten(2, 3)
    output_blocks = torch.fft.irfft(output_spectra, fft_size)[..., :FFT_BLOCK_FRAMES]
    return output_blocks.mT.flatten(1, 2) + layer.bias
