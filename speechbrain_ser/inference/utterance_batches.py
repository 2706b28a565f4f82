"""Grouping of utterances into batches of similar length and bounded memory."""

from collections.abc import Iterable, Mapping

from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.models.batching import estimate_speech_cost, estimate_text_cost, make_batches
from speechbrain_ser.models.encoders.base import Utterance


def make_utterance_batches(utterances: Mapping[int, Utterance], reads_speech: bool) -> Iterable[list[int]]:
    """Group the keys of `utterances` into batches, shortest first. Audio counts only if `reads_speech` is true."""
    costs = {index: _estimate_cost(utterance, reads_speech) for index, utterance in utterances.items()}
    sorted_indices = sorted(costs, key=costs.__getitem__)
    return make_batches(sorted_indices, costs.__getitem__)


def _estimate_cost(utterance: Utterance, reads_speech: bool) -> float:
    duration = 0.0
    if reads_speech and utterance.samples is not None:
        duration = len(utterance.samples) / SAMPLE_RATE
    return max(estimate_speech_cost(duration), estimate_text_cost(utterance))
