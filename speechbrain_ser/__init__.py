"""Speech emotion recognition from audio and transcripts."""

import importlib
from typing import TYPE_CHECKING, Any

from speechbrain_ser.errors import InputError

if TYPE_CHECKING:
    from speechbrain_ser.analysis.analyze import AnalysisResult, analyze
    from speechbrain_ser.experiments.train import train
    from speechbrain_ser.experiments.training_results import SweepResult, TrainingResult
    from speechbrain_ser.inference.classifier import EmotionClassifier
    from speechbrain_ser.inference.encoder_classifier import EncoderClassifier
    from speechbrain_ser.prediction import Prediction

__all__ = [
    "AnalysisResult",
    "EmotionClassifier",
    "EncoderClassifier",
    "InputError",
    "Prediction",
    "SweepResult",
    "TrainingResult",
    "analyze",
    "train",
]

_MODULES_BY_NAME = {
    "AnalysisResult": "analysis.analyze",
    "EmotionClassifier": "inference.classifier",
    "EncoderClassifier": "inference.encoder_classifier",
    "Prediction": "prediction",
    "SweepResult": "experiments.training_results",
    "TrainingResult": "experiments.training_results",
    "analyze": "analysis.analyze",
    "train": "experiments.train",
}


def __getattr__(name: str) -> Any:
    """Import the attribute `name` on first use, so that importing the package loads neither torch nor NumPy."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
