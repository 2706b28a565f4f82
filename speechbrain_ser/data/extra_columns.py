"""Extra columns: those of a user's table or corpus reader that are neither in `SCHEMA` nor regression targets."""

import keyword
import unicodedata
from collections.abc import Collection

import pandas as pd

from speechbrain_ser.data.schema import SCHEMA_COLUMNS, is_reserved_column
from speechbrain_ser.data.soft_labels import ANNOTATOR_COLUMN_PREFIX

COLLISION_PREFIX = "user_"


def normalize_column_name(header: str) -> str:
    """Convert `header` to lower case and replace its spaces and punctuation, so that "Age group" is `age_group`."""
    text = unicodedata.normalize("NFKC", header).lower()  # the form in which Python compares identifiers
    words = "".join(character if f"_{character}".isidentifier() else " " for character in text).split()
    return "_".join(words).strip("_")


def list_extra_columns(segments: pd.DataFrame, targets: Collection[str] = ()) -> list[str]:
    """Return the columns of `segments` that are neither in `SCHEMA` nor in `targets`."""
    return [name for name in segments if name not in SCHEMA_COLUMNS and name not in targets]


def _is_usable_name(name: str) -> bool:
    """Check whether `name` can be an attribute, and has no meaning in a segment table."""
    if not name.isidentifier() or keyword.iskeyword(name):
        return False
    return not (is_reserved_column(name) or name.startswith(ANNOTATOR_COLUMN_PREFIX))


def normalize_extra_columns(table: pd.DataFrame, reserved_names: Collection[str]) -> pd.DataFrame:
    """Convert extra columns to text, under unique names that are Python identifiers.

    Arguments
    ---------
    table : pandas.DataFrame
        The extra columns. They are not modified.
    reserved_names : collection of str
        Names to avoid in addition to those of `SCHEMA`, such as regression targets.

    Returns
    -------
    pandas.DataFrame
        A copy in which a name that is reserved, taken or not an identifier has `COLLISION_PREFIX`. Normalizing the
        copy changes nothing, so the names are the same after a round trip through manifests.
    """
    used_names = set(reserved_names)
    names = {}
    # A header that is already a usable name keeps it.
    for header in sorted(table.columns, key=lambda header: not _is_usable_name(header) or not header.islower()):
        name = normalize_column_name(header) or "column"
        while name in used_names or not _is_usable_name(name):
            name = COLLISION_PREFIX + name
        used_names.add(name)
        names[header] = name
    return table.astype(str).fillna("").rename(columns=names)


def convert_to_extra_columns(segments: pd.DataFrame, headers: Collection[str]) -> pd.DataFrame:
    """Return a copy of `segments` with `normalize_extra_columns` applied to those of `headers` that it has."""
    extra_table = segments.filter(headers)
    other_table = segments.drop(columns=extra_table.columns)
    return pd.concat([other_table, normalize_extra_columns(extra_table, other_table.columns)], axis="columns")
