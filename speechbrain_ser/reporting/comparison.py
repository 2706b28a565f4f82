"""Statistical comparison of finished runs. Runs that differ only in their seed are treated as one system."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.config.run_inputs import has_different_audio
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.corpus import CUSTOM_CORPUS
from speechbrain_ser.errors import InputError
from speechbrain_ser.metrics.significance import System, compute_confidence_interval, run_paired_test
from speechbrain_ser.reporting.external_predictions import read_external_predictions
from speechbrain_ser.reporting.synthetic import append_notice
from speechbrain_ser.reporting.tables import format_cell, format_interval, format_markdown, format_mean_and_deviation
from speechbrain_ser.tasks import Task, restore_task

MAX_INLINE_SETTING_COUNT = 3
_SEED_SUFFIX = re.compile(r"[-/]?seed_\d+$")


@dataclass
class SeedGroup:
    """Runs with the same input digests and the same `settings`, which exclude the seed."""

    name: str
    settings: dict[str, Any]
    input_digests: dict[str, str]
    runs_by_seed: dict[int | None, Run]

    @property
    def runs(self) -> list[Run]:
        """The runs, in the order in which they were added."""
        return list(self.runs_by_seed.values())


def group_by_seed(runs: Sequence[Run], names: Sequence[str]) -> list[SeedGroup]:
    """Group the `runs` that differ only in their seed, under the first one's entry of `names` without its seed suffix.

    An output of `evaluate` has no settings and no seed, so it forms a group by itself.
    """
    groups: list[SeedGroup] = []
    for run, name in zip(runs, names, strict=True):
        settings = run.read_settings()
        seed = settings.pop("seed", None)
        input_digests = (run.read_record() or {}).get("inputs", {})
        for group in groups:
            if group.input_digests == input_digests and group.settings == settings and seed not in group.runs_by_seed:
                group.name = _SEED_SUFFIX.sub("", group.name) or run.directory.resolve().parent.name
                group.runs_by_seed[seed] = run
                break
        else:
            groups.append(SeedGroup(name, settings, input_digests, {seed: run}))
    return groups


@dataclass
class PredictionFile:
    """Another system's predictions: the table at `path`, read with `table_settings`, in the row `name`."""

    name: str
    path: Path
    table_settings: TableSettings = field(default_factory=TableSettings)


type Candidate = SeedGroup | PredictionFile  # one row of a comparison


@dataclass(frozen=True)
class Comparison:
    """A comparison, with a row for each candidate in each of its tables.

    Attributes
    ----------
    console_table : pd.DataFrame
        The formatted cells that commands print.
    paper_table : pd.DataFrame
        The formatted cells for a LaTeX or Markdown file.
    data_table : pd.DataFrame
        The cells for a CSV file.
    settings_table : pd.DataFrame
        The settings that differ between the rows.
    caption : str
        The caption of `paper_table`.
    notes : list[str]
        The lines that follow `console_table`.
    is_synthetic : bool
        Whether any row derives from synthetic data.
    reported_system : System
        The test predictions of the first row, or of the runs that the folds select.
    """

    console_table: pd.DataFrame
    paper_table: pd.DataFrame
    data_table: pd.DataFrame
    settings_table: pd.DataFrame
    caption: str
    notes: list[str]
    is_synthetic: bool
    reported_system: System

    def format_text(self) -> str:
        """Format `console_table` as Markdown, with the differing settings and the notes."""
        table = self.console_table
        if len(self.settings_table.columns) <= MAX_INLINE_SETTING_COUNT:
            markdown = format_markdown(pd.concat([table.iloc[:, :1], self.settings_table, table.iloc[:, 1:]], axis=1))
        else:
            settings_table = self.settings_table.set_axis(table.iloc[:, 0]).T.reset_index(names="Setting")
            markdown = f"{format_markdown(table)}\n\n{format_markdown(settings_table)}"
        return append_notice("\n".join([markdown, "", *self.notes]), self.is_synthetic)


@dataclass(frozen=True)
class _RowScores:
    """One row's `metrics` and `recalls` by seed, and the statistics of its primary metric."""

    name: str
    metrics: pd.DataFrame
    recalls: pd.DataFrame
    interval: list[float] | None
    paired_test: dict[str, Any] | None  # None for the first row


