"""Rejection of clips that are too short, silent or without speech, whose predicted emotion would be arbitrary."""

from collections.abc import Sequence
from functools import partial

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import MIN_CLIP_SECONDS, SAMPLE_RATE, is_silent
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.vad import silero


def find_rejections(utterances: Sequence[Utterance], keep_non_speech: bool) -> dict[int, str]:
    """Find the utterances that should get no emotion.

    Arguments
    ---------
    utterances : Sequence[Utterance]
        The model's inputs. One without audio is never rejected.
    keep_non_speech : bool
        Whether to skip VAD. Clips that are too short or silent are still rejected.

    Returns
    -------
    dict[int, str]
        The `Prediction.reason` of each rejected utterance, by its index.
    """
    clips = {index: utterance.samples for index, utterance in enumerate(utterances) if utterance.samples is not None}
    get_reason = partial(_get_rejection_reason, keep_non_speech=keep_non_speech)
    reasons = silero.map_in_threads(get_reason, list(clips.values()))
    return {index: reason for index, reason in zip(clips, reasons, strict=True) if reason}


def _get_rejection_reason(samples: Samples, keep_non_speech: bool) -> str | None:
    if len(samples) < MIN_CLIP_SECONDS * SAMPLE_RATE:
        return "too short"
    if is_silent(samples):
        return "silent"
    if not keep_non_speech and not silero.contains_speech(samples):
        return "no speech"
    return None
