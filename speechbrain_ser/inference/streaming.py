"""Emotion recognition on live audio that arrives in chunks."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import convert_to_samples, resample_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.events import Event
from speechbrain_ser.inference.stages import PendingTurn, TurnClassifier, classify_turns
from speechbrain_ser.vad.options import VadOptions
from speechbrain_ser.vad.segmentation import TurnSegmenter
from speechbrain_ser.vad.silero import StreamingVad

SUPPORTED_SAMPLE_RATES = range(8_000, 192_001)
SUPPORTED_CHANNEL_COUNTS = range(1, 9)
PROVISIONAL_SECONDS = 3.0  # the interval between provisional events, and the duration of audio that each one uses
MAX_CHUNK_SECONDS = 60  # a longer chunk is processed in parts


class ChannelSegmenter:
    """Finds the turns of one live channel, and buffers only the audio of the turn in progress.

    Arguments
    ---------
    sample_rate : int
        Sample rate of the input, in Hz.
    segmenter : TurnSegmenter
        A new segmenter for this channel.
    context : deque[str]
        The dialogue context of the call, which each returned turn references.
    """

    def __init__(self, sample_rate: int, segmenter: TurnSegmenter, context: deque[str]) -> None:
        if sample_rate not in SUPPORTED_SAMPLE_RATES:
            raise InputError(
                f"sample_rate must be an integer from {SUPPORTED_SAMPLE_RATES[0]} to {SUPPORTED_SAMPLE_RATES[-1]}, "
                f"not {sample_rate}."
            )
        self._sample_rate = int(sample_rate)
        self._segmenter = segmenter
        self._context = context
        self._vad = StreamingVad(self._sample_rate)
        self._buffered_chunks = deque[Samples]()
        self._buffer_offset = 0  # the index in the stream of the first buffered sample
        self._last_provisional_stop = 0.0

    @property
    def earliest_next_start(self) -> float:
        """A lower bound, in seconds, on the start of every final turn that `push` has not returned yet."""
        return self._segmenter.earliest_next_start

    def push(self, samples: Samples, is_last: bool = False) -> list[PendingTurn]:
        """Return the turns that end in `samples`, then any provisional turn. `is_last` ends the open turn."""
        if len(samples):
            self._buffered_chunks.append(samples)
        segments = self._segmenter.push(self._vad.push(samples, is_last).probabilities)
        if is_last:
            segments += self._segmenter.flush()
        turns = [self._build_turn(segment, final=True) for segment in segments]

        open_turn = self._segmenter.open_turn
        if open_turn is not None and self._is_provisional_event_due(open_turn):
            turns.append(self._build_turn(open_turn, final=False))
            self._last_provisional_stop = open_turn.stop
        self._discard_processed_chunks()
        return turns

    def _is_provisional_event_due(self, open_turn: Segment) -> bool:
        return open_turn.stop - max(open_turn.start, self._last_provisional_stop) >= PROVISIONAL_SECONDS

    def _build_turn(self, segment: Segment, final: bool) -> PendingTurn:
        """Attach the buffered audio to `segment`: all of it if `final`, or else the last `PROVISIONAL_SECONDS`."""
        start = segment.start if final else max(segment.start, segment.stop - PROVISIONAL_SECONDS)
        start_index = round(start * self._sample_rate) - self._buffer_offset
        stop_index = round(segment.stop * self._sample_rate) - self._buffer_offset
        samples = np.concatenate(self._buffered_chunks)[start_index:stop_index]
        return PendingTurn(segment, resample_audio(samples, self._sample_rate), self._context, final)

    def _discard_processed_chunks(self) -> None:
        """Remove from the buffer the chunks that precede every future turn."""
        first_needed_index = self.earliest_next_start * self._sample_rate - 1
        while self._buffered_chunks and self._buffer_offset + len(self._buffered_chunks[0]) < first_needed_index:
            self._buffer_offset += len(self._buffered_chunks.popleft())


class CallSegmenter:
    """Finds the turns on all channels of one live call, which share one dialogue context. It runs no emotion model.

    A turn's context is the turns that started before it. For a model that reads context, a turn that ends during
    an earlier turn of another channel is therefore returned as provisional, and as final once that turn has ended.

    Arguments
    ---------
    classifier : TurnClassifier
        Sets the maximum turn duration and the number of context turns.
    sample_rate : int
        Sample rate of every channel, in Hz.
    channel_count : int
        Number of channels.
    vad_options : VadOptions or None
        Thresholds and durations. None selects the defaults.
    """

    def __init__(
        self, classifier: TurnClassifier, sample_rate: int, channel_count: int, vad_options: VadOptions | None = None
    ) -> None:
        if channel_count not in SUPPORTED_CHANNEL_COUNTS:
            raise InputError(
                f"channels must be an integer from 1 to {SUPPORTED_CHANNEL_COUNTS[-1]}, not {channel_count!r}."
            )
        self.channel_count = int(channel_count)
        context = classifier.create_context_buffer()
        self._channel_segmenters = []
        for channel in range(self.channel_count):
            turn_segmenter = TurnSegmenter(vad_options or VadOptions(), classifier.max_turn_seconds, channel=channel)
            self._channel_segmenters.append(ChannelSegmenter(sample_rate, turn_segmenter, context))
        self._reads_context = bool(context.maxlen)
        self._deferred_turns: list[PendingTurn] = []

    def push(self, channel_samples: Sequence[Samples], is_last: bool = False) -> list[PendingTurn]:
        """Process the next samples of every channel.

        Arguments
        ---------
        channel_samples : Sequence[Samples]
            One array for each channel, all of the same length. They are copied.
        is_last : bool
            Whether the call ends with these samples.

        Returns
        -------
        list[PendingTurn]
            The turns to classify, in this order: the final ones by start time, then the provisional ones.
        """
        new_turns = []
        for segmenter, samples in zip(self._channel_segmenters, channel_samples, strict=True):
            new_turns += segmenter.push(samples.copy(), is_last)
        new_turns.sort(key=_get_sort_key)
        self._deferred_turns += [turn for turn in new_turns if turn.final]
        self._deferred_turns.sort(key=_get_sort_key)

        final_turns = self._deferred_turns
        if self._reads_context and not is_last:
            final_turns = list(takewhile(self._has_complete_context, self._deferred_turns))
        self._deferred_turns = self._deferred_turns[len(final_turns) :]

        deferred_keys = {_get_sort_key(turn) for turn in self._deferred_turns}
        provisional_turns = [turn for turn in new_turns if not turn.final or _get_sort_key(turn) in deferred_keys]
        return final_turns + [replace(turn, final=False) for turn in provisional_turns]

    def _has_complete_context(self, turn: PendingTurn) -> bool:
        """Return whether no other channel can still produce a turn that starts before `turn`."""
        return all(
            turn.segment.start < segmenter.earliest_next_start
            for channel, segmenter in enumerate(self._channel_segmenters)
            if channel != turn.segment.channel
        )


def _get_sort_key(turn: PendingTurn) -> tuple[float, int | None]:
    """Return the key by which the call pipeline sorts segments."""
    return turn.segment.start, turn.segment.channel


class Stream:
    """Live audio of one speaker, or of one call with a channel for each speaker.

    Streams share only their classifier. Use each stream from one thread.

    Arguments
    ---------
    classifier : TurnClassifier
        The model.
    sample_rate : int
        Sample rate of the pushed samples, in Hz.
    transcribe : bool
        Whether to set the `text` of each event even if the model reads no text.
    channels : int
        Number of channels.
    vad_options : VadOptions or None
        Thresholds and durations. None selects the defaults.
    """

    def __init__(
        self,
        classifier: TurnClassifier,
        sample_rate: int,
        transcribe: bool,
        channels: int = 1,
        vad_options: VadOptions | None = None,
    ) -> None:
        self._classifier = classifier
        self._transcribe = transcribe
        self._segmenter = CallSegmenter(classifier, sample_rate, channels, vad_options)
        self._max_chunk_samples = MAX_CHUNK_SECONDS * int(sample_rate)
        self._is_open = True

    def push(self, samples: ArrayLike) -> list[Event]:
        """Process the next chunk of audio.

        Arguments
        ---------
        samples : ArrayLike
            An array or tensor of int16 values, or of floats from -1 to 1. Its shape is (samples, channels), or
            (samples,) for one channel.

        Returns
        -------
        list[Event]
            The final events of the turns that end in this chunk, and any provisional events.
        """
        if not self._is_open:
            raise InputError("Cannot push samples: this stream is closed. Open a new one with classifier.stream().")
        channel_samples = self._split_channels(samples)
        events = []
        for offset in range(0, len(channel_samples[0]), self._max_chunk_samples):
            chunks = [channel[offset : offset + self._max_chunk_samples] for channel in channel_samples]
            events += self._classify_turns(self._segmenter.push(chunks))
        return events

    def close(self) -> list[Event]:
        """End the turns in progress, and return their events."""
        if not self._is_open:
            return []
        self._is_open = False
        empty_chunks = [np.zeros(0, np.float32)] * self._segmenter.channel_count
        return self._classify_turns(self._segmenter.push(empty_chunks, is_last=True))

    def _split_channels(self, samples: ArrayLike) -> list[Samples]:
        channel_count = self._segmenter.channel_count
        if channel_count == 1:
            return [convert_to_samples(samples)]
        shape = tuple(getattr(samples, "shape", ()))
        if shape[1:] != (channel_count,):
            description = f"shape {shape}" if shape else type(samples).__name__
            raise InputError(f"samples must be an array of shape (samples, {channel_count}), not {description}.")
        return [convert_to_samples(samples[:, channel]) for channel in range(channel_count)]  # type: ignore

    def _classify_turns(self, turns: list[PendingTurn]) -> list[Event]:
        if not turns:
            return []
        classified_turns = classify_turns(self._classifier, turns, self._transcribe)
        return [Event.from_segment(turn.segment, turn.final) for turn in classified_turns]
