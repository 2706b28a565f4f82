"""Speaker and group IDs of a user's table, which determine the rows that must stay in one split."""

import re
import unicodedata
from pathlib import Path

import pandas as pd

from speechbrain_ser.data.parsing import normalize_id
from speechbrain_ser.data.row_errors import record_row_error
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.storage.tables import normalize_name

_AGENT_SYNONYMS = ("agent", "operator", "opérateur", "operateur", "dispatcher", "advisor")
_CALLER_SYNONYMS = ("caller", "customer", "client", "patient", "appelant")
ROLES = dict.fromkeys(_AGENT_SYNONYMS, "agent") | dict.fromkeys(_CALLER_SYNONYMS, "caller")

# Diacritics that writers often omit: those on Latin and Greek letters, the diaeresis of Cyrillic io, and Hebrew and
# Arabic vowel points. Other combining marks, such as Devanagari vowel signs and dakuten, distinguish letters.
_OPTIONAL_DIACRITICS = re.compile(
    r"(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+|(?<=\u0435)\u0308|[\u05b0-\u05bc\u05c1\u05c2\u064b-\u0652]"
)
_LETTERS_WITHOUT_DECOMPOSITION = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def canonicalize_ids(names: pd.Series) -> pd.Series:
    """Replace the spellings of one ID in `names`, such as "Anna" and "anna ", with the shortest of them."""
    canonical_by_key: dict[str, str] = {}
    canonical_by_name = {}
    for name in sorted(set(names), key=lambda name: (len(name), name)):
        canonical_by_name[name] = canonical_by_key.setdefault(normalize_id(name), name)
    return names.map(canonical_by_name)


def _remove_diacritics(key: str) -> str:
    decomposed = unicodedata.normalize("NFD", key).translate(_LETTERS_WITHOUT_DECOMPOSITION)
    return _OPTIONAL_DIACRITICS.sub("", decomposed)


def find_ambiguous_names(names: pd.Series, source_locations: pd.Series) -> list[str]:
    """Find IDs that differ only in their diacritics, and so may be one person or two.

    Arguments
    ---------
    names : pandas.Series
        The speaker or group ID of each row.
    source_locations : pandas.Series
        The location of each row, such as "row 3".

    Returns
    -------
    list of str
        One message for each set of such IDs, with the first row of each ID.
    """
    is_first = ~names.duplicated()
    spellings_by_base: dict[str, dict[str, str]] = {}
    for name, location in zip(names[is_first], source_locations[is_first], strict=True):
        key = normalize_id(name)
        spellings = spellings_by_base.setdefault(_remove_diacritics(key), {})
        spellings.setdefault(key, f"'{name}' ({location})")
    return [
        f"{' and '.join(spellings.values())} are ambiguous, since they differ only in diacritics. "
        "Use one spelling for one person, or IDs that differ otherwise for different people"
        for spellings in spellings_by_base.values()
        if len(spellings) > 1
    ]


def remove_source_prefix(segments: pd.DataFrame, column: str) -> pd.Series:
    """Return the IDs in `column` of `segments` without the "<source>/" prefix of a multi-corpus table."""
    if "source" not in segments:
        return segments[column]
    names = [name.removeprefix(f"{source}/") for name, source in zip(segments[column], segments["source"], strict=True)]
    return pd.Series(names, segments.index, dtype=object)


def identify_speakers(segments: pd.DataFrame, path: Path, group_by: str | None) -> list[str]:
    """Fill the `speaker` column with canonical IDs, and the `group` column if `group_by` is set.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table. It is modified in place.
    path : Path
        The table's file, for messages.
    group_by : str or None
        The column whose values must each stay in one split.

    Returns
    -------
    list of str
        Notes for the report, if the speakers had to be derived from other columns.
    """
    if "speaker" in segments and _contains_only_roles(segments["speaker"]):
        roles = segments.pop("speaker").map(normalize_name)
        segments["role"] = segments.get("role", roles)
    if group_by:
        if group_by not in segments:
            raise InputError(f"group_by: {path} has no column '{group_by}'.")
        record_row_error(segments, segments[group_by] == "", f"{group_by} is empty")
        segments["group"] = canonicalize_ids(segments[group_by].astype(str))

    notes = []
    if "speaker" not in segments:
        if {"call", "role", "agent"} <= set(segments):
            segments["speaker"] = _derive_speakers_from_roles(segments)
            notes.append("Each call's caller counts as a new speaker; someone who calls twice may be in two splits.")
        elif group_by:
            segments["speaker"] = segments["group"]
            notes.append(f"Speakers are unknown, so folds go by '{group_by}'. One person may be in two splits.")
        else:
            raise InputError(
                f"{path} has no speaker IDs: its speaker column is missing or empty, or holds only roles such as "
                "agent and caller. Testing on training speakers inflates the metrics. Add a speaker column with one "
                "ID per person; or add call, role and agent (the agent's ID) columns; or set group_by to a column "
                "whose groups share no speaker. To map another header, set --columns '{speaker: your header}'."
            )
    record_row_error(segments, segments["speaker"] == "", "speaker is empty")
    segments["speaker"] = canonicalize_ids(segments["speaker"])

    id_columns = ["speaker", "group"] if group_by else ["speaker"]
    for column in id_columns:
        names = remove_source_prefix(segments, column)
        raise_if_errors(path, find_ambiguous_names(names, segments[SOURCE_LOCATION_COLUMN]))
    return notes


def parse_roles(segments: pd.DataFrame) -> pd.Series:
    """Return the `role` column of `segments` as "agent" or "caller". Record a row error for any other role."""
    roles = segments["role"].map(ROLES)
    record_row_error(segments, roles.isna(), "role '" + segments["role"] + "' is neither agent nor caller")
    return roles


def _contains_only_roles(speakers: pd.Series) -> bool:
    names = set(speakers.map(normalize_name)) - {""}
    return names <= ROLES.keys()


def _derive_speakers_from_roles(segments: pd.DataFrame) -> pd.Series:
    """Return "agent <agent>" or "caller <call>" for each row of `segments`."""
    roles = parse_roles(segments)
    record_row_error(segments, (roles == "agent") & (segments["agent"] == ""), "agent is empty")
    record_row_error(segments, (roles == "caller") & (segments["call"] == ""), "call is empty")
    agent_ids = "agent " + canonicalize_ids(segments["agent"])
    caller_ids = "caller " + canonicalize_ids(segments["call"])
    return agent_ids.where(roles == "agent", caller_ids)
