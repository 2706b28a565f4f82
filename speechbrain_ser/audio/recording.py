"""The audio loader: any segment and channel of a file, as 16 kHz mono samples."""

import functools
import io
import math
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import soundfile
import soxr

from speechbrain_ser.arrays import Floats, Samples
from speechbrain_ser.audio.decoding import (
    BLOCK_FRAMES,
    MAX_RECORDING_SECONDS,
    UNKNOWN_FRAME_COUNT,
    check_duration,
    create_truncation_error,
    decode_blocks,
    has_invalid_wav_size,
)
from speechbrain_ser.audio.errors import AudioError, SegmentOutOfRangeError, TooManySamplesError
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.errors import InputError

SAMPLE_RATE = 16_000
MIN_CLIP_SECONDS = 0.2
MAX_CLIP_SECONDS = 600
STOP_TOLERANCE_SECONDS = 0.1  # annotation tools round the last boundary up
SILENCE_PEAK = 3e-4  # A-law has no zero: its silence decodes to 2.4e-4
MIX_CHANNELS = -1  # the channel index that selects the mean of all channels
COVARIANCE_WINDOW_FRAMES = 1 << 11
BYTES_PER_SAMPLE = 4  # float32
MAX_SPOOLED_BYTES = 32 << 20  # more decoded audio than this is moved from memory to a temporary file
MAX_IN_MEMORY_SAMPLES = 250_000_000
SEEKABLE_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")


def encode_soundfile_path(path: str | os.PathLike[str]) -> str | bytes:
    """Convert a path to the type with which soundfile can open any file name on this platform.

    On Windows, soundfile calls the Unicode API only for `str`. Elsewhere it encodes `str` strictly,
    which fails for a file name that is not valid UTF-8.

    Arguments
    ---------
    path : str or os.PathLike
        The audio file to read or write.

    Returns
    -------
    str or bytes
        `str` on Windows, and `bytes` on other platforms.
    """
    if sys.platform == "win32":
        return os.fspath(path)
    return os.fsencode(path)


def _open_seekable(file: IO[bytes], path: str) -> soundfile.SoundFile | None:
    """Open a PCM WAV or FLAC file for random access, or return None for other formats.

    libsndfile opens these several times faster than FFmpeg, and seeks in them to the exact sample.
    """
    if file.read(4) not in (b"RIFF", b"fLaC") or has_invalid_wav_size(file, path):
        return None
    try:
        sound_file = soundfile.SoundFile(encode_soundfile_path(path))
    except soundfile.SoundFileError:
        return None
    if sound_file.subtype.startswith(SEEKABLE_SUBTYPES) and sound_file.frames < UNKNOWN_FRAME_COUNT:
        return sound_file
    return None


def _has_independent_signal(covariances: Floats, channel: int, reference_channel: int) -> bool:
    """Check whether, in any window, `channel` is more than a scaled copy of `reference_channel` plus steady noise.

    `covariances` has shape (window_count, channel_count, channel_count).
    """
    total_covariance = covariances.sum(axis=0)
    powers = covariances.diagonal(axis1=1, axis2=2)
    power = powers[:, channel]
    reference_power = powers[:, reference_channel]
    cross_power = covariances[:, reference_channel, channel]
    total_reference_power = total_covariance[reference_channel, reference_channel]
    gain = total_covariance[reference_channel, channel] / (total_reference_power + 1e-20)
    residual_power = power - 2 * gain * cross_power + gain**2 * reference_power
    noise_power = float(min(10 * np.quantile(power, 0.1), powers.max() / 100))
    noise_floor = max(noise_power, (SILENCE_PEAK / 3) ** 2)
    return bool((residual_power > np.maximum(power / 3, noise_floor)).any())


