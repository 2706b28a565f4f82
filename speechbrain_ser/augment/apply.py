"""Building augmentations by name, and applying any augmentation to one clip reproducibly."""

import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechbrain_ser.arrays import Samples
from speechbrain_ser.augment.codecs import CODEC_ENCODERS, Codec, Telephone
from speechbrain_ser.augment.transforms import Crop, Noise, Overdrive, Room, Speed
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import compute_digest

AUGMENTATION_FACTORIES: dict[str, Callable[[], nn.Module]] = {
    "telephone": Telephone,
    "noise": Noise,
    "room": Room,
    "crop": Crop,
    "speed": Speed,
    "gain": Overdrive,
    **{codec: partial(Codec, codecs=[codec]) for codec in CODEC_ENCODERS},
    "noise_10db": partial(Noise, snr_low=10, snr_high=10),
}


def build_augmentation(chain: str) -> nn.Module:
    """Build the sequence of augmentations that `chain` names, such as "speed+telephone"."""
    augmentations = [AUGMENTATION_FACTORIES[name]() for name in chain.split("+")]
    return nn.Sequential(*augmentations)


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch's CPU, and restore their states on exit."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        try:
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _call_augmentation(augmentation: Callable[..., Any], samples: Samples) -> tuple[Tensor, Tensor]:
    """Return the augmented waveforms, of shape (batch, time), and their relative lengths, of shape (batch,)."""
    parameters = inspect.signature(getattr(augmentation, "forward", augmentation)).parameters
    waveforms = torch.tensor(samples)[None]
    output = augmentation(waveforms, torch.ones(1)) if "lengths" in parameters else augmentation(waveforms)
    if isinstance(output, tuple):
        return output
    return output, torch.ones(len(output))


def apply_augmentation(samples: Samples, augmentation: Callable[..., Any], seed_key: object) -> Samples:
    """Augment one clip, with random numbers that depend only on `samples` and `seed_key`.

    Arguments
    ---------
    samples : Samples
        The clip, of shape (time,) at 16 kHz.
    augmentation : Callable
        Takes waveforms of shape (batch, time), and relative `lengths` if it has that parameter, as SpeechBrain's
        modules do. If it returns several waveforms, one is selected at random.
    seed_key : object
        A JSON value that distinguishes augmentations of the same clip, such as the epoch.

    Returns
    -------
    Samples
        The augmented clip, whose length may differ.
    """
    digest = compute_digest([compute_digest(samples.tobytes()), seed_key])
    with _seed_global_generators(int(digest[:8], 16)):
        try:
            waveforms, relative_lengths = _call_augmentation(augmentation, samples)
            selected_index = random.randrange(len(waveforms))
            sample_count = round(float(relative_lengths[selected_index]) * waveforms.shape[1])
            return waveforms[selected_index, :sample_count].float().numpy()
        except (TypeError, IndexError) as error:
            raise InputError(
                f"wav_augment: expected `!new:` modules that take (batch, time) waveforms: {error}"
            ) from error
