"""Measure a run's UA under codecs and noise: run `evaluate` on each fold's model and test set, and pool the folds."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import check_condition, format_arguments
from speechbrain_ser import cli
from speechbrain_ser.config.run_directory import Run

# The largest accepted decrease from the UA on clean audio, in percentage points.
MAX_UA_DROP = {"g711": 3, "gsm": 3, "amr": 3, "opus": 3, "noise_10db": 6}


def evaluate_fold(run_directory: Path, fold_name: str, conditions: list[str]) -> dict[str, Any]:
    """Evaluate the model of `fold_name` in `run_directory` under `conditions`, and return its metrics.json."""
    model_directory = run_directory / fold_name / "model"
    test_manifest = run_directory / "manifests" / fold_name / "test.csv"
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = format_arguments("evaluate", model_directory, test_manifest, output_folder=output_directory)
        exit_status = cli.main([*arguments, "--conditions", *conditions])
        check_condition(exit_status == 0, f"Evaluated {fold_name}.")
        return Run(Path(output_directory)).read_metrics()


def compute_pooled_ua(fold_metrics: list[dict[str, Any]], condition: str) -> float:
    """Return the UA under `condition`, with the recall of each class in `fold_metrics` weighted by its support."""
    supports = []
    recalls = []
    for metrics in fold_metrics:
        supports.append([class_metrics["support"] for class_metrics in metrics["per_class"].values()])
        # The recall of a class without test segments is None.
        recalls.append([recall or 0 for recall in metrics["by_condition"][condition]["recall"].values()])
    pooled_recalls = np.multiply(supports, recalls).sum(axis=0) / np.sum(supports, axis=0)
    return float(pooled_recalls.mean())


def main() -> None:
    """Print the UA under each condition, and check it against MAX_UA_DROP."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the output directory of a training run")
    parser.add_argument("--conditions", nargs="+", default=list(MAX_UA_DROP), help="passed to `evaluate`")
    options = parser.parse_args()
    fold_names = [directory.name for directory in sorted(options.run.glob("manifests/fold_*"))]
    fold_metrics = [evaluate_fold(options.run, fold_name, options.conditions) for fold_name in fold_names]
    ua_by_condition = {name: compute_pooled_ua(fold_metrics, name) for name in ["clean", *options.conditions]}
    print(", ".join(f"{condition} {ua:.1f}" for condition, ua in ua_by_condition.items()))
    for condition in options.conditions:
        if condition in MAX_UA_DROP:
            max_drop = MAX_UA_DROP[condition]
            ua_drop = ua_by_condition["clean"] - ua_by_condition[condition]
            check_condition(ua_drop <= max_drop, f"The UA under {condition} is within {max_drop} of the clean UA.")


if __name__ == "__main__":
    main()
