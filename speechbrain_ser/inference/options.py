"""The options with which a command loads a model. This module does not import torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ClassifierOptions:
    """The arguments of `EmotionClassifier`, in a form that can be validated early and sent to another process.

    `model_directory` is its `source`. The other fields have the names and meanings that it documents.
    """

    model_directory: Path
    device: str = "auto"
    precision: str = "auto"
    class_shares: dict[str, float] | None = None
    asr_model: str | None = None
    language: str | None = None
    trust_code: bool = False
    keep_non_speech: bool = False
    label_map: dict[str, str | None] | None = None
