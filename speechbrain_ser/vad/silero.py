"""Speech probabilities from the Silero VAD model, for complete clips and for streams.

Both pass through `SileroFrontEnd`. They differ in their gain rule, which `vad.gain` defines.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import soxr
import torch

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import SAMPLE_RATE, is_silent, resample_audio
from speechbrain_ser.vad.gain import AutomaticGainControl, normalize_peak

if TYPE_CHECKING:
    from silero_vad.sequence_vad import SileroVADSequence

FRAME_SAMPLES = 512
FRAME_MS = 32
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
CONTEXT_SAMPLES = 64  # the model also reads this many samples of the previous frame
LSTM_STATE_SHAPE = (1, 1, 128)
MAX_BLOCK_FRAMES = 512  # per ONNX Runtime call
CLIP_PADDING_SAMPLES = SAMPLE_RATE // 4
PEAK_WINDOW_SAMPLES = SAMPLE_RATE // 2
FRAME_THRESHOLD = 0.5

# `contains_speech` compares the highest moving average of the speech probability with these thresholds.
SMOOTHING_FRAMES = 4
PEAK_WINDOW_THRESHOLD = 0.9
CLIP_THRESHOLD = 0.4
RETRY_THRESHOLD = 0.1
SLOWED_CLIP_THRESHOLD = 0.7
SLOWDOWN_FACTOR = 1.5


@functools.cache
def load_silero() -> SileroVADSequence:
    """Load the Silero model, once per process."""
    thread_count = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(thread_count)  # importing silero_vad sets torch's thread count to 1
    return silero_vad.load_silero_vad(sequence=True)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to `items` in a thread pool, because one Silero call uses only one thread."""
    if len(items) < 2:
        return [function(item) for item in items]
    load_silero()
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return list(executor.map(function, items))


class SileroFrontEnd:
    """Runs the Silero model on the consecutive frames of one signal, and holds its state between calls."""

    def __init__(self) -> None:
        self._context = np.zeros((1, CONTEXT_SAMPLES), np.float32)
        self._hidden_state = np.zeros(LSTM_STATE_SHAPE, np.float32)
        self._cell_state = np.zeros(LSTM_STATE_SHAPE, np.float32)

    def compute_probabilities(self, frames: Samples) -> Samples:
        """Return the speech probability of each of the next 16 kHz `frames`, of shape (frames, FRAME_SAMPLES)."""
        probabilities = np.empty(len(frames), np.float32)
        for offset in range(0, len(frames), MAX_BLOCK_FRAMES):
            block = slice(offset, offset + MAX_BLOCK_FRAMES)
            probabilities[block] = self._run_block(frames[block])
        return probabilities

    def _run_block(self, frames: Samples) -> Samples:
        contexts = np.concatenate([self._context, frames[:, -CONTEXT_SAMPLES:]])
        self._context = contexts[-1:]
        inputs = {"input": np.hstack([contexts[:-1], frames]), "h": self._hidden_state, "c": self._cell_state}
        outputs = load_silero().session.run(["speech_probs", "hn", "cn"], inputs)
        probabilities, self._hidden_state, self._cell_state = outputs
        return probabilities.ravel()


class FrameScores(NamedTuple):
    """The speech probability of consecutive frames, and their RMS level before gain."""

    probabilities: list[float]
    levels: list[float]


class StreamingVad:
    """Scores the frames of one channel, with automatic gain control. The result does not depend on the chunk sizes.

    Arguments
    ---------
    sample_rate : int
        Sample rate of the input, in Hz.
    """

    def __init__(self, sample_rate: int) -> None:
        self._resampler = None
        if sample_rate != SAMPLE_RATE:
            # The low-quality filter is sufficient for VAD, and has less latency.
            self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, quality="LQ")
        self._partial_frame = np.zeros(0, np.float32)
        self._gain_control = AutomaticGainControl()
        self._front_end = SileroFrontEnd()

    def push(self, samples: Samples, is_last: bool = False) -> FrameScores:
        """Score the frames that `samples` complete. Set `is_last` for the final chunk, to flush the resampler."""
        frames = self._split_frames(samples, is_last)
        frames = frames - frames.mean(axis=1, keepdims=True)
        levels = np.sqrt(np.square(frames).mean(axis=1)).tolist()
        gains = np.array([self._gain_control.compute_next_gain(level) for level in levels], np.float32)
        frames *= gains[:, None]
        return FrameScores(self._front_end.compute_probabilities(frames).tolist(), levels)

    def _split_frames(self, samples: Samples, is_last: bool) -> Samples:
        """Resample `samples`, return the complete frames, and buffer the remainder."""
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples, is_last)
        samples = np.concatenate([self._partial_frame, samples])
        framed_length = len(samples) - len(samples) % FRAME_SAMPLES
        self._partial_frame = samples[framed_length:].copy()
        return samples[:framed_length].reshape(-1, FRAME_SAMPLES)


def compute_clip_probabilities(samples: Samples) -> Samples:
    """Return the speech probability of each frame of non-silent 16 kHz `samples`, peak-normalized and zero-padded."""
    padded = np.pad(normalize_peak(samples), CLIP_PADDING_SAMPLES)
    padded = np.pad(padded, (0, -len(padded) % FRAME_SAMPLES))
    frames = padded.astype(np.float32, copy=False).reshape(-1, FRAME_SAMPLES)
    return SileroFrontEnd().compute_probabilities(frames)


def measure_longest_speech(samples: Samples) -> float:
    """Return the duration in seconds of the longest run of speech frames in 16 kHz `samples`, at any gain."""
    if is_silent(samples):
        return 0.0
    is_speech = compute_clip_probabilities(samples) > FRAME_THRESHOLD
    return FRAME_SECONDS * max(sum(run) for _, run in itertools.groupby(is_speech.tolist()))


def _compute_speech_score(samples: Samples) -> float:
    """Return the highest moving average of the speech probability in `samples`."""
    kernel = np.ones(SMOOTHING_FRAMES) / SMOOTHING_FRAMES
    return np.convolve(compute_clip_probabilities(samples), kernel).max()


def contains_speech(samples: Samples) -> bool:
    """Return whether non-silent 16 kHz `samples` contain speech.

    The thresholds favor recall: Silero gives low probabilities to shouting and sobbing, which matter most for emotion.
    """
    # The window around the peak is sufficient for almost every clip, and faster to score.
    window_start = max(int(np.abs(samples).argmax()) - PEAK_WINDOW_SAMPLES // 2, 0)
    peak_window = samples[window_start : window_start + PEAK_WINDOW_SAMPLES]
    if not is_silent(peak_window) and _compute_speech_score(peak_window) > PEAK_WINDOW_THRESHOLD:
        return True

    clip_score = _compute_speech_score(samples)
    if clip_score > CLIP_THRESHOLD:
        return True
    if clip_score <= RETRY_THRESHOLD:
        return False

    # Slowing the clip lowers a very high pitch into the range that Silero detects.
    slowed_samples = resample_audio(samples, SAMPLE_RATE, SLOWDOWN_FACTOR * SAMPLE_RATE)
    return _compute_speech_score(slowed_samples) > SLOWED_CLIP_THRESHOLD
