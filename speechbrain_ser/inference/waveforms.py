"""Validation and conversion of the arrays that callers pass to `EmotionClassifier.classify_batch`."""

from collections.abc import Sequence, Sized
from typing import Any

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import MAX_CLIP_SECONDS, convert_to_samples, resample_audio
from speechbrain_ser.errors import InputError

# A NumPy array, a torch tensor or a list. Any of them may hold one clip or several.
type ArrayInput = Any

MAX_CHANNEL_COUNT = 8  # a 2-D array with at most this many columns is one (samples, channels) clip, not a batch


def ensure_batch(waveforms: ArrayInput) -> ArrayInput:
    """Wrap `waveforms` in a list if it is a single clip."""
    shape: Sequence[int] = getattr(waveforms, "shape", ())
    is_single_clip = len(shape) == 1 or (len(shape) == 2 and shape[1] <= MAX_CHANNEL_COUNT)
    return [waveforms] if is_single_clip else waveforms


def check_batch_argument(name: str, values: Sized | None, clip_count: int) -> None:
    """Raise `InputError` unless `values`, the argument `name`, is None or a sequence of length `clip_count`."""
    if values is None:
        return
    if isinstance(values, str) or len(values) != clip_count:
        raise InputError(f"{name} must hold one value for each of the {clip_count} clips.")


def remove_padding(waveforms: ArrayInput, relative_lengths: ArrayInput) -> list[ArrayInput]:
    """Truncate each of `waveforms` to its fraction in `relative_lengths`."""
    if not all(0 <= relative_length <= 1 for relative_length in relative_lengths):
        raise InputError("wav_lens must be lengths relative to the longest clip, from 0 to 1.")
    clips = []
    for waveform, relative_length in zip(waveforms, relative_lengths, strict=True):
        sample_count = round(float(relative_length) * len(waveform))
        clips.append(waveform[:sample_count])
    return clips


def convert_waveform(waveform: ArrayInput, sample_rate: int) -> Samples:
    """Convert one `waveform` at `sample_rate` Hz to mono float32 samples at 16 kHz."""
    samples = convert_to_samples(waveform)
    if len(samples) > MAX_CLIP_SECONDS * sample_rate:
        raise InputError(
            f"A clip of {len(samples) / sample_rate:.0f} s is above the limit of {MAX_CLIP_SECONDS} s. "
            "Use `analyze` for whole recordings."
        )
    return resample_audio(samples, sample_rate)
