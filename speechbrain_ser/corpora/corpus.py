"""The interface for corpus readers, including a user's: a module with `read(settings) -> Corpus`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.data.corpus import Corpus
from speechbrain_ser.data.schema import ERROR_COLUMN, SOURCE_LOCATION_COLUMN
from speechbrain_ser.errors import InputError

__all__ = ["Corpus", "from_rows", "require_data_directory"]


def from_rows(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    """Build a segment table for `Corpus.segments`.

    Arguments
    ---------
    rows : iterable of dict
        One per segment, with `ID`, `speaker`, `label` and any other column of `data.schema`.

    Returns
    -------
    pandas.DataFrame
        The rows, with no error, and with their `ID` as the source location unless they specify one.
    """
    return pd.DataFrame([{SOURCE_LOCATION_COLUMN: row["ID"], ERROR_COLUMN: "", **row} for row in rows])


def require_data_directory(settings: DataSettings) -> Path:
    """Return `settings.data_folder`. Raise `InputError` if it is unset or is not a directory."""
    if settings.data_folder is None:
        raise InputError(
            f"Set data_folder to the directory of {settings.corpus}: see recipes/{settings.corpus}/README.md."
        )
    if not settings.data_folder.is_dir():
        raise InputError(f"data_folder: there is no directory {settings.data_folder}.")
    return settings.data_folder
