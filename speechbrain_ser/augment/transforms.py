"""Augmentations of a 16 kHz waveform: noise, reverberation, cropping, speed perturbation and clipping."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import override

import numpy as np
import scipy
import torch
from numpy.random import Generator
from torch import Tensor, nn

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import SAMPLE_RATE, resample_audio

MIN_NOISE_FREQUENCY_HZ = 50  # the noise spectrum is flat below this
MAX_DIRECT_TO_REVERBERANT_DB = 12
MIN_SPEED_CHANGE = 0.05
MAX_SPEED_CHANGE = 0.12
MAX_CLIPPING_DB = 12


def _compute_attenuation_gain(attenuation_db: float) -> float:
    """Return the amplitude factor that lowers a level by `attenuation_db`."""
    return 10 ** (-attenuation_db / 20)


@dataclass(eq=False, kw_only=True)
class Augmentation(nn.Module):
    """Base class of augmentations, which map (batch, time) to (batch, time) as SpeechBrain's do.

    Their random numbers derive from torch's global generator. Outputs of unequal length are padded with zeros.
    """

    def __post_init__(self) -> None:
        super().__init__()

    @abstractmethod
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        """Return an augmented copy of `samples`, of shape (time,) at 16 kHz, with parameters drawn from `rng`."""

    @override
    def forward(self, waveforms: Tensor) -> Tensor:
        seed = int(torch.randint(1 << 62, ()))
        rng = np.random.default_rng(seed)
        clips = [torch.from_numpy(self.augment_clip(samples, rng)).float() for samples in waveforms.cpu().numpy()]
        return nn.utils.rnn.pad_sequence(clips, batch_first=True).to(waveforms.device)


@dataclass(eq=False, kw_only=True)
class Noise(Augmentation):
    """Additive Gaussian noise, with a random spectral slope between white and brown.

    Arguments
    ---------
    snr_low, snr_high : float
        The range of the signal-to-noise ratio, in dB.
    """

    snr_low: float = 10
    snr_high: float = 30

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        white_spectrum = np.fft.rfft(rng.standard_normal(len(samples)))
        frequencies = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE).clip(min=MIN_NOISE_FREQUENCY_HZ)
        spectral_exponent = rng.uniform(0, 1)
        noise = np.fft.irfft(white_spectrum / frequencies**spectral_exponent, len(samples))
        snr_db = rng.uniform(self.snr_low, self.snr_high)
        noise *= samples.std() / (noise.std() + 1e-12) * _compute_attenuation_gain(snr_db)
        return samples + noise.astype(np.float32)


@dataclass(eq=False, kw_only=True)
class Room(Augmentation):
    """Reverberation: the direct sound, and an exponentially decaying noise tail 0 to 12 dB below it.

    Arguments
    ---------
    rt60_low, rt60_high : float
        The range of the time in which the tail decays by 60 dB, in seconds.
    """

    rt60_low: float = 0.15
    rt60_high: float = 0.7

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        response_length = round(SAMPLE_RATE * rng.uniform(self.rt60_low, self.rt60_high))
        impulse_response = rng.standard_normal(response_length) * np.logspace(0, -3, response_length)
        tail_gain = _compute_attenuation_gain(rng.uniform(0, MAX_DIRECT_TO_REVERBERANT_DB))
        impulse_response *= tail_gain / np.linalg.norm(impulse_response)
        impulse_response[0] = 1
        return scipy.signal.fftconvolve(samples, impulse_response)[: len(samples)].astype(np.float32)


@dataclass(eq=False, kw_only=True)
class Crop(Augmentation):
    """A random excerpt as short as a turn in a call. Its center is sampled by amplitude, which avoids pauses.

    Arguments
    ---------
    seconds_low, seconds_high : float
        The range of the excerpt's duration.
    """

    seconds_low: float = 0.6
    seconds_high: float = 2.0

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        crop_length = round(SAMPLE_RATE * rng.uniform(self.seconds_low, self.seconds_high))
        amplitudes = np.abs(samples, dtype=np.float64) + 1e-9
        center_index = rng.choice(len(samples), p=amplitudes / amplitudes.sum())
        start_index = max(min(center_index - crop_length // 2, len(samples) - crop_length), 0)
        return samples[start_index : start_index + crop_length]


class Speed(Augmentation):
    """Speed perturbation: resampling that raises or lowers tempo, pitch and formants together by 5 to 12%.

    SpeechBrain's `SpeedPerturb` draws one factor for a batch from a fixed list. This draws a continuous one for each
    clip, and needs no import of SpeechBrain.
    """

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        direction = rng.choice([-1, 1])
        speed_factor = 1 + direction * rng.uniform(MIN_SPEED_CHANGE, MAX_SPEED_CHANGE)
        return resample_audio(samples, round(SAMPLE_RATE * speed_factor))


class Overdrive(Augmentation):
    """Clipping at 0 to 12 dB below the peak. Encoders normalize the level, so gain without clipping has no effect.

    SpeechBrain's `DoClip` draws one linear threshold for a batch. This draws one in dB for each clip, and needs no
    import of SpeechBrain.
    """

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        peak = float(np.abs(samples).max(initial=0))
        threshold = peak * _compute_attenuation_gain(rng.uniform(0, MAX_CLIPPING_DB))
        return samples.clip(-threshold, threshold)