def format_setting(value: object) -> str:
    """Format the setting `value` for a table cell, without quotes or the YAML prefix of a built-in class."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")
    return text.replace("!name:", "").replace("speechbrain_ser.models.", "")


def _find_differing_settings(candidates: Sequence[Candidate]) -> pd.DataFrame:
    """Return a row for each candidate. A setting that one does not use is empty, and does not count as a difference."""
    rows = []
    for candidate in candidates:
        settings = candidate.settings if isinstance(candidate, SeedGroup) else {}
        rows.append({key: format_setting(value) for key, value in settings.items()})
    table = pd.DataFrame(rows)
    return table.loc[:, table.nunique() > 1].fillna("")


def _read_task(run: Run) -> Task:
    return restore_task(run.read_metrics(), run.read_settings())


def _read_paired_predictions(
    groups: Sequence[SeedGroup], split: str, extra_key_columns: Sequence[str] = ()
) -> list[list[pd.DataFrame]]:
    """Return the predictions on `split` by group and seed. Raise InputError unless all cover the same segments."""
    runs = [run for group in groups for run in group.runs]
    first_run, *other_runs = runs
    target_columns = _read_task(first_run).target_columns
    key_columns = ["ID", "speaker", *target_columns, *extra_key_columns]
    predictions = {run: run.read_predictions(split) for run in runs}
    for run in runs:
        if predictions[run].empty:
            raise InputError(f"{run.directory} has no {split} predictions, because it was trained with few_labels.")

    def collect_row_keys(run: Run) -> set[tuple[Any, ...]]:
        return set(predictions[run][key_columns].itertuples(index=False, name=None))

    first_digests = first_run.read_metrics().get("data_digests", {})
    for run in other_runs:
        prefix = f"{first_run.directory} and {run.directory} cannot be compared"
        other_columns = _read_task(run).target_columns
        if other_columns != target_columns:
            raise InputError(f"{prefix}: they do not predict the same thing: {target_columns} and {other_columns}.")
        unpaired_keys = collect_row_keys(first_run) ^ collect_row_keys(run)
        if unpaired_keys:
            unpaired_ids = {row_key[0] for row_key in unpaired_keys}
            raise InputError(
                f"{prefix}: their {split} segments ({', '.join(key_columns)}) "
                f"differ in {len(unpaired_ids):,} rows, such as '{min(unpaired_ids)}'. "
                "If one covers all the test segments of the other, pass its predictions.csv instead."
            )
        if has_different_audio(first_digests, run.read_metrics().get("data_digests", {})):
            raise InputError(f"{prefix}: their segments hold different audio.")
    return [[predictions[run] for run in group.runs] for group in groups]


def _has_synthetic_run(groups: Sequence[SeedGroup]) -> bool:
    return any(run.read_metrics()["synthetic"] for group in groups for run in group.runs)


def _score_rows(task: Task, names: Sequence[str], systems: Sequence[System]) -> list[_RowScores]:
    """Score each of `systems`, and test each but the first against the first."""
    rows = []
    for index, (name, system) in enumerate(zip(names, systems, strict=True)):
        seed_metrics = [task.compute_comparable_metrics(predictions) for predictions in system]
        row = _RowScores(
            name=name,
            metrics=pd.DataFrame(seed_metrics)[list(task.metric_titles)],
            recalls=pd.DataFrame([metrics.get("recall", {}) for metrics in seed_metrics]),
            interval=compute_confidence_interval(task.metric, system),
            paired_test=run_paired_test(task.metric, systems[0], system) if index else None,
        )
        rows.append(row)
    return rows


def _format_metric_cells(task: Task, row: _RowScores) -> dict[str, str]:
    """Return each metric's mean and deviation over the seeds, with the interval after the primary metric."""
    cells = {}
    for key, title in task.metric_titles.items():
        cells[title] = format_mean_and_deviation(row.metrics[key].tolist(), task.decimal_places)
        if key == task.primary_metric:
            cells["95% interval"] = format_interval(row.interval, task.decimal_places)
    return cells


def _format_test_cells(task: Task, row: _RowScores, has_interval_column: bool) -> dict[str, str]:
    """Return the cells of the paired test of `row`. The interval shares a cell unless `has_interval_column`."""
    if row.paired_test is None:
        return {}
    metric_title = task.metric_titles[task.primary_metric]
    difference = f"{row.paired_test['difference']:+.{task.decimal_places}f}"
    interval = format_interval(row.paired_test["ci95"], task.decimal_places)
    p_value = f"{row.paired_test['p']:.3g}"
    if has_interval_column:
        return {f"{metric_title} difference": difference, "95% interval": interval, "p": p_value}
    return {f"{metric_title} against the first": f"{difference} {interval}", "p": p_value}


