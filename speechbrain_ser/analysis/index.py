"""The index of an analysis directory: its calls in ranked order, as CSV and HTML."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from speechbrain_ser.analysis.pages import format_time
from speechbrain_ser.analysis.ranking import (
    ProbabilityCriterion,
    RankingCriterion,
    create_criterion,
    rank_calls,
    summarize_call,
    supports_ranking,
)
from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.analysis.writers import build_synthetic_columns
from speechbrain_ser.reporting.report import render_template
from speechbrain_ser.storage.tables import write_csv

INDEX_STEM = "index"
INDEX_TABLE_FILE = f"{INDEX_STEM}.csv"
INDEX_PAGE_FILE = f"{INDEX_STEM}.html"
CALLS_PER_PAGE = 100


def _select_criterion(analyses: Iterable[CallAnalysis], ranking: Sequence[str]) -> RankingCriterion:
    """Return the criterion for the most frequent task among the `analyses` that support `ranking`."""
    tasks = {}
    task_counts: Counter[tuple[str, ...]] = Counter()
    for analysis in analyses:
        if supports_ranking(analysis, ranking):
            key = (analysis.task.name, *analysis.task.output_names)
            tasks[key] = analysis.task
            task_counts[key] += 1
    if not tasks:
        return ProbabilityCriterion(ranking)
    most_frequent_key, _ = task_counts.most_common(1)[0]
    return create_criterion(tasks[most_frequent_key], ranking)


def write_index(
    directory: Path,
    analyses: Iterable[CallAnalysis],
    failures: Mapping[str, str],
    ranking: Sequence[str],
    channels: Sequence[int] | None,
) -> pd.DataFrame:
    """Write index.csv and index.html.

    Arguments
    ---------
    directory : Path
        Where to write them.
    analyses : Iterable[CallAnalysis]
        The calls. They are iterated twice.
    failures : Mapping[str, str]
        The error message of each call that could not be analysed, by name.
    ranking : Sequence[str]
        The labels or target to rank by. If empty, the default for the outputs that most calls have.
    channels : Sequence[int] or None
        The channels that were analysed, or None for all.

    Returns
    -------
    pd.DataFrame
        The content of index.csv.
    """
    criterion = _select_criterion(analyses, ranking)
    summaries = []
    synthetic_columns = {}
    for analysis in analyses:
        summaries.append(summarize_call(analysis, criterion))
        synthetic_columns[analysis.name] = build_synthetic_columns(analysis)
    summaries = rank_calls(summaries, criterion)

    rows = [{**asdict(summary), **synthetic_columns[summary.call], "error": ""} for summary in summaries]
    rows += [{"call": name, "error": error} for name, error in failures.items()]
    table = pd.DataFrame(rows).drop(columns="peak_index", errors="ignore")
    write_csv(table, directory / INDEX_TABLE_FILE)
    render_template(
        "index.html",
        directory / INDEX_PAGE_FILE,
        summaries=summaries,
        failures=failures,
        criterion=criterion,
        channels=channels,
        is_synthetic=any(synthetic_columns.values()),
        page_size=CALLS_PER_PAGE,
        format_time=format_time,
    )
    return table
