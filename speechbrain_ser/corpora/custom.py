"""A user's table, in which each row is a clip or a segment of a longer recording."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from speechbrain_ser.config.settings import DataSettings, TableSettings
from speechbrain_ser.data.corpus import CUSTOM_CORPUS, Corpus
from speechbrain_ser.data.schema import INPUT_COLUMNS
from speechbrain_ser.data.segments import get_text_column, read_segment_table
from speechbrain_ser.data.speakers import identify_speakers
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.tables import normalize_header
from speechbrain_ser.text import split_words


def read(settings: DataSettings) -> Corpus:
    """Read the table at `settings.table`. If `settings.label` is set, it labels every segment of speech."""
    if settings.table is None:
        raise InputError("Specify the table of segments with --table FILE. See docs/guides/train-on-your-data.md.")
    required_columns = list(settings.targets)
    if not settings.targets and settings.label is None:
        required_columns.append("label")
    if "speech" in settings.modalities:
        required_columns.append("wav")
    segments, notes = read_table_with_speakers(settings.table, settings, required_columns, settings.targets)

    if settings.label is not None:
        is_speech = segments["ID"] != ""
        if any(get_text_column(segments)):
            # Transcribers also mark breaths and noise, which have no emotion.
            is_speech &= segments["text"].map(split_words).astype(bool)
        segments["label"] = pd.Series(settings.label, segments.index).where(is_speech)
        notes.append(f"Each segment of speech is assumed to be {settings.label}: no one labelled it.")
    return Corpus(CUSTOM_CORPUS, settings.table, segments, notes=notes)


def read_table_with_speakers(
    path: Path, settings: TableSettings, required_columns: Sequence[str], known_columns: Sequence[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Read a segment table, and identify its speakers and groups.

    Arguments
    ---------
    path : Path
        The table's file.
    settings : TableSettings
        The table's format, and `group_by`.
    required_columns : sequence of str
        Columns whose absence raises `InputError`.
    known_columns : sequence of str
        Columns that are not renamed as extra columns, in addition to `INPUT_COLUMNS`.

    Returns
    -------
    segments : pandas.DataFrame
        The segments, with `speaker`.
    notes : list of str
        Notes for the report on how the speakers were identified.
    """
    group_column = _resolve_group_column(settings)
    if group_column and group_column not in INPUT_COLUMNS:
        known_columns = [*known_columns, group_column]
    segments = read_segment_table(path, settings, required_columns, known_columns, keep_extra_columns=True)
    notes = identify_speakers(segments, path, group_column)
    return segments, notes


def _resolve_group_column(settings: TableSettings) -> str | None:
    """Return the name that the `settings.group_by` column has after header mapping."""
    if not settings.group_by:
        return None
    column_by_header = {normalize_header(column): column for column in INPUT_COLUMNS}
    for column, header in settings.columns.items():
        if header:
            column_by_header[normalize_header(header)] = column
    return column_by_header.get(normalize_header(settings.group_by), settings.group_by)
