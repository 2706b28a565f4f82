"""Tables and text that summarize `results`, the content of a metrics.json."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.manifests import format_locations
from speechbrain_ser.reporting.adaptation import build_adaptation_table, format_adaptation_conclusion
from speechbrain_ser.reporting.breakdowns import EMPTY_GROUP_NAME, OTHER_GROUP_NAME, create_default_breakdowns
from speechbrain_ser.reporting.tables import format_interval, format_markdown, format_mean_and_deviation
from speechbrain_ser.tasks import Task, restore_task

MODE_DESCRIPTIONS = {
    "frozen": "frozen",
    "conv_frozen": "convolutions frozen",
    "embeddings_frozen": "embeddings frozen",
    "full": "fully trained",
    "top_layers": "top layers trained",
}
TEXT_OVERLAP_WARNING_PERCENT = 5
MAX_ERROR_ROW_COUNT = 100


def summarize_results(task: Task, predictions: pd.DataFrame, segments: pd.DataFrame) -> dict[str, Any]:
    """Compute the `task` metrics of `predictions`: overall, and by the speaker, sex, role and source of `segments`."""
    results = task.summarize_predictions(predictions)
    for breakdown in create_default_breakdowns(segments):
        groups = breakdown.split_predictions(predictions)
        results[f"by_{breakdown.column}"] = {name: task.compute_group_metrics(rows) for name, rows in groups.items()}
    return results


def select_worst_errors(task: Task, predictions: pd.DataFrame, segments: pd.DataFrame) -> pd.DataFrame:
    """Return the `predictions` that `task` ranks worst, with their audio locations in `segments` but no transcript."""
    locations = format_locations(segments).drop_duplicates("ID").filter(["ID", "wav", "start", "stop", "channel"])
    errors = task.rank_errors(predictions).head(MAX_ERROR_ROW_COUNT)
    error_details = errors.filter(regex="^(?!p_|fold$)")  # all columns but the probabilities and the fold
    return errors[["ID"]].merge(locations, how="left").merge(error_details, on="ID")


def _format_encoder_name(encoder: dict[str, Any]) -> str:
    name = encoder["source"].rpartition("/")[2]
    return f"{name} ({MODE_DESCRIPTIONS.get(encoder['mode'], encoder['mode'])})"


def format_model_name(results: dict[str, Any]) -> str:
    """Name the model from the encoders and transcripts in a run's `results`, which may differ from its recipe's."""
    encoders = results["encoders"]
    name = " + ".join(map(_format_encoder_name, encoders))
    if results["late_fusion"]:
        name = f"Late fusion: {name}"
    elif len({encoder["modality"] for encoder in encoders}) > 1:
        name = f"Model-level fusion: {name}"
    if "pretrained_model" in results:
        name += f", adapted from {results['pretrained_model']['name']}"
    transcripts = results["transcripts"] or {}
    if "recogniser" in transcripts:
        name += f", automatic transcripts ({transcripts['recogniser']})"
    return name


def list_warnings(results: dict[str, Any]) -> list[str]:
    """List the caveats of `results`: its notes, missing or collapsed folds, text overlap and a simulated channel."""
    warnings = list(results["notes"])
    if "pretrained_model" in results:
        warnings.append(format_adaptation_conclusion(results))
    folds = results.get("per_fold", [])
    if results.get("partial"):
        warnings.append(f"PARTIAL: {len(folds)} of {results['number_of_folds']} folds were run.")
    warnings += [f"Fold {fold['fold']} {fold['flag']}." for fold in folds if fold["flag"]]
    overlap_percent = results.get("shared_text", 0)
    if overlap_percent >= TEXT_OVERLAP_WARNING_PERCENT:
        warnings.append(f"{overlap_percent:.0f}% of the test segments have the same words as a training segment.")
    if results.get("test_channel"):
        warnings.append(f"Validation and test audio went through a simulated channel: {results['test_channel']}.")
    return warnings


def _format_metrics(task: Task, metrics: dict[str, Any], titles: dict[str, str]) -> dict[str, str]:
    """Format the entries of `metrics` that have a value and one of `titles`, by title."""
    return {
        title: format_mean_and_deviation([metrics[key]], task.decimal_places)
        for key, title in titles.items()
        if metrics.get(key) is not None
    }


def build_fold_table(results: dict[str, Any]) -> pd.DataFrame:
    """Build a table of the metrics in `results`, with a row for each fold and a last row for all folds pooled."""
    task = restore_task(results)
    valid_key = f"valid_{task.primary_metric}"
    titles = {valid_key: f"Valid {task.metric_titles[task.primary_metric]}"} | task.metric_titles
    # The pooled validation metric is omitted: one fold's validation speakers are another's test speakers.
    pooled_metrics = results | {"fold": "All", valid_key: None}
    rows = [
        {"Fold": metrics["fold"], "Segments": metrics["segments"], **_format_metrics(task, metrics, titles)}
        for metrics in (*results.get("per_fold", []), pooled_metrics)
    ]
    return pd.DataFrame(rows)


def list_group_columns(results: dict[str, Any], default_columns: Sequence[str]) -> list[str]:
    """Return the columns of `report_by` in `results`, followed by the other `default_columns` that it is grouped by."""
    columns = dict.fromkeys([*results.get("report_by", {}), *default_columns])
    return [column for column in columns if f"by_{column}" in results]


def list_aliased_columns(results: dict[str, Any]) -> list[str]:
    """Return the columns of `results` whose values may identify speakers."""
    return ["speaker", *(column for column, entry in results.get("report_by", {}).items() if entry["aliased"])]


def _build_group_table(results: dict[str, Any], column: str, title: str) -> pd.DataFrame:
    task = restore_task(results)
    metric_titles = {key: text for key, text in task.metric_titles.items() if not key.endswith("_f1")}
    has_intervals = column in results.get("report_by", {})
    is_aliased = column in list_aliased_columns(results)
    rows = []
    for position, (group_name, metrics) in enumerate(results[f"by_{column}"].items(), 1):
        shows_name = not is_aliased or (column != "speaker" and group_name in (EMPTY_GROUP_NAME, OTHER_GROUP_NAME))
        # Pairs instead of a dictionary, because the column or a class may have the name of another header.
        cells = [(title.capitalize(), group_name if shows_name else position), ("Segments", metrics["segments"])]
        primary_cell, *other_cells = _format_metrics(task, metrics, metric_titles).items()
        if has_intervals:
            interval = format_interval(metrics[f"{task.primary_metric}_ci95"], task.decimal_places)
            cells += [("Speakers", metrics["speakers"]), primary_cell, ("95% interval", interval)]
        else:
            cells.append(primary_cell)
        cells += [*other_cells, *metrics.get("recall", {}).items()]
        header, values = zip(*cells, strict=True)
        rows.append(values)
    return pd.DataFrame(rows, columns=list(header))


def build_group_tables(results: dict[str, Any], columns: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Build a table of metrics and class recalls for each of `columns` that `results` is grouped by, keyed by title.

    Reports are shared, so a name that may identify a speaker is replaced by its position in metrics.json, from 1.
    """
    tables = {}
    for column in columns:
        if f"by_{column}" in results:
            title = "corpus" if column == "source" and "corpus" not in columns else column
            tables[title] = _build_group_table(results, column, title)
    return tables


