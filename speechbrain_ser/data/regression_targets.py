"""Parsing the numeric columns that the `targets` setting names."""

import math
import re

import pandas as pd

from speechbrain_ser.data.corpus import Corpus
from speechbrain_ser.data.row_errors import parse_column, record_row_error
from speechbrain_ser.data.schema import REGRESSION_LABEL
from speechbrain_ser.errors import InputError

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)


def parse_rating(text: str) -> float:
    """Parse `text` as a signed number with a decimal point or comma. Return NaN if it is empty."""
    if not text:
        return math.nan
    text = text.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER_PATTERN.fullmatch(text):
        raise ValueError("is not a number")
    return float(text.replace(",", "."))


def parse_ratings(corpus: Corpus, targets: list[str]) -> None:
    """Convert the target columns to floats, and set the label of each rated row to `REGRESSION_LABEL`.

    Arguments
    ---------
    corpus : Corpus
        Modified in place. A row without any rating is excluded; a row that lacks only some gets a row error.
    targets : list of str
        Names of the target columns.
    """
    segments = corpus.segments
    if missing_targets := [target for target in targets if target not in segments]:
        raise InputError(f"targets: {corpus.name} has no ratings of {' or '.join(missing_targets)}.")
    is_empty = segments[targets] == ""
    is_unrated = is_empty.all(axis=1)
    for target in targets:
        message = f"{target} is empty, though the row has other ratings"
        record_row_error(segments, is_empty[target] & ~is_unrated, message)
        segments[target] = parse_column(segments, target, parse_rating).astype(float)

    is_selected = segments["label"].notna()
    segments["label"] = pd.Series(REGRESSION_LABEL, segments.index).where(is_selected & ~is_unrated)
    excluded_count = (is_selected & is_unrated).sum()
    if excluded_count:
        corpus.notes.append(f"Left out {excluded_count:,} segments that have no ratings.")
