"""The HTML report and the model card. Neither contains a transcript, audio, a path or a speaker's name."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from speechbrain_ser.data.corpus import CorpusTable
from speechbrain_ser.metrics.classification import compute_reliability_bins
from speechbrain_ser.reporting import summary
from speechbrain_ser.reporting.adaptation import build_adaptation_table
from speechbrain_ser.reporting.run_settings import format_settings
from speechbrain_ser.reporting.tables import format_cell, format_interval, format_markdown
from speechbrain_ser.storage.atomic import write_text
from speechbrain_ser.tasks import restore_task

GROUP_COLUMNS = ("source", "condition", "role", "sex", "speaker")
MAX_CONFUSION_COUNT = 2  # of the wrong labels that the report lists for the worst class

_TEMPLATE_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("speechbrain_ser.reporting"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATE_ENVIRONMENT.filters |= {"cell": format_cell, "interval": format_interval, "markdown": format_markdown}


@dataclass(frozen=True)
class _ClassErrors:
    label: str
    support: int
    recall: float
    correct_count: int
    confusions: list[tuple[str, int]]  # the most frequent wrong labels, with their counts


def render_template(template_name: str, path: Path, **variables: Any) -> None:
    """Render the file `template_name` of `templates/` with `variables`, and write the result to `path`."""
    write_text(path, _TEMPLATE_ENVIRONMENT.get_template(template_name).render(**variables))


def _build_confusion_table(results: dict[str, Any]) -> pd.DataFrame:
    rows = [[label, *counts] for label, counts in zip(results["labels"], results["confusion"], strict=True)]
    return pd.DataFrame(rows, columns=["True label", *results["labels"]])


def _find_worst_class(results: dict[str, Any]) -> _ClassErrors | None:
    """Return the errors of the class with the lowest recall (the largest on a tie), or None if there is no error."""
    labels = results["labels"]
    class_metrics = results["per_class"]
    tested_labels = [label for label in labels if class_metrics[label]["support"]]
    worst_label = min(
        tested_labels, key=lambda label: (class_metrics[label]["recall"], -class_metrics[label]["support"])
    )
    counts_by_label = dict(zip(labels, results["confusion"][labels.index(worst_label)], strict=True))
    correct_count = counts_by_label.pop(worst_label)
    confusions = [(label, count) for label, count in counts_by_label.items() if count]
    if not confusions:
        return None
    confusions.sort(key=lambda confusion: confusion[1], reverse=True)
    metrics = class_metrics[worst_label]
    return _ClassErrors(
        worst_label, metrics["support"], metrics["recall"], correct_count, confusions[:MAX_CONFUSION_COUNT]
    )


def _build_classification_variables(results: dict[str, Any], predictions: pd.DataFrame) -> dict[str, Any]:
    from speechbrain_ser.reporting import figures  # matplotlib is slow to import

    confusion_panel = figures.ConfusionPanel("", results["labels"], results["confusion"])
    reliability_bins = compute_reliability_bins(predictions, results["labels"])
    alert_curve_url = None
    if "alert_curve" in results:
        curve = results["alert_curve"]
        alert_figure = figures.plot_alert_curve(curve["points"], curve["chosen"], curve["interval"])
        alert_curve_url = figures.encode_data_url(alert_figure)
    return {
        "worst_class": _find_worst_class(results),
        "confusion_table": _build_confusion_table(results),
        "confusion_matrix_url": figures.encode_data_url(figures.plot_confusion_matrices([confusion_panel])),
        "reliability_plot_url": figures.encode_data_url(figures.plot_reliability(reliability_bins)),
        "alert_curve_url": alert_curve_url,
    }


def _build_regression_variables(results: dict[str, Any], predictions: pd.DataFrame) -> dict[str, Any]:
    from speechbrain_ser.reporting import figures

    return {"rating_plot_url": figures.encode_data_url(figures.plot_ratings(predictions, results["targets"]))}


# By task name: the variables of the template `report_<task name>.html`.
_TASK_VARIABLE_BUILDERS = {"classification": _build_classification_variables, "regression": _build_regression_variables}


def _format_hyperparameters(hyperparameters: dict[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in hyperparameters.items())


def _build_training_variables(results: dict[str, Any], metric: str) -> dict[str, Any]:
    """Build the sections on folds, epochs and the learning curve. Each is None if `results` has no data for it."""
    from speechbrain_ser.reporting import figures

    variables: dict[str, Any] = {"fold_table": None, "history_plot_url": None, "learning_curve": None}
    folds = results.get("per_fold", [])
    if folds:
        fold_table = summary.build_fold_table(results)
        hyperparameter_cells = [_format_hyperparameters(fold["choices"]) for fold in folds]
        fold_table["Selected without the test speakers"] = [*hyperparameter_cells, ""]  # the last row pools the folds
        variables["fold_table"] = fold_table
    folds_with_history = [fold for fold in folds if fold["history"]]
    if folds_with_history:
        history_figure = figures.plot_training_history(folds_with_history, metric)
        variables["history_plot_url"] = figures.encode_data_url(history_figure)
    if "learning_curve" in results:
        curve_figure = figures.plot_learning_curve(results["learning_curve"]["points"], metric)
        variables["learning_curve"] = {
            "plot_url": figures.encode_data_url(curve_figure),
            "table": summary.build_learning_curve_table(results),
            "conclusion": summary.format_learning_curve_conclusion(results),
        }
    return variables


def write_report(
    path: Path, results: dict[str, Any], predictions: pd.DataFrame, corpus_tables: Collection[CorpusTable]
) -> None:
    """Write a self-contained HTML report.

    Arguments
    ---------
    path : Path
        The output file. A run.json in the same directory supplies the displayed settings.
    results : dict
        The content of metrics.json, from `train` or `evaluate`.
    predictions : pd.DataFrame
        The test predictions, for the plots.
    corpus_tables : Collection[CorpusTable]
        The corpus statistics to display.
    """
    task = restore_task(results)
    render_template(
        f"report_{task.name}.html",
        path,
        results=results,
        model_name=summary.format_model_name(results) if "encoders" in results else results["model"],
        metric_title=task.primary_metric.upper(),
        warnings=summary.list_warnings(results),
        settings=format_settings(path.parent, results),
        output_table=summary.build_output_table(results),
        group_tables=summary.build_group_tables(results, summary.list_group_columns(results, GROUP_COLUMNS)),
        aliased_columns=summary.list_aliased_columns(results),
        corpus_tables=corpus_tables,
        adaptation_table=build_adaptation_table(results) if "pretrained_model" in results else None,
        **_build_training_variables(results, task.primary_metric),
        **_TASK_VARIABLE_BUILDERS[task.name](results, predictions),
    )


def write_model_card(path: Path, results: dict[str, Any], fold_number: int | None) -> None:
    """Write a model's README.md.

    Arguments
    ---------
    path : Path
        The output file.
    results : dict
        The content of the run's metrics.json.
    fold_number : int | None
        The fold that trained the model, or None if it was refitted on all the data.
    """
    task = restore_task(results)
    render_template(
        f"card_{task.name}.md",
        path,
        results=results,
        fold_number=fold_number,
        model_name=summary.format_model_name(results),
        metric_title=task.primary_metric.upper(),
        primary_metric=summary.format_primary_metric(results),
        warnings=summary.list_warnings(results),
        output_table=summary.build_output_table(results),
        group_tables=summary.build_group_tables(results, ["source"]),
    )
