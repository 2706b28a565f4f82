"""Log-mel features as torch modules.

The Fourier transforms are convolutions rather than FFTs, so that the same code runs on a GPU and exports to ONNX.
"""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from speechbrain_ser.audio.recording import SAMPLE_RATE

FFT_SAMPLES = 400
HOP_SAMPLES = 160
KALDI_BAND_COUNT = 80
KALDI_PADDED_SAMPLES = 512
KALDI_PREEMPHASIS = 0.97


def _create_fourier_kernels(fourier_matrix: Tensor) -> Tensor:
    """Convert a complex (bins, samples) matrix to (2 * bins, 1, samples) kernels: real parts, then imaginary."""
    return torch.cat([fourier_matrix.real, fourier_matrix.imag])[:, None].float()


def _compute_power(spectrum: Tensor) -> Tensor:
    """Convert the (windows, 2 * bins, frames) output of the Fourier kernels to (windows, bins, frames) powers."""
    real, imaginary = spectrum.chunk(2, dim=1)
    return real.square() + imaginary.square()


class LogMel(nn.Module):
    """Whisper's log-mel features, with `band_count` bands, clamped to 80 dB below each window's maximum.

    Maps (windows, samples) to (windows, bands, frames).
    """

    def __init__(self, band_count: int) -> None:
        super().__init__()
        filters = melscale_fbanks(FFT_SAMPLES // 2 + 1, 0, SAMPLE_RATE / 2, band_count, SAMPLE_RATE, "slaney", "slaney")
        window = torch.hann_window(FFT_SAMPLES, dtype=torch.float64)
        fourier_matrix = torch.fft.rfft(torch.diag(window)).T
        self.filters = nn.Buffer(filters.T, persistent=False)
        self.basis = nn.Buffer(_create_fourier_kernels(fourier_matrix), persistent=False)

    @override
    def forward(self, windows: Tensor) -> Tensor:
        with torch.autocast(windows.device.type, enabled=False):
            padded = functional.pad(windows[:, None], (FFT_SAMPLES // 2, FFT_SAMPLES // 2), mode="reflect")
            spectrum = functional.conv1d(padded, self.basis, stride=HOP_SAMPLES)[..., :-1]
            log_power = (self.filters @ _compute_power(spectrum)).clamp_min(1e-10).log10()
            floor = log_power.amax((1, 2), keepdim=True) - 8
            return (torch.maximum(log_power, floor) + 4) / 4


class KaldiLogMel(nn.Module):
    """Kaldi's log-mel bands. Maps (windows, samples) to (windows, frames, bands).

    Arguments
    ---------
    band_count : int
        The number of bands.
    window_exponent : float
        The power of the Hann window: 0.85 gives Kaldi's Povey window.
    gain : float
        The factor that is applied to the samples.
    """

    def __init__(self, band_count: int, window_exponent: float, gain: float) -> None:
        super().__init__()
        # DC removal, pre-emphasis, the window and the FFT are all linear, so they form one matrix.
        impulses = torch.eye(FFT_SAMPLES, dtype=torch.float64) - 1 / FFT_SAMPLES
        delayed_impulses = torch.cat([impulses[:, :1], impulses[:, :-1]], dim=1)
        impulses = impulses - KALDI_PREEMPHASIS * delayed_impulses
        window = torch.hann_window(FFT_SAMPLES, periodic=False, dtype=torch.float64) ** window_exponent
        fourier_matrix = torch.fft.rfft(impulses * window * gain, KALDI_PADDED_SAMPLES)[:, :-1].T
        filters, _ = get_mel_banks(band_count, KALDI_PADDED_SAMPLES, SAMPLE_RATE, 20, 0, 0, 0, 1)
        self.basis = nn.Buffer(_create_fourier_kernels(fourier_matrix), persistent=False)
        self.filters = nn.Buffer(filters, persistent=False)

    @override
    def forward(self, windows: Tensor) -> Tensor:
        with torch.autocast(windows.device.type, enabled=False):
            spectrum = functional.conv1d(windows[:, None], self.basis, stride=HOP_SAMPLES)
            return (self.filters @ _compute_power(spectrum)).clamp_min(2**-23).log().mT


class KaldiFilterBanks(KaldiLogMel):
    """The features of w2v-BERT 2.0: Kaldi's log-mel bands, standardized over each window.

    Maps (windows, samples) to (windows, frames, 160), where each frame concatenates two 10 ms frames of 80 bands.
    """

    def __init__(self) -> None:
        super().__init__(KALDI_BAND_COUNT, window_exponent=0.85, gain=2**15)

    @override
    def forward(self, windows: Tensor) -> Tensor:
        bands = super().forward(windows)
        bands = (bands - bands.mean(1, keepdim=True)) * (bands.var(1, keepdim=True) + 1e-7).rsqrt()
        pair_count = bands.shape[1] // 2
        return bands.narrow(1, 0, 2 * pair_count).reshape(bands.shape[0], pair_count, 2 * KALDI_BAND_COUNT)
