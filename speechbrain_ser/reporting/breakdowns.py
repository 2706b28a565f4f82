"""Results by the values of a column of the segment table, including the columns of `report_by`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from speechbrain_ser.data.extra_columns import COLLISION_PREFIX, list_extra_columns, normalize_column_name
from speechbrain_ser.data.schema import MANIFEST_COLUMNS, MANIFEST_GROUP_COLUMN
from speechbrain_ser.errors import InputError, format_suggestion
from speechbrain_ser.metrics.significance import System, compute_confidence_interval
from speechbrain_ser.storage.atomic import compute_digest
from speechbrain_ser.tasks import Task
from speechbrain_ser.text import split_words

DEFAULT_COLUMNS = ("speaker", "sex", "role", "source")  # always reported, without intervals
TRANSCRIPT_COLUMNS = ("text", "asr_text", "context")
LOCATOR_COLUMNS = ("ID", "wav")
IDENTITY_COLUMNS = ("speaker", "agent", "call", MANIFEST_GROUP_COLUMN)
EMPTY_GROUP_NAME = "unknown"
OTHER_GROUP_NAME = "all other values"
MAX_GROUP_COUNT = 30
# A longer value of an extra column may be a transcript.
MAX_VALUE_WORD_COUNT = 4
MAX_VALUE_LENGTH = 40
MIN_SINGLE_SPEAKER_FRACTION = 0.8  # of the values of an extra column that is taken to name speakers


@dataclass(frozen=True)
class Breakdown:
    """A partition of segments by one column.

    Attributes
    ----------
    column : str
        The column's name.
    group_names : pd.Series
        The group of each segment, indexed by `ID`. The categories are in display order.
    is_aliased : bool
        Whether the names may identify speakers, so that a report shows their positions instead.
    """

    column: str
    group_names: pd.Series
    is_aliased: bool

    def split_predictions(self, predictions: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Return the rows of `predictions` for each group that has any."""
        groups = predictions.groupby(self.group_names.loc[predictions["ID"]].array, observed=True)
        return {str(name): rows for name, rows in groups}


def _create_breakdown(column: str, group_names: pd.Series, order: Sequence[str], is_aliased: bool) -> Breakdown:
    return Breakdown(column, group_names.astype(pd.CategoricalDtype(list(dict.fromkeys(order)))), is_aliased)


def _index_by_id(segments: pd.DataFrame) -> pd.DataFrame:
    return segments.drop_duplicates("ID").set_index("ID")


def _format_values(values: pd.Series) -> pd.Series:
    """Convert `values` to text, with "" for a missing value."""
    if pd.api.types.is_float_dtype(values):
        values = values.map("{:.10g}".format, na_action="ignore")
    return values.astype(str).fillna("")


def create_default_breakdowns(segments: pd.DataFrame) -> list[Breakdown]:
    """Partition `segments` by each of `DEFAULT_COLUMNS` that it has."""
    breakdowns = []
    for column, values in _index_by_id(segments).filter(DEFAULT_COLUMNS).items():
        group_names = _format_values(values).replace("", EMPTY_GROUP_NAME)
        breakdowns.append(_create_breakdown(str(column), group_names, sorted(group_names), column == "speaker"))
    return breakdowns


def _resolve_column(name: str, segments: pd.DataFrame, targets: Collection[str]) -> str:
    """Return the column of `segments` that the item `name` of `report_by` denotes."""
    extra_columns = list_extra_columns(segments, targets)
    columns = [*(column for column in MANIFEST_COLUMNS if column in segments), *targets, *extra_columns]
    columns_by_key = {normalize_column_name(column): column for column in columns}
    key = normalize_column_name(name)
    column = columns_by_key.get(COLLISION_PREFIX + key) or columns_by_key.get(key)
    if column in (*TRANSCRIPT_COLUMNS, *LOCATOR_COLUMNS):
        raise InputError(f"report_by: '{name}' cannot be used, because a report holds no transcript, ID or path.")
    if column is None:
        usable_columns = [column for column in columns if column not in (*TRANSCRIPT_COLUMNS, *LOCATOR_COLUMNS)]
        raise InputError(
            f"report_by: the data has no column '{name}'. It has {', '.join(usable_columns)}."
            f"{format_suggestion(name, usable_columns)}"
        )
    return column


def _check_not_transcripts(column: str, values: pd.Series, segments: pd.DataFrame) -> None:
    """Raise `InputError` if the non-empty `values` of `column` are long, or are mostly their segments' transcripts."""
    is_long = (values.str.split().str.len() > MAX_VALUE_WORD_COUNT) | (values.str.len() > MAX_VALUE_LENGTH)
    if is_long.any():
        raise InputError(
            f"report_by: '{column}' has a value of more than {MAX_VALUE_WORD_COUNT} words or {MAX_VALUE_LENGTH} "
            f"characters (ID '{is_long.idxmax()}'). A report never holds what may be a transcript. Use short codes."
        )
    for text_column, transcripts in segments.loc[values.index].filter(TRANSCRIPT_COLUMNS).items():
        is_equal = (transcripts != "") & (transcripts.map(split_words) == values.map(split_words))
        if is_equal.mean() > 0.5:
            raise InputError(
                f"report_by: '{column}' repeats the transcripts in {text_column}, which a report never holds."
            )


