"""The options of `analyze_calls`. This module needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.config.settings import WorkerSettings
from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.options import ClassifierOptions

if TYPE_CHECKING:
    from speechbrain_ser.inference.classifier import EmotionClassifier


@dataclass(frozen=True)
class AnalysisOptions:
    """How to analyse a set of calls.

    Attributes
    ----------
    classifier : ClassifierOptions or EmotionClassifier
        The model and how to load it, or a loaded model, which only this process can use.
    pipeline : CallOptions
        The options of the pipeline's stages.
    workers : WorkerSettings
        How to distribute the calls over processes.
    people_table : Path or None
        A table of roles and speaker names that override the inferred ones.
    role_channels : Mapping[str, str]
        The channel of each role, as in `{"caller": "0", "agent": "1"}`. If empty, roles are inferred.
    rank_by : Sequence[str]
        The labels or target that the index is ranked by. If empty, fear and anger where the model has them.
    """

    classifier: ClassifierOptions | EmotionClassifier
    pipeline: CallOptions = field(default_factory=CallOptions)
    workers: WorkerSettings = field(default_factory=WorkerSettings)
    people_table: Path | None = None
    role_channels: Mapping[str, str] = field(default_factory=dict)
    rank_by: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.workers != WorkerSettings() and not isinstance(self.classifier, ClassifierOptions):
            raise InputError("workers: each worker loads the model itself, so model must be a ClassifierOptions.")