def format_group_tables(results: dict[str, Any]) -> list[str]:
    """Format the tables of `results` by source, condition and `report_by` as lines, each table with its notes."""
    lines = []
    for title, table in build_group_tables(results, list_group_columns(results, ["source", "condition"])).items():
        lines += [format_markdown(table), ""]
        if title in list_aliased_columns(results):
            lines += [f"The values of {title} may identify speakers, so they are numbered as in metrics.json.", ""]
        if title in results.get("report_by", {}) and table.isna().to_numpy().any():
            lines += ["A group without a recall lacks that class, and its UA covers only its other classes.", ""]
    return lines


def _build_class_table(metrics_by_class: dict[str, dict[str, Any]]) -> pd.DataFrame:
    rows = [
        [label, metrics["support"], metrics["precision"], metrics["recall"], metrics["f1"]]
        for label, metrics in metrics_by_class.items()
    ]
    return pd.DataFrame(rows, columns=["Class", "Segments", "Precision", "Recall", "F1"])


def _build_target_table(metrics_by_target: dict[str, dict[str, Any]]) -> pd.DataFrame:
    rows = [
        [target, f"{metrics['ccc']:.3f}", format_interval(metrics["ccc_ci95"], 3), f"{metrics['mae']:.3g}"]
        for target, metrics in metrics_by_target.items()
    ]
    return pd.DataFrame(rows, columns=["Target", "CCC", "95% interval", "Mean absolute error"])


