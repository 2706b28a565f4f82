"""Waveform augmentations that simulate telephone calls, for `wav_augment`. They combine with SpeechBrain's."""

from speechbrain_ser.augment.codecs import Codec, Telephone
from speechbrain_ser.augment.transforms import Crop, Noise, Overdrive, Room, Speed

__all__ = ["Codec", "Crop", "Noise", "Overdrive", "Room", "Speed", "Telephone"]
