"""The options of the call pipeline. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from speechbrain_ser.diarization.options import MAX_SPEAKER_COUNT, DiarizationOptions
from speechbrain_ser.errors import InputError
from speechbrain_ser.vad.options import VadOptions


@dataclass(frozen=True)
class CallOptions:
    """The options of every stage of `CallPipeline`.

    Attributes
    ----------
    channels : Sequence[int] or None
        Indices, from 0, of the channels to analyze. None selects all active channels.
    transcribe : bool
        Whether to transcribe the segments even if the emotion model reads no text.
    speaker_count : int or None
        Number of speakers in a recording with one active channel. None estimates it.
    vad : VadOptions
        Options of the VAD stage.
    diarization : DiarizationOptions
        Options of the diarization stage.
    """

    channels: Sequence[int] | None = None
    transcribe: bool = False
    speaker_count: int | None = None
    vad: VadOptions = field(default_factory=VadOptions)
    diarization: DiarizationOptions = field(default_factory=DiarizationOptions)

    def __post_init__(self) -> None:
        if self.speaker_count is not None and not 1 <= self.speaker_count <= MAX_SPEAKER_COUNT:
            raise InputError(f"--speakers must be from 1 to {MAX_SPEAKER_COUNT}, not {self.speaker_count}.")