def _build_data_row(task: Task, row: _RowScores) -> dict[str, object]:
    """Return the unrounded values of `row`, with one number in each cell."""
    cells: dict[str, object] = {"model": row.name, "seeds": len(row.metrics)}
    cells |= {f"recall_{label}": row.recalls[label].mean() for label in row.recalls}
    for key in task.metric_titles:
        cells[key] = row.metrics[key].mean()
        cells[f"{key}_std"] = row.metrics[key].std()
        if key == task.primary_metric and row.interval:
            cells[f"{key}_low"], cells[f"{key}_high"] = row.interval
    if row.paired_test:
        cells["difference"] = row.paired_test["difference"]
        if row.paired_test["ci95"]:
            cells["difference_low"], cells["difference_high"] = row.paired_test["ci95"]
        cells["p"] = row.paired_test["p"]
    return cells


def _list_system_notes(task: Task, name: str, system: System) -> list[str]:
    """List the caveats of the predictions of `system`, whose row is `name`."""
    notes = []
    first_predictions, *other_predictions = system
    if other_predictions and all(map(first_predictions.equals, other_predictions)):
        notes.append(f"The seeds of {name} give the same predictions: its training is deterministic.")
    if task.class_names:
        predictions = pd.concat(system)
        outside_count = (~predictions["predicted"].isin(set(predictions["label"]))).sum()
        if outside_count:
            notes.append(
                f"{outside_count:,} of the {len(predictions):,} predictions of {name} are none of the tested classes, "
                "and count as wrong."
            )
    return notes


def _describe_test_data(run: Run, predictions: pd.DataFrame) -> str:
    """Name the corpus of `run`, with the size of its test `predictions` and the fold count of a partial run."""
    metrics = run.read_metrics()
    details = [f"{len(predictions):,} test segments", f"{predictions['speaker'].nunique():,} speakers"]
    if metrics.get("partial"):
        details.append(f"{len(metrics['per_fold'])} of {metrics['number_of_folds']} folds")
    corpus_name = "the test data" if metrics["corpus"] == CUSTOM_CORPUS else metrics["corpus"]
    return f"{corpus_name} ({', '.join(details)})"


def build_test_comparison(candidates: Sequence[Candidate]) -> Comparison:
    """Compare the test metrics of `candidates`, with a paired test against the first. One must be a `SeedGroup`."""
    groups = [candidate for candidate in candidates if isinstance(candidate, SeedGroup)]
    reference_run = groups[0].runs[0]
    task = _read_task(reference_run)
    predictions_by_group = _read_paired_predictions(groups, "test")
    reference_predictions = predictions_by_group[0][0]
    is_synthetic = _has_synthetic_run(groups)

    systems: list[System] = []
    row_notes = []
    for candidate in candidates:
        if isinstance(candidate, SeedGroup):
            systems.append(predictions_by_group.pop(0))
        else:
            external = read_external_predictions(candidate.path, candidate.table_settings, task, reference_predictions)
            systems.append([external.predictions])
            is_synthetic |= external.is_synthetic
            if external.unused_row_count:
                row_notes.append(f"{external.unused_row_count:,} rows of {candidate.name} are not test segments.")
        row_notes += _list_system_notes(task, candidate.name, systems[-1])

    rows = _score_rows(task, [candidate.name for candidate in candidates], systems)
    name_table = pd.DataFrame({"Run": [row.name for row in rows]})
    method_notes = ["Intervals are bootstraps over speakers, and over segments too where those are few."]
    if any(len(system) > 1 for system in systems):
        name_table["Seeds"] = [str(len(system)) for system in systems]
        method_notes.append(
            "Scores are the mean ± standard deviation over seeds. Intervals and tests include seed variance."
        )
    if len(rows) > 1:
        method_notes.append("Each row is tested against the first.")
        method_notes.append("p is a two-sided sign-flip test over speakers, not corrected for the number of runs.")
    notes = [f"On the test segments. {method_notes[0]}", *method_notes[1:]]
    if len(groups) > 1:
        notes.append("To choose among runs, use --split valid.")

    metric_table = pd.DataFrame([_format_metric_cells(task, row) for row in rows])
    console_tests = pd.DataFrame([_format_test_cells(task, row, has_interval_column=False) for row in rows])
    paper_tests = pd.DataFrame([_format_test_cells(task, row, has_interval_column=True) for row in rows])
    model_table = name_table.rename(columns={"Run": "Model"})
    recall_table = pd.DataFrame([row.recalls.mean() for row in rows]).map(format_cell)
    subject = "Recall of each class and overall scores, in %," if task.class_names else "CCC"
    title = f"{subject} on {_describe_test_data(reference_run, reference_predictions)}."
    return Comparison(
        console_table=pd.concat([name_table, metric_table, console_tests], axis=1),
        paper_table=pd.concat([model_table, recall_table, metric_table, paper_tests], axis=1),
        data_table=pd.DataFrame([_build_data_row(task, row) for row in rows]).dropna(axis=1, how="all"),
        settings_table=_find_differing_settings(candidates),
        caption=" ".join([title, *method_notes, *row_notes]),
        notes=[*notes, *row_notes],
        is_synthetic=is_synthetic,
        reported_system=systems[0],
    )