class Recording:
    """Thread-safe random access to an audio file.

    PCM WAV and FLAC files are read on demand. Other formats are decoded once, to a temporary buffer.

    Arguments
    ---------
    path : str
        The audio file. With `content`, it is only a name for messages and for the extension.
    max_duration : float
        The limit in seconds; a longer file raises `TooLongError`.
    content : bytes or None
        The bytes of the file. If it is passed, nothing is read from or written to disk.

    Attributes
    ----------
    sample_rate : int
        The file's sample rate in Hz.
    channel_count : int
        The number of channels.
    frame_count : int
        The number of samples in each channel.
    """

    def __init__(self, path: str, max_duration: float = MAX_RECORDING_SECONDS, content: bytes | None = None) -> None:
        self.path = path
        self.sample_rate = SAMPLE_RATE
        self.channel_count = 1
        self.frame_count = 0
        self._lock = threading.Lock()
        self._is_on_disk = content is None
        self._sound_file: soundfile.SoundFile | None = None
        if content is None:
            self._open_file(max_duration)
        else:
            self._buffer_blocks(decode_blocks(io.BytesIO(content), path, max_duration))
        check_duration(path, self.duration, max_duration)
        if self.frame_count == 0:
            raise AudioError(f"{path} holds no audio samples")

    def _open_file(self, max_duration: float) -> None:
        try:
            with open(self.path, "rb") as file:
                self._sound_file = _open_seekable(file, self.path)
                if self._sound_file is None:
                    self._buffer_blocks(decode_blocks(file, self.path, max_duration))
                else:
                    self.sample_rate = self._sound_file.samplerate
                    self.channel_count = self._sound_file.channels
                    self.frame_count = self._sound_file.frames
        except (PermissionError, IsADirectoryError) as error:
            raise AudioError(f"{self.path} cannot be read: {error.strerror}") from None
        except FileNotFoundError, NotADirectoryError:
            raise AudioError(f"{self.path} does not exist") from None

    def _buffer_blocks(self, blocks: Iterator[tuple[Samples, int]]) -> None:
        """Store `blocks`, each with its sample rate, in the buffer from which later calls read."""
        self._buffer = tempfile.SpooledTemporaryFile(MAX_SPOOLED_BYTES) if self._is_on_disk else io.BytesIO()  # noqa: SIM115
        for block, sample_rate in blocks:
            self._buffer.write(block.tobytes())
            self.sample_rate = sample_rate
            self.channel_count = block.shape[1]
            if not self._is_on_disk and self._buffer.tell() > BYTES_PER_SAMPLE * MAX_IN_MEMORY_SAMPLES:
                raise TooManySamplesError(f"{self.path} holds more than {MAX_IN_MEMORY_SAMPLES:,} samples")
        self._sound_file = None
        self.frame_count = self._buffer.tell() // (BYTES_PER_SAMPLE * self.channel_count)

    def decode_all(self) -> Recording:
        """Decode the file into the buffer, for a caller that makes several passes over it, and return `self`."""
        if self._sound_file is not None:
            self._buffer_blocks((block, self.sample_rate) for block in self.iterate_blocks())
        return self

    @property
    def duration(self) -> float:
        """The length in seconds."""
        return self.frame_count / self.sample_rate

    def read_frames(self, start_frame: int, stop_frame: int) -> Samples:
        """Read from `start_frame` up to, but excluding, `stop_frame`, with shape (frame_count, channel_count)."""
        frame_count = stop_frame - start_frame
        block = np.empty((frame_count, self.channel_count), np.float32)
        try:
            with self._lock:
                if self._sound_file is None:
                    self._buffer.seek(BYTES_PER_SAMPLE * self.channel_count * start_frame)
                    self._buffer.readinto(block.data)
                else:
                    self._sound_file.seek(start_frame)
                    block = self._sound_file.read(out=block)
        except soundfile.SoundFileError as error:
            raise AudioError(f"{self.path} is truncated or damaged: {error}") from error
        if len(block) < frame_count:
            raise create_truncation_error(self.path)
        if not np.isfinite(block).all():
            raise AudioError(f"{self.path} holds samples that are not numbers (NaN or infinity)")
        return block

    def iterate_blocks(self) -> Iterator[Samples]:
        """Yield the recording in blocks of shape (frame_count, channel_count), of at most `BLOCK_FRAMES` frames."""
        for start_frame in range(0, self.frame_count, BLOCK_FRAMES):
            yield self.read_frames(start_frame, min(start_frame + BLOCK_FRAMES, self.frame_count))

    def check_channel(self, channel: int) -> None:
        """Raise `AudioError` unless `channel` is a valid channel index."""
        if not 0 <= channel < self.channel_count:
            raise AudioError(f"{self.path} has no channel {channel}: it has {self.channel_count}, indexed from 0")

    def _compute_covariances(self) -> Floats:
        """Return the channel covariance of each window, with shape (window_count, channel_count, channel_count)."""
        covariances = []
        for block in self.iterate_blocks():
            window_count = max(len(block) // COVARIANCE_WINDOW_FRAMES, 1)
            for window in np.array_split(block, window_count):
                covariances.append(np.cov(window.T, bias=True))
        return np.array(covariances)

    @functools.cached_property
    def active_channels(self) -> list[int]:
        """The sorted indices of the channels, except those that are a copy of another, or faint noise, throughout."""
        if self.channel_count == 1:
            return [0]
        covariances = self._compute_covariances()
        total_powers = covariances.sum(axis=0).diagonal()
        active_channels: list[int] = []
        for channel in np.argsort(-total_powers, kind="stable").tolist():
            if all(_has_independent_signal(covariances, channel, reference) for reference in active_channels):
                active_channels.append(channel)
        return sorted(active_channels)

    def _resolve_channel(self, channel: int | None) -> int:
        """Return `channel` after validating it, or the only active channel if it is None."""
        if channel is not None:
            self.check_channel(channel)
            return channel
        if len(self.active_channels) > 1:
            raise AudioError(
                f"the channels of {self.path} differ and may hold two speakers. Give the channel: "
                "an index from 0, left, right, or mix"
            )
        return self.active_channels[0]

    def read_native(self, segment: Segment) -> Samples:
        """Read `segment` as mono samples at the file's sample rate."""
        start = segment.start
        stop = self.duration if segment.stop == math.inf else segment.stop
        if not 0 <= start < self.duration or stop > self.duration + STOP_TOLERANCE_SECONDS:
            raise SegmentOutOfRangeError(
                f"{start:g} to {stop:g} s is outside {self.path}, which lasts {self.duration:.2f} s"
            )
        check_duration(self.path, stop - start, MAX_CLIP_SECONDS)
        start_frame = round(start * self.sample_rate)
        stop_frame = min(round(stop * self.sample_rate), self.frame_count)
        if stop_frame <= start_frame:
            raise AudioError(f"stop ({stop:g} s) is not after start ({start:g} s)")
        if segment.channel == MIX_CHANNELS:
            return self.read_frames(start_frame, stop_frame).mean(axis=1)
        channel = self._resolve_channel(segment.channel)
        return np.ascontiguousarray(self.read_frames(start_frame, stop_frame)[:, channel])

    def read_segment(self, segment: Segment) -> Samples:
        """Read `segment` as mono samples at `SAMPLE_RATE`."""
        return resample_audio(self.read_native(segment), self.sample_rate)


@functools.lru_cache(maxsize=2)
def _open_cached_recording(path: str, max_duration: float, file_version: tuple[int, int, int]) -> Recording:
    """Open `path`. `file_version` is only part of the cache key, so that a modified file is opened again."""
    return Recording(path, max_duration)


def open_recording(segment: Segment) -> Recording:
    """Open the file of `segment`. The last two files stay open, so read the segments of one file consecutively."""
    max_duration = MAX_CLIP_SECONDS + segment.start if segment.stop == math.inf else MAX_RECORDING_SECONDS
    try:
        file_stat = os.stat(segment.wav)
    except OSError:
        return Recording(segment.wav)  # raises the AudioError that names the cause
    file_version = (file_stat.st_ino, file_stat.st_ctime_ns, file_stat.st_size)
    return _open_cached_recording(segment.wav, max_duration, file_version)


def resample_audio(samples: Samples, sample_rate: float, target_rate: float = SAMPLE_RATE) -> Samples:
    """Resample `samples` from `sample_rate` to `target_rate`, both in Hz."""
    if sample_rate == target_rate:
        return samples
    return soxr.resample(samples, sample_rate, target_rate)


def convert_to_samples(clip: Any) -> Samples:
    """Copy `clip`, a mono array or tensor of floats or 16-bit integers, to float32 with shape (sample_count,)."""
    if isinstance(clip, bytes | bytearray | memoryview):
        raise InputError("Pass samples, not bytes: numpy.frombuffer(data, 'int16') reads 16-bit PCM.")
    is_float_tensor = hasattr(clip, "is_floating_point") and clip.is_floating_point()
    array = clip.detach().cpu().float().numpy() if is_float_tensor else np.asarray(clip)
    if sum(size > 1 for size in array.shape) > 1:
        raise InputError(f"A clip must be one channel, but has shape {array.shape}. Select a channel.")
    if not np.isfinite(array).all():
        raise InputError("A clip holds samples that are not numbers (NaN or infinity).")
    full_scale = 1 << 15 if array.dtype.kind in "iu" else 1
    return array.reshape(-1).astype(np.float32) / np.float32(full_scale)


def read_audio(segment: Segment) -> Samples:
    """Open the file of `segment`, and read the segment as mono samples at `SAMPLE_RATE`."""
    return open_recording(segment).read_segment(segment)


def is_silent(samples: Samples) -> bool:
    """Check whether `samples` is empty, or has a peak-to-peak amplitude below twice `SILENCE_PEAK`."""
    return len(samples) == 0 or float(np.ptp(samples)) < 2 * SILENCE_PEAK
