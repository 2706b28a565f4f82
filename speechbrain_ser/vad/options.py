"""The options of voice activity detection (VAD). This module does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VadOptions:
    """The thresholds that convert speech probabilities, one for each 32 ms frame, to segments.

    Attributes
    ----------
    onset : float
        A speech region starts at a frame whose speech probability is at least this value.
    offset : float
        A speech region ends at a frame whose speech probability is below this value.
    min_silence_duration_ms : int
        A pause of at least this duration ends a segment. The default is long because sad speech has pauses within a
        sentence, and the model does not recognize sadness in the fragments.
    min_speech_duration_ms : int
        A segment is discarded unless its duration, without padding, exceeds this value.
    min_split_duration_ms : int
        Minimum duration of both parts when a segment is split because it exceeds the maximum duration.
    speech_pad_ms : int
        Padding before and after each speech region. It never extends past the middle of a pause within a segment.
    """

    onset: float = 0.5
    offset: float = 0.35
    min_silence_duration_ms: int = 700
    min_speech_duration_ms: int = 150
    min_split_duration_ms: int = 500
    speech_pad_ms: int = 100