def compare_runs(runs: Sequence[Run], names: Sequence[str]) -> pd.DataFrame:
    """Build a table of the test metrics of `runs`, labelled by `names`, with a paired test against the first."""
    return build_test_comparison(group_by_seed(runs, names)).console_table


def _filter_fold(seed_predictions: list[pd.DataFrame], fold_number: int) -> list[pd.DataFrame]:
    return [table[table["fold"] == fold_number] for table in seed_predictions]


def _compute_selection_metric(task: Task, seed_predictions: list[pd.DataFrame]) -> float:
    return float(np.mean([task.compute_metrics(table)[task.selection_metric] for table in seed_predictions]))


def select_run_per_fold(runs: Sequence[Run], names: Sequence[str]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Select the best run in each fold by its validation metric, and score the selection on the test folds.

    Validation metrics are never pooled, because one fold's validation speakers are another's test speakers.

    Arguments
    ---------
    runs : Sequence[Run]
        The candidates, which must have the same folds.
    names : Sequence[str]
        A display name for each run.

    Returns
    -------
    table : pd.DataFrame
        A row for each fold, with the columns "Fold", each seed group's validation metric, and "Chosen".
    test_metrics : dict
        The primary metric of the selected runs' pooled test `predictions`, its interval, and its values `by_seed`.
    """
    return _select_group_per_fold(group_by_seed(runs, names))


def _select_group_per_fold(groups: Sequence[SeedGroup]) -> tuple[pd.DataFrame, dict[str, Any]]:
    task = _read_task(groups[0].runs[0])
    valid_by_group = _read_paired_predictions(groups, "valid", ["fold"])
    test_by_group = _read_paired_predictions(groups, "test", ["fold"])
    rows = []
    selected_by_fold = []
    for fold_number in sorted(set(valid_by_group[0][0]["fold"])):
        metric_values = [
            _compute_selection_metric(task, _filter_fold(seed_predictions, fold_number))
            for seed_predictions in valid_by_group
        ]
        best_index = int(np.argmax(metric_values))
        cells = [format_mean_and_deviation([value], task.decimal_places) for value in metric_values]
        rows.append([fold_number, *cells, groups[best_index].name])
        selected_by_fold.append(_filter_fold(test_by_group[best_index], fold_number))

    # The selected groups may have different seed counts. The smallest count applies.
    pooled_by_seed = [pd.concat(fold_tables) for fold_tables in zip(*selected_by_fold, strict=False)]
    values_by_seed = task.metric.compute_per_seed(pooled_by_seed)
    test_metrics = {
        task.primary_metric: float(np.mean(values_by_seed)),
        f"{task.primary_metric}_ci95": compute_confidence_interval(task.metric, pooled_by_seed),
        "by_seed": values_by_seed,
        "predictions": pooled_by_seed,
    }
    return pd.DataFrame(rows, columns=["Fold", *(group.name for group in groups), "Chosen"]), test_metrics


def build_model_selection(groups: Sequence[SeedGroup]) -> Comparison:
    """Tabulate the validation metric of each of `groups` by fold, with the test metric of the per-fold selection."""
    fold_table, test_metrics = _select_group_per_fold(groups)
    task = _read_task(groups[0].runs[0])

    # Columns are selected by position, because a run may be named "Fold" or "Chosen".
    fold_titles = [f"Fold {fold_number}" for fold_number in fold_table["Fold"]]
    run_table = fold_table.iloc[:, 1:-1].set_axis(fold_titles).T.reset_index(names="Run")
    is_selected = run_table[["Run"]].to_numpy() == fold_table.iloc[:, -1].to_numpy()  # (groups, folds)
    run_table[fold_titles] += np.where(is_selected, " *", "")

    cell_description = f"validation {task.metric_titles[task.selection_metric]}"
    if any(len(group.runs) > 1 for group in groups):
        cell_description += ", the mean over seeds"
    value = format_mean_and_deviation(test_metrics["by_seed"], task.decimal_places)
    interval = format_interval(test_metrics[f"{task.primary_metric}_ci95"], task.decimal_places)
    notes = [
        f"Cells are {cell_description}. With the run selected within each fold (*),",
        f"test {task.metric_titles[task.primary_metric]} is {value} {interval}: the result to report for this search.",
    ]
    return Comparison(
        console_table=run_table,
        paper_table=run_table,
        data_table=run_table,
        settings_table=_find_differing_settings(groups),
        caption=" ".join(notes),
        notes=notes,
        is_synthetic=_has_synthetic_run(groups),
        reported_system=test_metrics["predictions"],
    )
