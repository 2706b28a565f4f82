"""Transcription of clips of any length, with hallucination filtering and a disk cache."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechbrain_ser.arrays import Samples
from speechbrain_ser.asr.whisper_decoder import Hypothesis, WhisperDecoder
from speechbrain_ser.audio.chunked_reader import SegmentReader, read_chunks
from speechbrain_ser.audio.recording import SAMPLE_RATE, read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.pretrained import get_revision
from speechbrain_ser.models.encoders.waveform import WINDOW_SAMPLES
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.storage.atomic import compute_digest
from speechbrain_ser.storage.cache import Cache
from speechbrain_ser.vad.silero import map_in_threads, measure_longest_speech

BATCH_SIZE = 16
ENERGY_BLOCK_SAMPLES = SAMPLE_RATE // 5
# Increment this when the same audio would get a different transcript, so that `analyze` transcribes its calls again.
DECODING_VERSION = 2
MIN_CLEAR_SPEECH_SECONDS = 0.25  # VAD can accept a breath or a click, but not for this long
CLEAR_SPEECH_NO_SPEECH_THRESHOLD = 0.6
BRIEF_SPEECH_NO_SPEECH_THRESHOLD = 0.4
LOG_PROBABILITY_THRESHOLD = -1.0


class Transcript(NamedTuple):
    """A segment's text, or an empty text and the `error` that prevented reading its audio."""

    text: str
    error: str = ""


class _SpeechWindow(NamedTuple):
    clip_index: int
    samples: Samples
    speech_seconds: float


def _split_at_pauses(samples: Samples) -> Iterator[Samples]:
    """Yield windows of at most 30 s, each of which ends at the lowest energy in its last 10 s."""
    search_start = WINDOW_SAMPLES * 2 // 3
    while len(samples) > WINDOW_SAMPLES:
        block_energies = np.square(samples[search_start:WINDOW_SAMPLES]).reshape(-1, ENERGY_BLOCK_SAMPLES).sum(axis=1)
        split_index = search_start + int(block_energies.argmin()) * ENERGY_BLOCK_SAMPLES + ENERGY_BLOCK_SAMPLES // 2
        yield samples[:split_index]
        samples = samples[split_index:]
    yield samples


def _find_speech_windows(clips: Sequence[Samples]) -> list[_SpeechWindow]:
    """Split `clips` into windows, and return those in which VAD detects speech."""
    clip_indices = []
    windows = []
    for clip_index, clip in enumerate(clips):
        for window in _split_at_pauses(clip):
            clip_indices.append(clip_index)
            windows.append(window)
    speech_durations = map_in_threads(measure_longest_speech, windows)
    return [
        _SpeechWindow(clip_index, window, speech_seconds)
        for clip_index, window, speech_seconds in zip(clip_indices, windows, speech_durations, strict=True)
        if speech_seconds
    ]


def accept_hypothesis(hypothesis: Hypothesis, speech_seconds: float) -> bool:
    """Decide whether a hypothesis transcribes speech, or is a hallucination.

    Arguments
    ---------
    hypothesis : Hypothesis
        Whisper's output for one window.
    speech_seconds : float
        The duration of the longest speech that VAD detected in the window.

    Returns
    -------
    bool
        From `MIN_CLEAR_SPEECH_SECONDS`, whether the log-probability is high or the no-speech probability is low.
        Below that duration, both must hold.
    """
    is_confident = hypothesis.mean_log_probability >= LOG_PROBABILITY_THRESHOLD
    if speech_seconds >= MIN_CLEAR_SPEECH_SECONDS:
        return is_confident or hypothesis.no_speech_probability <= CLEAR_SPEECH_NO_SPEECH_THRESHOLD
    return is_confident and hypothesis.no_speech_probability <= BRIEF_SPEECH_NO_SPEECH_THRESHOLD