def _bin_by_quartile(column: str, numbers: pd.Series) -> Breakdown:
    """Partition `numbers` at their quartiles, which are rounded so that the names quote no segment's value."""
    edges = sorted({float(f"{edge:.4g}") for edge in numbers.quantile([0.25, 0.5, 0.75])})
    inner_names = [f"{lower:g} to under {upper:g}" for lower, upper in pairwise(edges)]
    names = [f"under {edges[0]:g}", *inner_names, f"{edges[-1]:g} or more"]
    bins = pd.cut(numbers, [-np.inf, *edges, np.inf], right=False, labels=names)
    return _create_breakdown(column, bins.astype(str).fillna(EMPTY_GROUP_NAME), [*names, EMPTY_GROUP_NAME], False)


def _partition_by_column(column: str, segments: pd.DataFrame, is_extra_column: bool) -> Breakdown:
    """Partition `segments`, which are indexed by `ID`, into at most `MAX_GROUP_COUNT` groups of non-empty values."""
    values = _format_values(segments[column])
    filled_values = values[values != ""]
    if filled_values.empty:
        raise InputError(f"report_by: the column '{column}' is empty.")
    is_aliased = column in IDENTITY_COLUMNS
    if is_extra_column:
        _check_not_transcripts(column, filled_values, segments)
        speaker_counts = segments["speaker"].groupby(filled_values).nunique()
        is_aliased = bool((speaker_counts == 1).mean() >= MIN_SINGLE_SPEAKER_FRACTION)

    segment_counts = filled_values.value_counts().sort_index()
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce").astype(float)
    is_numeric = np.isfinite(numbers[filled_values.index]).all() and column not in IDENTITY_COLUMNS
    if is_numeric and len(segment_counts) > MAX_GROUP_COUNT:
        return _bin_by_quartile(column, numbers)

    names = sorted(segment_counts.nlargest(MAX_GROUP_COUNT).index)
    if is_numeric:
        names.sort(key=dict(zip(values, numbers, strict=True)).__getitem__)
    group_names = values.where(values.isin([*names, ""]), OTHER_GROUP_NAME).replace("", EMPTY_GROUP_NAME)
    return _create_breakdown(column, group_names, [*names, OTHER_GROUP_NAME, EMPTY_GROUP_NAME], is_aliased)


def create_breakdowns(
    report_by: Sequence[str], segments: pd.DataFrame, targets: Collection[str], has_conditions: bool = False
) -> list[Breakdown]:
    """Partition segments by each requested column. Raise `InputError` for a column that is absent or private.

    Arguments
    ---------
    report_by : Sequence[str]
        The columns, as the user spelled them.
    segments : pd.DataFrame
        The segment table.
    targets : Collection[str]
        Its regression targets.
    has_conditions : bool
        Whether the results have `by_condition` for the `--conditions` of `evaluate`.

    Returns
    -------
    list[Breakdown]
        One for each distinct column.
    """
    if not report_by:
        return []
    columns = dict.fromkeys(_resolve_column(name, segments, targets) for name in report_by)
    if has_conditions and "condition" in columns:
        raise InputError("report_by: the column 'condition' collides with --conditions. Rename that column.")
    extra_columns = list_extra_columns(segments, targets)
    breakdowns = {breakdown.column: breakdown for breakdown in create_default_breakdowns(segments)}
    for column in columns:
        if column not in breakdowns:
            breakdowns[column] = _partition_by_column(column, _index_by_id(segments), column in extra_columns)
    return [breakdowns[column] for column in columns]


def describe_breakdowns(breakdowns: Sequence[Breakdown]) -> dict[str, dict[str, Any]]:
    """Return the `report_by` entry of metrics.json. It changes whenever a segment changes its group."""
    return {
        breakdown.column: {
            "aliased": breakdown.is_aliased,
            "digest": compute_digest(sorted(breakdown.group_names.items())),
        }
        for breakdown in breakdowns
    }


def _average_metrics(seed_metrics: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Average nested dictionaries with the same keys. A value that is equal in all of them is kept as it is."""
    averages: dict[str, Any] = {}
    for key, first_value in seed_metrics[0].items():
        values = [metrics[key] for metrics in seed_metrics]
        if isinstance(first_value, dict):
            averages[key] = _average_metrics(values)
        else:
            averages[key] = first_value if len(set(values)) == 1 else float(np.mean(values))
    return averages


def summarize_breakdowns(task: Task, system: System, breakdowns: Sequence[Breakdown]) -> dict[str, Any]:
    """Compute the metrics of each group, with the 95% interval of the primary metric.

    Arguments
    ---------
    task : Task
        Computes the metrics.
    system : System
        The test predictions of each seed. The metrics are their means.
    breakdowns : Sequence[Breakdown]
        The groups.

    Returns
    -------
    dict[str, Any]
        The entries `report_by` and `by_<column>` of metrics.json; none if `breakdowns` is empty.
    """
    results: dict[str, Any] = {"report_by": describe_breakdowns(breakdowns)} if breakdowns else {}
    for breakdown in breakdowns:
        groups_by_seed = [breakdown.split_predictions(predictions) for predictions in system]
        group_metrics = {}
        for name, first_rows in groups_by_seed[0].items():
            group_system = [groups[name] for groups in groups_by_seed]
            group_metrics[name] = _average_metrics(list(map(task.compute_group_metrics, group_system))) | {
                "speakers": int(first_rows["speaker"].nunique()),
                f"{task.primary_metric}_ci95": compute_confidence_interval(task.metric, group_system),
            }
        results[f"by_{breakdown.column}"] = group_metrics
    return results
