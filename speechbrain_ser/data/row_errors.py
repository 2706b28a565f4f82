"""Validation errors that are stored per row, so that all of a table's errors can be reported at once."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from speechbrain_ser.data.schema import ERROR_COLUMN, SOURCE_LOCATION_COLUMN


def find_valid_rows(segments: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the rows of `segments` that have no recorded error."""
    return segments[ERROR_COLUMN] == ""


def record_row_error(segments: pd.DataFrame, is_invalid: pd.Series | np.ndarray, message: str | pd.Series) -> None:
    """Record an error for some rows. A row keeps its first error.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table. It is modified in place.
    is_invalid : pandas.Series or numpy.ndarray
        Boolean mask of the rows that have the error.
    message : str or pandas.Series
        The error message, or one message per row.
    """
    segments[ERROR_COLUMN] = segments[ERROR_COLUMN].mask(is_invalid & find_valid_rows(segments), message)


def list_row_errors(segments: pd.DataFrame) -> list[str]:
    """Return one "<source location>: <error>" message per invalid row of `segments`."""
    invalid_rows = segments.loc[~find_valid_rows(segments), [SOURCE_LOCATION_COLUMN, ERROR_COLUMN]]
    return [f"{location}: {error}" for location, error in invalid_rows.to_numpy()]


def parse_column(segments: pd.DataFrame, column: str, parse: Callable[[str], object]) -> pd.Series:
    """Parse a text column, and record an error for each row that cannot be parsed.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table. Only its error column is modified.
    column : str
        The column to parse.
    parse : callable
        Called once per distinct value. The text of its `ValueError` must complete "<column> '<value>' ...".

    Returns
    -------
    pandas.Series
        The parsed values; NaN where `parse` failed.
    """
    values = {}
    errors = {}
    for text in segments[column].unique():
        try:
            values[text] = parse(text)
        except ValueError as error:
            values[text] = np.nan
            errors[text] = f"{column} '{text}' {error}"
    record_row_error(segments, segments[column].isin(errors), segments[column].map(errors))
    return segments[column].map(values)