class Transcriber:
    """Transcribes clips of any length with a Whisper model.

    Arguments
    ---------
    source : str
        A directory, a hub name, or `name@commit`.
    language : str or None
        A code such as "fr", or None to detect the language.
    device : str
        A torch device, or "auto".
    precision : str
        As for `Runtime.select`. int8 is replaced by floating point, since it raises the word error rate.
    setting_name : str
        The setting that `source` came from, for error messages.
    beam_count : int
        The beam size; 1 selects greedy search.

    Attributes
    ----------
    fingerprint : str
        A digest of the settings that affect transcripts. Stored analyses depend on its exact value.
    """

    def __init__(
        self, source: str, language: str | None, device: str, precision: str, setting_name: str, beam_count: int = 1
    ) -> None:
        runtime = Runtime.select(device, precision).float_runtime
        self.whisper = WhisperDecoder(source, language, runtime, setting_name, beam_count)
        settings = [source, get_revision(source), language, runtime.device.type, runtime.precision, DECODING_VERSION]
        # Stored analyses hold digests of this list without a beam count. Appending 1 would make them all stale.
        if beam_count > 1:
            settings.append(beam_count)
        self.fingerprint = compute_digest(settings)

    def transcribe_clips(self, clips: Sequence[Samples]) -> list[str]:
        """Return the text of each of `clips`, which are 16 kHz waveforms. It is empty for a clip without speech."""
        # Whisper hallucinates on silence and noise, so it receives only windows that contain speech.
        speech_windows = _find_speech_windows(clips)
        texts_by_clip: list[list[str]] = [[] for _ in clips]
        for batch in itertools.batched(speech_windows, BATCH_SIZE, strict=False):
            hypotheses = self.whisper.transcribe_windows([window.samples for window in batch])
            for window, hypothesis in zip(batch, hypotheses, strict=True):
                if hypothesis.text and accept_hypothesis(hypothesis, window.speech_seconds):
                    texts_by_clip[window.clip_index].append(hypothesis.text)
        return [" ".join(texts) for texts in texts_by_clip]

    def transcribe_cached(self, clips: Sequence[Samples], cache_directory: Path | None) -> list[str]:
        """Transcribe clips through the disk cache, which is written after each batch so that a rerun resumes.

        Arguments
        ---------
        clips : Sequence[Samples]
            Waveforms of shape (samples,) at 16 kHz.
        cache_directory : Path or None
            The cache's root. None selects the default.

        Returns
        -------
        list[str]
            The text of each clip.
        """
        cache = Cache(cache_directory, "transcripts", self.fingerprint, [__name__])
        keys = [compute_digest(clip.tobytes()) for clip in clips]
        texts_by_key = {}
        uncached_clips = {}
        for key, clip in zip(keys, clips, strict=True):
            cached_text = cache.get(key)
            if cached_text is None:
                uncached_clips[key] = clip
            else:
                texts_by_key[key] = cached_text.decode()
        keys_by_length = sorted(uncached_clips, key=lambda key: len(uncached_clips[key]))
        for batch_keys in itertools.batched(keys_by_length, BATCH_SIZE, strict=False):
            texts = self.transcribe_clips([uncached_clips[key] for key in batch_keys])
            for key, text in zip(batch_keys, texts, strict=True):
                cache.put(key, text.encode())
                texts_by_key[key] = text
        return [texts_by_key[key] for key in keys]

    def transcribe_segments(
        self, segments: Sequence[Segment], cache_directory: Path | None, read_segment: SegmentReader = read_audio
    ) -> list[Transcript]:
        """Read and transcribe segments through the disk cache.

        Arguments
        ---------
        segments : Sequence[Segment]
            The segments.
        cache_directory : Path or None
            The cache's root. None selects the default.
        read_segment : SegmentReader
            Returns the samples of a segment at 16 kHz.

        Returns
        -------
        list[Transcript]
            One for each segment, in order. An unreadable segment's has an `error`.
        """
        transcripts_by_index: dict[int, Transcript] = {}
        for chunk in read_chunks(segments, "Transcribing", read_segment):
            for index, error in chunk.errors.items():
                transcripts_by_index[index] = Transcript("", error)
            texts = self.transcribe_cached(list(chunk.clips.values()), cache_directory)
            for index, text in zip(chunk.clips, texts, strict=True):
                transcripts_by_index[index] = Transcript(text)
        return [transcripts_by_index[index] for index in range(len(segments))]
