"""Descriptive statistics of a corpus, in the layout of the paper's Tables 2 and 3."""

from collections.abc import Sequence

import pandas as pd

from speechbrain_ser.data.corpus import CorpusTable
from speechbrain_ser.text import split_words


def build_statistics_table(segments: pd.DataFrame, labels: Sequence[str], targets: Sequence[str]) -> CorpusTable:
    """Tabulate counts, durations and vocabulary sizes.

    Arguments
    ---------
    segments : pandas.DataFrame
        The validated segments.
    labels : sequence of str
        Class names. Each gets a column, before the column of totals.
    targets : sequence of str
        Regression target columns. Each gets a row with its mean and standard deviation.

    Returns
    -------
    CorpusTable
        One row per statistic, formatted as text.
    """
    if "text" in segments:
        segments = segments.assign(words=segments["text"].map(split_words))
    columns = {label: _compute_statistics(segments[segments["label"] == label]) for label in labels}
    totals = _compute_statistics(segments)
    for target in targets:
        totals[f"{target}: mean, deviation"] = f"{segments[target].mean():.3g}, {segments[target].std():.3g}"
    columns["Total"] = totals
    title = "Segments" if targets else "Segments by class"
    return CorpusTable(title, pd.DataFrame(columns).reset_index(names=""))


def _compute_statistics(segments: pd.DataFrame) -> dict[str, str]:
    """Return the formatted statistics that the columns of `segments` allow, by row heading."""
    statistics = {"Segments": f"{len(segments):,}", "Speakers": f"{segments['speaker'].nunique():,}"}
    if "call" in segments:
        statistics["Dialogues"] = f"{segments['call'].nunique():,}"
    if "duration" in segments:
        statistics["Duration (min)"] = f"{segments['duration'].sum() / 60:,.1f}"
        statistics["Mean duration (s)"] = f"{segments['duration'].mean():.1f}"
    if "words" in segments:
        vocabulary = set().union(*segments["words"])
        statistics["Vocabulary"] = f"{len(vocabulary):,}"
        statistics["Mean word count"] = f"{segments['words'].map(len).mean():.1f}"
    return statistics
