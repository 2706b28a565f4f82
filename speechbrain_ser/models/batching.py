"""Batches for inference: large enough for fast matrix products, and small enough to bound memory."""

from collections.abc import Callable, Iterable, Iterator

from speechbrain_ser.models.encoders.base import Utterance

MAX_BATCH_COST = 1500  # in frames or tokens
FRAMES_PER_SECOND = 50
CHARACTERS_PER_TOKEN = 4
OVERHEAD_FRAMES = 10
OVERHEAD_TOKENS = 4


def estimate_speech_cost(duration_seconds: float) -> float:
    """Estimate the cost, in frames, of encoding a clip that lasts `duration_seconds`."""
    return OVERHEAD_FRAMES + duration_seconds * FRAMES_PER_SECOND


def estimate_text_cost(utterance: Utterance) -> float:
    """Estimate the cost, in tokens, of encoding the text and context of `utterance`."""
    return OVERHEAD_TOKENS + (len(utterance.text) + len(utterance.context)) / CHARACTERS_PER_TOKEN


def make_batches[Item](items: Iterable[Item], estimate_cost: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Group consecutive items into batches that cost at most `MAX_BATCH_COST`.

    Arguments
    ---------
    items : Iterable[Item]
        The items, whose order is preserved.
    estimate_cost : Callable[[Item], float]
        Returns an item's number of frames or tokens.

    Yields
    ------
    list[Item]
        A batch. An item that exceeds the limit forms a batch by itself.
    """
    batch: list[Item] = []
    batch_cost = 0.0
    for item in items:
        item_cost = estimate_cost(item)
        if batch and batch_cost + item_cost > MAX_BATCH_COST:
            yield batch
            batch = []
            batch_cost = 0.0
        batch.append(item)
        batch_cost += item_cost
    if batch:
        yield batch
