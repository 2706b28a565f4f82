"""Dialogue context: the transcripts of the turns that precede a turn in its call."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from speechbrain_ser.data.parsing import normalize_id, parse_seconds
from speechbrain_ser.errors import InputError

_PADDED_DIGIT_COUNT = 20


def join_context_turns(texts: Iterable[str]) -> str:
    """Join `texts`, the transcripts of the preceding turns from oldest to newest, skipping empty ones."""
    return " ".join(text for text in texts if text)


def can_order_turns(segments: pd.DataFrame) -> bool:
    """Check whether `segments` has the columns that assign its rows to calls and order them."""
    has_call = "call" in segments or "wav" in segments
    has_order = "turn" in segments or "start" in segments
    return has_call and has_order


def build_dialogue_context(segments: pd.DataFrame, turn_count: int, text_column: str = "text") -> pd.Series:
    """Build the dialogue context of every row.

    Arguments
    ---------
    segments : pandas.DataFrame
        The turns of whole calls. A call is identified by `call` or else `wav`, and ordered by `turn` or else `start`.
    turn_count : int
        Maximum number of preceding turns in a context.
    text_column : str
        The column with the transcripts.

    Returns
    -------
    pandas.Series
        Per row, the joined transcripts of the turns that started strictly earlier in the same call.
    """
    if not can_order_turns(segments):
        raise InputError("Dialogue context needs a call column, and a turn or start column to order the turns.")
    calls = segments["call"].map(normalize_id) if "call" in segments else segments["wav"]
    sort_keys = _compute_turn_order(segments["turn"]) if "turn" in segments else segments["start"]
    turns = pd.DataFrame({"call": calls, "order": sort_keys, "text": segments.get(text_column, "")})
    # Ties are sorted by text, so that the result does not depend on the row order.
    turns = turns[calls != ""].dropna().sort_values(["order", "text"])

    contexts = {}
    for _, call_turns in turns.groupby("call"):
        texts = call_turns["text"].tolist()
        order = call_turns["order"].to_numpy()
        preceding_counts = np.searchsorted(order, order)
        for row_index, preceding_count in zip(call_turns.index, preceding_counts, strict=True):
            first_index = max(preceding_count - turn_count, 0)
            contexts[row_index] = join_context_turns(texts[first_index:preceding_count])
    return pd.Series(contexts, dtype=object).reindex(segments.index, fill_value="")


def _compute_turn_order(turns: pd.Series) -> pd.Series:
    """Return numeric sort keys for `turns`: numbers and times by value, names such as T2 and T10 in natural order."""
    names = turns.astype(str)
    try:
        return names.map(parse_seconds)
    except ValueError:
        padded_names = names.map(_pad_numbers)
        return padded_names.mask(padded_names == "").rank(method="dense")


def _pad_numbers(name: str) -> str:
    """Zero-pad the numbers in `name`, so that lexicographic order is natural order."""
    return re.sub(r"\d+", lambda match: match[0].zfill(_PADDED_DIGIT_COUNT), normalize_id(name))
