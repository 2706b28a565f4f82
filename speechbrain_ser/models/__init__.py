"""The model components that YAML files can name."""

from speechbrain_ser.models.encoders.bert import load_text_encoder
from speechbrain_ser.models.encoders.cnn_bilstm import CnnBiLstm
from speechbrain_ser.models.encoders.speech_loading import load_speech_encoder
from speechbrain_ser.models.fusion import Concatenation, CrossAttention
from speechbrain_ser.models.head import PaperHead, RidgeHead
from speechbrain_ser.models.pooling import (
    AllLayerStatistics,
    Frames,
    LastLayerMean,
    LoudUnits,
    WeightedLayers,
)

__all__ = [
    "AllLayerStatistics",
    "CnnBiLstm",
    "Concatenation",
    "CrossAttention",
    "Frames",
    "LastLayerMean",
    "LoudUnits",
    "PaperHead",
    "RidgeHead",
    "WeightedLayers",
    "load_speech_encoder",
    "load_text_encoder",
]
