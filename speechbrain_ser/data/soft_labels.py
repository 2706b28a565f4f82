"""Soft labels. The `votes` column holds JSON, such as {"anger": 2, "fear": 1}, or "" for a row with only a label."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable

import pandas as pd

from speechbrain_ser.storage.tables import normalize_name

ANNOTATOR_COLUMN_PREFIX = "label_"
_MAX_LISTED_LABELS = 20


def encode_votes(labels: Iterable[str]) -> str:
    """Count the non-empty `labels`, and return the counts as a `votes` cell."""
    return _serialize_votes(Counter(label for label in labels if label))


def _serialize_votes(votes: dict[str, int]) -> str:
    return json.dumps(votes, sort_keys=True, ensure_ascii=False) if votes else ""


def parse_votes(text: str) -> dict[str, int]:
    """Parse `text`, a `votes` cell. Raise `ValueError` unless it maps labels to positive, finite counts."""
    try:
        votes = json.loads(text or "{}")
        is_valid = all(0 < count < math.inf for count in votes.values())
    except ValueError, TypeError, AttributeError:
        is_valid = False
    if not is_valid:
        raise ValueError('is not of the form {"anger": 2, "fear": 1}')
    return votes


def list_voted_labels(cells: Iterable[str]) -> set[str]:
    """Return the labels that have a vote in any of the `votes` `cells`."""
    return {label for text in set(cells) for label in parse_votes(text)}


def collect_annotator_votes(table: pd.DataFrame) -> list[str] | None:
    """Return a `votes` cell per row of `table` from its `label_<annotator>` columns, or None if it has none."""
    annotator_columns = [name for name in table if normalize_name(name).startswith(ANNOTATOR_COLUMN_PREFIX)]
    if not annotator_columns:
        return None
    return [encode_votes(map(normalize_name, cells)) for cells in table[annotator_columns].to_numpy()]


def map_vote_labels(votes: pd.Series, map_label: Callable[[str], str | None]) -> pd.Series:
    """Rename the labels in a `votes` column.

    Arguments
    ---------
    votes : pandas.Series
        The column.
    map_label : callable
        Returns the new name of a label, or None to drop its votes.

    Returns
    -------
    pandas.Series
        The new column. The counts of labels that map to the same name are summed.
    """
    mapped_cells = {}
    for text in votes.unique():
        counts: Counter[str] = Counter()
        for label, count in parse_votes(text).items():
            if mapped_label := map_label(label):
                counts[mapped_label] += count
        mapped_cells[text] = _serialize_votes(counts)
    return votes.map(mapped_cells)


def find_disputed_rows(segments: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the rows of `segments` that have votes but no consensus label."""
    return (segments["label"] == "") & (segments.get("votes", "") != "")


def resolve_soft_labels(segments: pd.DataFrame, use_soft_labels: bool, notes: list[str]) -> pd.DataFrame:
    """Apply the `soft_labels` setting.

    Arguments
    ---------
    segments : pandas.DataFrame
        The segment table.
    use_soft_labels : bool
        If true, keep the votes for the labels that some segment has. If false, drop `votes` and exclude disputed rows.
    notes : list of str
        The report's notes, which are appended to.

    Returns
    -------
    pandas.DataFrame
        A copy of `segments` in which excluded rows have no label.
    """
    is_disputed = find_disputed_rows(segments)
    if not use_soft_labels:
        if is_disputed.any():
            notes.append(
                f"Left out {is_disputed.sum():,} segments on which the annotators disagree. "
                "soft_labels: true trains on them."
            )
        segments = segments.assign(label=segments["label"].mask(is_disputed))
        return segments.drop(columns="votes", errors="ignore")

    labels = set(segments["label"].dropna())
    voted_labels = list_voted_labels(segments["votes"][segments["label"].notna()])
    if ignored_labels := sorted(voted_labels - labels):
        listed_labels = ", ".join(ignored_labels[:_MAX_LISTED_LABELS])
        notes.append(f"Votes for {listed_labels} are ignored, since no segment has that label.")
    votes = map_vote_labels(segments["votes"], lambda label: label if label in labels else None)
    segments = segments.assign(votes=votes)
    segments["label"] = segments["label"].mask(is_disputed & (votes == ""))
    notes.append(
        "Soft labels: the training target is each label's fraction of the annotators' votes. "
        f"{find_disputed_rows(segments).sum():,} segments have votes and no label, and serve only for training."
    )
    return segments
