"""Report the label counts and the inter-annotator agreement of a merged table."""

import itertools
import logging
import math
from difflib import get_close_matches

import pandas as pd

from speechbrain_ser.errors import MAX_LISTED_ERRORS
from speechbrain_ser.metrics.agreement import compute_cohen_kappa, compute_krippendorff_alpha
from speechbrain_ser.reporting.tables import format_markdown

logger = logging.getLogger(__name__)

TYPO_SIMILARITY = 0.8


def _count_votes(annotations: pd.DataFrame) -> pd.Series:
    """Count the labels in each row of `annotations`, which has one column per annotator."""
    return (annotations != "").sum(axis=1)


def _count_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Count the occurrences of each label in each label column of `table`."""
    counts = table.filter(regex="^label").apply(pd.Series.value_counts)
    return counts.drop("", errors="ignore").fillna(0).astype(int)


def _format_coefficient(name: str, value: float, annotations: pd.DataFrame) -> str:
    formatted_value = "undefined" if math.isnan(value) else f"{value:.2f}"
    segment_count = (_count_votes(annotations) > 1).sum()
    return f"{name}: {formatted_value}, on {segment_count:,} segments"


def _format_agreement(annotations: pd.DataFrame) -> str:
    """Format Krippendorff's alpha for more than two annotators, and Cohen's kappa for each pair."""
    annotator_count = annotations.shape[1]
    lines = []
    if annotator_count > 2:
        name = f"Krippendorff's alpha of {annotator_count} annotators"
        lines.append(_format_coefficient(name, compute_krippendorff_alpha(annotations), annotations))
    for first, second in itertools.combinations(annotations, 2):
        pair = annotations[[first, second]]
        if annotator_count == 2 or (_count_votes(pair) == 2).any():
            lines.append(_format_coefficient(f"Cohen's kappa of {first} and {second}", compute_cohen_kappa(pair), pair))
    return "\n".join(lines)


def _format_disagreements(table: pd.DataFrame) -> str:
    disagreements = table[table["label"] == ""]
    if disagreements.empty:
        return ""
    heading = f"Disagreements, whose `label` is empty: {len(disagreements):,}"
    if len(disagreements) > MAX_LISTED_ERRORS:
        heading += f". The first {MAX_LISTED_ERRORS}:"
    columns = ["call", "channel", "start", "stop", *table.filter(regex="^label_")]
    return f"{heading}\n\n{format_markdown(disagreements[columns].head(MAX_LISTED_ERRORS))}"


def format_agreement_report(table: pd.DataFrame) -> str:
    """Format the label counts, agreement coefficients and disagreements of a `table` from `merge_annotations`."""
    annotations = table.filter(regex="^label_").rename(columns=lambda column: column.removeprefix("label_"))
    sections = [
        format_markdown(_count_labels(table).sort_index().reset_index(names="Segments")),
        _format_agreement(annotations),
    ]
    single_vote_count = (_count_votes(annotations) == 1).sum()
    if annotations.shape[1] > 1 and single_vote_count:
        sections.append(f"Segments with only one annotator, which keep that label: {single_vote_count:,}")
    sections.append(_format_disagreements(table))
    return "\n\n".join(section for section in sections if section)


def warn_about_typos(table: pd.DataFrame) -> None:
    """Log a warning for each label in `table` that resembles a more frequent label."""
    labels_by_frequency = _count_labels(table).sum(axis=1).sort_values(ascending=False, kind="stable").index.tolist()
    for index, label in enumerate(labels_by_frequency):
        matches = get_close_matches(label, labels_by_frequency[:index], n=1, cutoff=TYPO_SIMILARITY)
        if matches:
            logger.warning("WARNING: '%s' may be a typo for '%s'. Correct it, or pass --label_map.", label, matches[0])
