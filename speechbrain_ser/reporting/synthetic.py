"""Marking of the outputs that derive from synthetic data."""

from collections.abc import Sequence

import pandas as pd

from speechbrain_ser.data.corpus import SYNTHETIC_NOTE


def mark_table(table: pd.DataFrame, is_synthetic: bool) -> pd.DataFrame:
    """Return `table`, with "synthetic" in a `data` column if `is_synthetic`."""
    return table.assign(data="synthetic") if is_synthetic else table


def append_notice(text: str, is_synthetic: bool, separator: str = "\n") -> str:
    """Return `text`, followed by `separator` and the synthetic-data notice if `is_synthetic`."""
    return f"{text}{separator}{SYNTHETIC_NOTE}" if is_synthetic else text


def prepend_notice(notes: Sequence[str], is_synthetic: bool) -> list[str]:
    """Return `notes`, starting with a single synthetic-data notice if `is_synthetic`."""
    if not is_synthetic:
        return list(notes)
    return [SYNTHETIC_NOTE, *(note for note in notes if note != SYNTHETIC_NOTE)]
