"""Merging and filtering class labels, by the `label_map` and `labels` settings."""

from collections.abc import Iterable

import pandas as pd

from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.row_errors import record_row_error
from speechbrain_ser.data.segments import get_text_column
from speechbrain_ser.data.soft_labels import find_disputed_rows, list_voted_labels, map_vote_labels
from speechbrain_ser.errors import InputError, format_suggestion
from speechbrain_ser.storage.tables import normalize_name


def map_labels(segments: pd.DataFrame, settings: TableSettings, notes: list[str], strict: bool) -> pd.DataFrame:
    """Rename labels and votes by `label_map`, then select the classes in `labels`.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table.
    settings : TableSettings
        The settings with `label_map` and `labels`.
    notes : list of str
        The report's notes. One is appended if any row is excluded.
    strict : bool
        Whether a key of `label_map` that matches no label or vote raises `InputError`.

    Returns
    -------
    pandas.DataFrame
        A copy of `segments` in which excluded rows have no label.
    """

    def map_label(label: str) -> str | None:
        return settings.label_map.get(label, label)

    original_labels = segments["label"].dropna().map(normalize_name)
    mapped_labels = original_labels.map(map_label).dropna()
    voted_labels = list_voted_labels(get_text_column(segments, "votes"))
    if strict:
        _check_labels_exist("label_map", settings.label_map, {*original_labels, *voted_labels})

    is_disputed = find_disputed_rows(segments)
    if settings.labels:
        _check_labels_exist("labels", settings.labels, set(mapped_labels))
        mapped_labels = mapped_labels[mapped_labels.isin(settings.labels) | is_disputed[mapped_labels.index]]
    excluded_count = len(original_labels) - len(mapped_labels)
    if excluded_count:
        notes.append(f"label_map and labels leave out {excluded_count:,} of {len(original_labels):,} segments.")

    segments = segments.assign(label=mapped_labels)
    is_unlabelled = (segments["label"] == "") & ~is_disputed
    record_row_error(segments, is_unlabelled, "label is empty (label_map: {'': null} excludes such rows)")
    if "votes" in segments:
        segments["votes"] = map_vote_labels(segments["votes"], map_label)
        segments["label"] = segments["label"].mask(is_disputed & (segments["votes"] == ""))
    return segments


def _check_labels_exist(key: str, requested_labels: Iterable[str], existing_labels: set[str]) -> None:
    """Raise `InputError` if the setting `key` names a label that is not in `existing_labels`."""
    missing_labels = sorted(set(requested_labels) - existing_labels)
    if missing_labels:
        label = missing_labels[0]
        raise InputError(f"{key}: no segment has the label '{label}'.{format_suggestion(label, existing_labels)}")
