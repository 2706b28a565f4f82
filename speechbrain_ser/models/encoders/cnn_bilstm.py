"""The paper's baseline without pretraining."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.encoders.spectrogram import LogMel
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL, WaveformEncoder

INPUT_CHANNEL_COUNT = 3  # log-mel features, deltas and delta-deltas


def _compute_deltas(features: Tensor) -> Tensor:
    """Return the central differences of `features` along the last dimension, with the same shape."""
    padded = functional.pad(features, (1, 1), mode="replicate")
    return (padded[..., 2:] - padded[..., :-2]) / 2


class CnnBiLstm(WaveformEncoder):
    """A CNN and a bidirectional LSTM on log-mel features, with one hidden state of size `2 * hidden`.

    A clip's frozen features have shape (windows, 3, bands, frames): log-mel features, deltas and delta-deltas.

    Arguments
    ---------
    bands : int
        The number of mel bands.
    channels : Sequence[int]
        The number of output channels of each convolution. Each halves the numbers of bands and frames.
    hidden : int
        The LSTM's hidden size in each direction.
    dropout : float
        The dropout probability of the LSTM's input.
    """

    source = "CNN-BiLSTM"

    def __init__(
        self, *, bands: int = 40, channels: Sequence[int] = (32, 64, 64), hidden: int = 128, dropout: float = 0.2
    ) -> None:
        super().__init__()
        self.width = 2 * hidden
        self.revision = f"{bands}-bands"
        self.log_mel = LogMel(bands)
        self.convolutions = nn.Sequential()
        output_band_count = bands
        for in_channels, out_channels in pairwise([INPUT_CHANNEL_COUNT, *channels]):
            self.convolutions += nn.Sequential(
                nn.Conv2d(in_channels, out_channels, kernel_size=(3, 5), stride=2, padding=(1, 2)),
                nn.GroupNorm(1, out_channels),  # independent of the batch, unlike batch normalization
                nn.LeakyReLU(),
            )
            output_band_count = (output_band_count + 1) // 2
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(channels[-1] * output_band_count, hidden, batch_first=True, bidirectional=True)

    @override
    def from_windows(self, windows: Tensor) -> Tensor:
        log_mel_features = self.log_mel(windows * SPEECH_LEVEL)
        deltas = _compute_deltas(log_mel_features)
        return torch.stack([log_mel_features, deltas, _compute_deltas(deltas)], dim=1)

    @override
    def hidden_states(self, clips: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        # These layers are too small to run faster in bf16.
        with torch.autocast(clips[0].device.type, enabled=False):
            lstm_inputs = [self.dropout(self.convolutions(clip).flatten(1, 2).mT) for clip in clips]
            states = [self.lstm(frames)[0].flatten(0, 1) for frames in lstm_inputs]
        yield states
