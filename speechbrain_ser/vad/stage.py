"""The VAD stage of the call pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from speechbrain_ser.arrays import Floats
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.vad.options import VadOptions
from speechbrain_ser.vad.segmentation import TurnSegmenter
from speechbrain_ser.vad.silero import FrameScores, StreamingVad, map_in_threads

type CrosstalkDetector = Callable[[Floats, Floats, NDArray[np.bool_]], NDArray[np.bool_]]


@dataclass(frozen=True)
class VadStage:
    """Finds the turns of a recording.

    Attributes
    ----------
    options : VadOptions
        Thresholds and durations.
    max_turn_seconds : float
        Duration above which a turn is split.
    crosstalk_detector : CrosstalkDetector or None
        A function with the signature of `diarization.crosstalk.detect_crosstalk`. The frames that it selects count
        as non-speech. None disables crosstalk removal.
    """

    options: VadOptions
    max_turn_seconds: float
    crosstalk_detector: CrosstalkDetector | None = None

    def run(self, recording: Recording, channels: Sequence[int]) -> list[Segment]:
        """Return the turns on `channels` of `recording`, channel by channel, with `speech_regions_ms` set."""
        scores = map_in_threads(partial(_score_channel, recording), channels)
        scores_by_channel = dict(zip(channels, scores, strict=True))
        segments = []
        for channel in scores_by_channel:
            segmenter = TurnSegmenter(self.options, self.max_turn_seconds, recording.path, channel)
            segments += segmenter.push(self._mask_crosstalk(channel, scores_by_channel))
            segments += segmenter.flush()
        return segments

    def _mask_crosstalk(self, channel: int, scores_by_channel: dict[int, FrameScores]) -> list[float]:
        """Return the speech probabilities of `channel`, with 0 at each frame of crosstalk from another channel."""
        scores = scores_by_channel[channel]
        if self.crosstalk_detector is None:
            return scores.probabilities
        probabilities = np.array(scores.probabilities)
        for source_channel, source_scores in scores_by_channel.items():
            if source_channel == channel:
                continue
            is_source_speech = np.array(source_scores.probabilities) > self.options.onset
            source_levels = np.array(source_scores.levels)
            is_crosstalk = self.crosstalk_detector(np.array(scores.levels), source_levels, is_source_speech)
            probabilities[is_crosstalk] = 0.0
        return probabilities.tolist()


def _score_channel(recording: Recording, channel: int) -> FrameScores:
    """Score every frame on `channel` of `recording`."""
    vad = StreamingVad(recording.sample_rate)
    block_scores = [vad.push(np.ascontiguousarray(block[:, channel])) for block in recording.iterate_blocks()]
    block_scores.append(vad.push(np.zeros(0, np.float32), is_last=True))
    channel_scores = FrameScores([], [])
    for scores in block_scores:
        channel_scores.probabilities.extend(scores.probabilities)
        channel_scores.levels.extend(scores.levels)
    return channel_scores
