"""The segment: the one type that audio readers take and that the stages of the call pipeline pass on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from speechbrain_ser.prediction import Prediction

type IntervalMs = tuple[int, int]  # start and stop time in milliseconds


@dataclass(frozen=True, slots=True)
class Segment:
    """A time interval on one channel of a recording, with the results of the stages that have processed it.

    A stage returns new segments made with `dataclasses.replace`.

    Attributes
    ----------
    wav : str
        Path or name of the recording.
    start : float
        Start time in seconds.
    stop : float
        End time in seconds; infinity for the end of the recording.
    channel : int or None
        Channel index from 0, or `MIX_CHANNELS`. None selects the only active channel.
    speech_regions_ms : tuple[IntervalMs, ...]
        Start and end, in milliseconds, of each padded region between short pauses. Set by VAD.
    voice : int
        Index of the local speaker within the call, from 1. Set by diarization; 0 before it.
    role : str
        "agent", "caller", or "" when unknown. Set by diarization or by the user.
    role_guessed : bool
        Whether `role` was inferred from the speaking order.
    speaker : str
        Name of the speaker across calls. Set by speaker linking or by the user.
    text : str
        Transcript. Set by ASR.
    prediction : Prediction or None
        Output of the emotion model. Set by the emotion stage.
    """

    wav: str
    start: float = 0.0
    stop: float = math.inf
    channel: int | None = None
    speech_regions_ms: tuple[IntervalMs, ...] = ()
    voice: int = 0
    role: str = ""
    role_guessed: bool = False
    speaker: str = ""
    text: str = ""
    prediction: Prediction | None = None

    @classmethod
    def from_speech_regions(cls, wav: str, channel: int | None, speech_regions_ms: Sequence[IntervalMs]) -> Self:
        """Create the segment on `channel` of `wav` that spans the sorted, non-empty `speech_regions_ms`."""
        return cls(
            wav,
            start=speech_regions_ms[0][0] / 1000,
            stop=speech_regions_ms[-1][1] / 1000,
            channel=channel,
            speech_regions_ms=tuple(speech_regions_ms),
        )

    @property
    def duration(self) -> float:
        """Length in seconds."""
        return self.stop - self.start