_OUTPUT_TABLE_BUILDERS = {"classification": _build_class_table, "regression": _build_target_table}


def build_output_table(results: dict[str, Any]) -> pd.DataFrame:
    """Build a table of the metrics in `results`, with a row for each class or regression target."""
    task = restore_task(results)
    return _OUTPUT_TABLE_BUILDERS[task.name](task.get_output_metrics(results))


def format_primary_metric(results: dict[str, Any]) -> str:
    """Format the primary metric in `results` with its 95% interval, as in "UA 73.1 [70.2, 75.9]"."""
    task = restore_task(results)
    value = format_mean_and_deviation([results[task.primary_metric]], task.decimal_places)
    interval = format_interval(results[f"{task.primary_metric}_ci95"], task.decimal_places)
    return f"{task.metric_titles[task.primary_metric]} {value} {interval}"


def build_learning_curve_table(results: dict[str, Any]) -> pd.DataFrame:
    """Build a table of the `learning_curve` in `results`, with a row for each fraction of the labels."""
    task = restore_task(results)
    rows = [
        [
            f"{100 * point['share']:g}%",
            point["labelled"],
            format_mean_and_deviation([point["score"]], task.decimal_places),
            format_interval(point["ci95"], task.decimal_places),
        ]
        for point in results["learning_curve"]["points"]
    ]
    metric_title = task.metric_titles[task.primary_metric]
    return pd.DataFrame(rows, columns=["Labels", "Segments per fold", metric_title, "95% interval"])


def format_learning_curve_conclusion(results: dict[str, Any]) -> str:
    """State whether the last step of the `learning_curve` in `results` is a significant gain."""
    task = restore_task(results)
    curve = results["learning_curve"]
    previous_percent = 100 * curve["points"][-2]["share"]
    difference = curve["last_step"]["difference"]
    bounds = curve["last_step"]["ci95"]
    if bounds and bounds[0] > 0:
        conclusion = "the score is still rising, so more labels should help"
    else:
        conclusion = "no clear gain from more labels of the same speakers"
    return (
        f"From {previous_percent:g}% of the labels to all, {task.metric_titles[task.primary_metric]} changed by "
        f"{difference:+.{task.decimal_places}f} {format_interval(bounds, task.decimal_places)}: {conclusion}."
    )


def format_summary(results: dict[str, Any]) -> str:
    """Format `results` as the summary that `train` and `evaluate` print last."""
    lines = [f"{results['corpus']}, {results['protocol']}"]
    if "encoders" in results:
        lines.append(format_model_name(results))
    lines += ["", format_markdown(build_fold_table(results)), "", *format_group_tables(results)]
    if "learning_curve" in results:
        lines += [format_markdown(build_learning_curve_table(results)), ""]
        lines += [format_learning_curve_conclusion(results), ""]
    lines.append(f"{format_primary_metric(results)} (95%, over {results['speakers']} speakers)")
    task = restore_task(results)
    output_metrics = task.get_output_metrics(results)
    tested_labels = [label for label in task.class_names if output_metrics[label]["support"]]
    if tested_labels:
        recalls = [f"{label} {output_metrics[label]['recall']:.1f}" for label in tested_labels]
        lines.append(f"Recall: {', '.join(recalls)}")
    if "pretrained_model" in results:
        lines += ["", format_markdown(build_adaptation_table(results)), ""]
    return "\n".join([*lines, *list_warnings(results)])


def format_corpus_summary(dataset: Dataset) -> str:
    """Format the protocol, notes and statistics tables of `dataset` as Markdown, for corpus.md."""
    corpus = dataset.corpus
    sections = [f"## {table.title}\n\n{format_markdown(table.frame)}" for table in dataset.corpus_tables.values()]
    return "\n\n".join([f"# {corpus.name}: {corpus.protocol}", *corpus.notes, *sections]) + "\n"
