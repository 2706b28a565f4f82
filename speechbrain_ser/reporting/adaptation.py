"""The comparison of an adapted model with the model that it started from."""

from typing import Any

import pandas as pd

from speechbrain_ser.config.run_directory import START_PREDICTION_COLUMN
from speechbrain_ser.metrics.significance import run_paired_test
from speechbrain_ser.tasks import Task

SIGNIFICANCE_LEVEL = 0.05


def compare_with_start(task: Task, predictions: pd.DataFrame, start_name: str, is_tested: bool) -> dict[str, Any]:
    """Build the entry `pretrained_model` of metrics.json.

    Arguments
    ---------
    task : Task
        Computes the metrics.
    predictions : pd.DataFrame
        The test predictions, with `START_PREDICTION_COLUMN`.
    start_name : str
        The name of the starting model.
    is_tested : bool
        Whether the folds had training segments. Otherwise `predictions` are from before any adaptation.

    Returns
    -------
    dict[str, Any]
        The starting model's `name`, `ua`, `wa` and `recall`; and `gain`, the paired test of UA, or None.
    """
    start_predictions = predictions.assign(predicted=predictions[START_PREDICTION_COLUMN])
    metrics = task.compute_group_metrics(start_predictions)
    gain = run_paired_test(task.metric, [start_predictions], [predictions]) if is_tested else None
    return {"name": start_name, **{key: metrics[key] for key in ("ua", "wa", "recall")}, "gain": gain}


def build_adaptation_table(results: dict[str, Any]) -> pd.DataFrame:
    """Build a table of UA, WA and the tested classes' recalls, for the starting and the adapted model of `results`."""
    start = results["pretrained_model"]
    class_metrics = {label: metrics for label, metrics in results["per_class"].items() if metrics["support"]}
    rows = [[start["name"], start["ua"], start["wa"], *(start["recall"][label] for label in class_metrics)]]
    if start["gain"]:
        recalls = [metrics["recall"] for metrics in class_metrics.values()]
        rows.append(["adapted", results["ua"], results["wa"], *recalls])
    recall_titles = [f"{label} ({metrics['support']})" for label, metrics in class_metrics.items()]
    return pd.DataFrame(rows, columns=["Model", "UA", "WA", *recall_titles])


def format_adaptation_conclusion(results: dict[str, Any]) -> str:
    """State whether `results` show that the adapted model differs from the starting one."""
    start = results["pretrained_model"]
    gain = start["gain"]
    if gain is None:
        return (
            f"With one speaker, no one is left to test the adapted model on: neither its accuracy nor its gain over "
            f"{start['name']} can be estimated. Every score here is from before the adaptation. The model itself is "
            "adapted to all the labels, with default hyperparameters. Label a second speaker to test it."
        )
    change = f"Against {start['name']}, UA changed by {gain['difference']:+.1f}"
    if gain["p"] > SIGNIFICANCE_LEVEL:
        verdict = (
            f"{results['segments']:,} labels from {results['speakers']:,} speakers are too few to tell "
            "which model is better"
        )
    else:
        verdict = f"the adapted model's UA is {'higher' if gain['difference'] > 0 else 'lower'}"
    return f"{change} (p = {gain['p']:.2g}, paired over speakers): {verdict}."
