"""Helpers that push audio to streams and compare their events."""

import numpy as np

PROBABILITY_TOLERANCE = 1e-4


def split_randomly(samples, max_chunk_size, seed=0):
    """Split `samples` into chunks with random sizes below `max_chunk_size`, which may be 0."""
    chunk_count = 3 * len(samples) // max_chunk_size + 2
    boundaries = np.cumsum(np.random.default_rng(seed).integers(0, max_chunk_size, chunk_count))
    return np.split(samples, boundaries[boundaries < len(samples)])


def collect_final_events(stream, chunks):
    """Push `chunks` to `stream`, close it, and return its final events."""
    events = []
    for chunk in chunks:
        events += stream.push(chunk)
    events += stream.close()
    return [event for event in events if event.final]


def assert_events_match_rows(events, rows):
    """Assert that `events` have the times, labels and probabilities of `rows`, a table from `analyze`."""
    expected_turns = list(rows[["start", "stop", "predicted"]].fillna("").itertuples(index=False, name=None))
    assert [(event.start, event.stop, event.label or "") for event in events] == expected_turns

    expected_probabilities = rows.filter(like="p_").dropna().to_numpy()
    probabilities = [list(event.probabilities.values()) for event in events if event.label]
    assert len(expected_probabilities) > 3
    assert np.allclose(probabilities, expected_probabilities, atol=PROBABILITY_TOLERANCE)
