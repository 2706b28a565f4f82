"""The base class of speech encoders: level normalization and windowing."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.audio.recording import MIN_CLIP_SECONDS, SAMPLE_RATE
from speechbrain_ser.models.encoders.base import Encoder, Utterance

WINDOW_SAMPLES = 30 * SAMPLE_RATE  # Whisper's longest input; it also bounds the memory that attention needs
FRAME_SAMPLES = 320  # the stride of every pretrained encoder's hidden states: 20 ms
MIN_SAMPLES = round(MIN_CLIP_SECONDS * SAMPLE_RATE)
SPEECH_LEVEL = 0.1  # RMS amplitude of typical recordings, for encoders that were trained on unnormalized audio


def normalize_level(waveform: Tensor) -> Tensor:
    """Scale `waveform`, of shape (samples,), to zero mean and unit variance."""
    # Summed in fp32 on a CPU, the level would vary with the thread count, and int8 would amplify that error.
    sum_dtype = torch.float64 if waveform.is_cpu and not torch.compiler.is_exporting() else None
    centered = waveform - waveform.mean(dtype=sum_dtype).float()
    variance = centered.square().mean(dtype=sum_dtype).float()
    return centered * (variance + 1e-12).rsqrt()


def split_into_windows(waveform: Tensor, max_window_samples: int = WINDOW_SAMPLES) -> Tensor:
    """Split `waveform`, of shape (samples,), into equal windows of at most `max_window_samples`: (windows, samples).

    A waveform shorter than `MIN_SAMPLES` is padded with zeros.
    """
    padding = torch.sym_max(MIN_SAMPLES - waveform.shape[0], 0)
    waveform = functional.pad(waveform, (0, padding))  # type: ignore[arg-type]
    window_count = (waveform.shape[0] + max_window_samples - 1) // max_window_samples
    window_length = waveform.shape[0] // window_count
    return waveform[: window_count * window_length].reshape(window_count, window_length)


class WaveformEncoder(Encoder):
    """Base class of speech encoders.

    Each clip is normalized to unit variance and split into equal windows of at most 30 s. A subclass sets `width`
    and implements `hidden_states`. It may override `from_windows` with frozen computation, whose result is cached.
    """

    modality = "speech"

    def __init__(self) -> None:
        super().__init__()
        # An empty buffer moves with the module, so it gives the device even if there are no parameters.
        self.device_marker = nn.Buffer(torch.empty(0), persistent=False)

    def load_waveform(self, utterance: Utterance) -> Tensor:
        """Copy the waveform of `utterance` to a tensor of shape (samples,) on the encoder's device."""
        return torch.tensor(utterance.samples, device=self.device_marker.device)

    @override
    def extract_frozen_features(self, utterance: Utterance) -> Tensor:
        return self.extract_waveform_features(self.load_waveform(utterance))

    def extract_waveform_features(self, waveform: Tensor) -> Tensor:
        """Compute the frozen features of `waveform`, which has shape (samples,) and any level."""
        return self.from_windows(split_into_windows(normalize_level(waveform)))

    def from_windows(self, windows: Tensor) -> Tensor:
        """Convert one clip's `windows`, of shape (windows, samples), to its input for `hidden_states`."""
        return windows
