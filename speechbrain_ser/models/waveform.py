"""The public import path of the classes that a user-defined speech encoder builds on."""

from speechbrain_ser.models.encoders.spectrogram import LogMel
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL, WINDOW_SAMPLES, WaveformEncoder

__all__ = ["SPEECH_LEVEL", "WINDOW_SAMPLES", "LogMel", "WaveformEncoder"]
