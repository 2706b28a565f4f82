"""The event that streams and the server return for each turn."""

from dataclasses import dataclass, field
from typing import Self

from speechbrain_ser.audio.segment import Segment


@dataclass(frozen=True)
class Event:
    """The prediction for one turn. Its fields are also the keys of the server's JSON.

    Attributes
    ----------
    start : float
        Start time in seconds from the first sample.
    stop : float
        End time in seconds from the first sample.
    label : str or None
        The most probable class. None from a regression model, and for a rejected turn.
    probabilities : dict[str, float]
        Probability of each class. Empty if `label` is None.
    alert : bool or None
        Whether the alert score exceeds the threshold. None without a threshold, and for a rejected turn.
    text : str
        Transcript, or "" if the turn was not transcribed.
    final : bool
        If false, the event is provisional, and a later event with the same `start` and `channel` replaces it.
    reason : str
        Why the turn was rejected: "too short", "silent" or "no speech". Otherwise "".
    channel : int
        Channel index, from 0.
    ratings : dict[str, float]
        Value of each target, from a regression model.
    """

    start: float
    stop: float
    label: str | None
    probabilities: dict[str, float]
    alert: bool | None
    text: str
    final: bool
    reason: str = ""
    channel: int = 0
    ratings: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_segment(cls, segment: Segment, final: bool = True) -> Self:
        """Create the event for `segment`, which must have a prediction. It is provisional unless `final` is true."""
        prediction = segment.prediction
        if prediction is None:
            raise ValueError(f"The segment from {segment.start:g} to {segment.stop:g} s has no prediction.")
        return cls(
            start=segment.start,
            stop=segment.stop,
            label=prediction.label,
            probabilities=prediction.probabilities,
            alert=prediction.alert,
            text=segment.text,
            final=final,
            reason=prediction.reason,
            channel=segment.channel or 0,
            ratings=prediction.ratings,
        )
