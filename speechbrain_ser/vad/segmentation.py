"""Conversion of speech probabilities to segments. It is causal, so a stream and its recording give equal segments."""

import itertools
from collections.abc import Iterable

from speechbrain_ser.audio.segment import IntervalMs, Segment
from speechbrain_ser.vad.options import VadOptions
from speechbrain_ser.vad.silero import FRAME_MS


class TurnSegmenter:
    """Groups the speech frames of one channel into turns, and returns each turn as a `Segment`.

    A speech region is a run of speech frames. A turn is a sequence of regions that ends at a pause of
    `options.min_silence_duration_ms`. A turn that exceeds `max_turn_seconds` is split at its longest pause.

    Arguments
    ---------
    options : VadOptions
        Thresholds and durations.
    max_turn_seconds : float
        Duration above which a turn is split.
    wav : str
        The `wav` of the returned segments.
    channel : int
        The `channel` of the returned segments.
    """

    def __init__(self, options: VadOptions, max_turn_seconds: float, wav: str = "", channel: int = 0) -> None:
        self._options = options
        self._max_turn_ms = round(1000 * max_turn_seconds)
        self._wav = wav
        self._channel = channel
        self._time_ms = 0
        self._last_split_ms = 0
        self._regions: list[IntervalMs] = []  # of the open turn, without padding
        self._is_in_speech = False

    @property
    def open_turn(self) -> Segment | None:
        """The turn in progress, or None between turns."""
        if not self._regions:
            return None
        return self._build_segment(self._regions, self._time_ms)

    @property
    def earliest_next_start(self) -> float:
        """A lower bound, in seconds, on the start of every turn that has not been returned yet."""
        start_ms = self._regions[0][0] if self._regions else self._time_ms
        return max(start_ms - self._options.speech_pad_ms, 0) / 1000

    def push(self, probabilities: Iterable[float]) -> list[Segment]:
        """Process the speech `probabilities` of the next frames, and return the turns that end in them."""
        turns = []
        split_duration_ms = self._max_turn_ms + self._options.min_split_duration_ms
        for probability in probabilities:
            self._add_frame(probability)
            if not self._regions:
                continue
            turn_duration_ms = self._time_ms - self._regions[0][0]
            pause_duration_ms = self._time_ms - self._regions[-1][1]
            if self._is_in_speech and turn_duration_ms >= split_duration_ms:
                turns.append(self._split_open_turn())
            elif not self._is_in_speech and pause_duration_ms >= self._options.min_silence_duration_ms:
                turns += self.flush()
        return turns

    def flush(self) -> list[Segment]:
        """End the open turn, and return it if it is longer than `options.min_speech_duration_ms`."""
        regions = self._regions
        self._regions = []
        self._is_in_speech = False
        if not regions or regions[-1][1] - regions[0][0] <= self._options.min_speech_duration_ms:
            return []
        return [self._build_segment(regions, self._time_ms)]

    def _add_frame(self, probability: float) -> None:
        """Advance by one frame, and start, extend or end a region by hysteresis thresholding of `probability`."""
        frame_start_ms = self._time_ms
        self._time_ms += FRAME_MS
        if not self._is_in_speech:
            if probability >= self._options.onset:
                self._is_in_speech = True
                self._regions.append((frame_start_ms, self._time_ms))
        elif probability >= self._options.offset:
            self._regions[-1] = (self._regions[-1][0], self._time_ms)
        else:
            self._is_in_speech = False

    def _split_open_turn(self) -> Segment:
        """Split the open turn at its longest pause, or else at the maximum duration, and return the first part."""
        regions = self._regions
        min_stop_ms = regions[0][0] + self._options.min_split_duration_ms
        max_stop_ms = regions[0][0] + self._max_turn_ms
        pauses = []
        for index in range(1, len(regions)):
            pause_start_ms = regions[index - 1][1]
            if min_stop_ms <= pause_start_ms <= max_stop_ms:
                pauses.append((regions[index][0] - pause_start_ms, index))

        if pauses:
            _, split_index = max(pauses)  # the last of the longest pauses
            completed_regions = regions[:split_index]
            self._regions = regions[split_index:]
        else:
            completed_regions = [(start, min(stop, max_stop_ms)) for start, stop in regions if start < max_stop_ms]
            self._regions = [(max(start, max_stop_ms), stop) for start, stop in regions if stop > max_stop_ms]

        split_ms = _compute_pause_midpoint(completed_regions[-1], self._regions[0])
        turn = self._build_segment(completed_regions, split_ms)
        self._last_split_ms = split_ms
        return turn

    def _build_segment(self, regions: list[IntervalMs], max_stop_ms: int) -> Segment:
        """Pad `regions` without overlap, between the last split and `max_stop_ms`, and return their segment."""
        midpoints = itertools.starmap(_compute_pause_midpoint, itertools.pairwise(regions))
        bounds = itertools.pairwise([self._last_split_ms, *midpoints, max_stop_ms])
        padding_ms = self._options.speech_pad_ms
        padded_regions = []
        for (start, stop), (lower_bound, upper_bound) in zip(regions, bounds, strict=True):
            padded_regions.append((max(start - padding_ms, lower_bound), min(stop + padding_ms, upper_bound)))
        return Segment.from_speech_regions(self._wav, self._channel, padded_regions)


def _compute_pause_midpoint(previous_region: IntervalMs, next_region: IntervalMs) -> int:
    return (previous_region[1] + next_region[0]) // 2
