"""Package a run of speech/starter.yaml as the bundled model.

Usage: python recipes/starter/pack.py RUN_DIRECTORY
"""

import argparse
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.arrays import Floats
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.config.pretrained import STARTER_DIRECTORY
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.training_digests import TRAINING_DIGESTS_FILE
from speechbrain_ser.inference.classifier import EmotionClassifier
from speechbrain_ser.metrics.alerts import AlertThreshold, compute_alert_scores, fit_alert_threshold
from speechbrain_ser.models.serialization import DESCRIPTION_FILE, TRAINED_WEIGHTS_FILE, read_description_json
from speechbrain_ser.storage.atomic import write_json

ALERT_LABELS = ["anger", "fear"]
FALSE_ALERTS_PER_HOUR = 2


def score_calm_calls(run: Run) -> tuple[list[Floats], list[float]]:
    """Score each calm call with the model of the fold that has the call in its test set.

    Arguments
    ---------
    run : Run
        A finished run of speech/starter.yaml.

    Returns
    -------
    call_scores : list[Floats]
        For each call, the alert scores of its classified turns.
    call_hours : list[float]
        The duration of each call, in hours.
    """
    call_scores = []
    call_hours = []
    predicted_labels = []
    for manifest_directory in sorted(run.directory.glob("manifests/fold_*")):
        classifier = EmotionClassifier(run.directory / manifest_directory.name / "model")
        pipeline = CallPipeline(classifier)
        test_segments = pd.read_csv(manifest_directory / "test.csv")
        for wav in test_segments.loc[test_segments["source"] == "calls", "wav"].unique():
            recording = Recording(wav)
            turns = pipeline.run(recording)
            predictions = [turn.prediction for turn in turns if turn.prediction and turn.prediction.label]
            probabilities = classifier.task.stack_predictions(predictions)
            call_scores.append(compute_alert_scores(probabilities, classifier.labels, ALERT_LABELS))
            call_hours.append(recording.duration / 3600)
            predicted_labels += [prediction.label for prediction in predictions]
    false_positive_count = sum(label in ALERT_LABELS for label in predicted_labels)
    print(f"Calm turns classified as anger or fear: {false_positive_count} of {len(predicted_labels)}.")
    return call_scores, call_hours


def count_false_alerts(call_scores: list[Floats], call_hours: list[float]) -> int:
    """Count the `call_scores` above a threshold fitted on the other calls' scores and `call_hours` (leave-one-out)."""
    false_alert_count = 0
    for index, held_out_scores in enumerate(call_scores):
        training_scores = call_scores[:index] + call_scores[index + 1 :]
        training_hours = call_hours[:index] + call_hours[index + 1 :]
        alert_threshold = fit_alert_threshold(ALERT_LABELS, training_scores, training_hours, FALSE_ALERTS_PER_HOUR)
        false_alert_count += int((held_out_scores > alert_threshold.threshold).sum())
    return false_alert_count


def rebase_class_priors(calibration: dict[str, Any]) -> dict[str, Any]:
    """Return an equivalent of the stored `calibration` whose `expected_shares` are uniform.

    The recipe's `class_shares` only correct the bias of the head on unseen corpora. A user's `class_shares` replace
    `expected_shares`, so the correction moves to `training_shares`, where it still applies.
    """
    prior_ratios = np.divide(calibration["training_shares"], calibration["expected_shares"])
    class_count = len(prior_ratios)
    return calibration | {
        "training_shares": (prior_ratios / prior_ratios.sum()).tolist(),
        "expected_shares": [1 / class_count] * class_count,
    }


def write_starter_model(run: Run, alert_threshold: AlertThreshold, output_directory: Path) -> None:
    """Write the final model of `run`, with `alert_threshold` and without encoder weights, to `output_directory`."""
    model_directory = run.directory / "model"
    description = read_description_json(model_directory)
    description["calibration"] = rebase_class_priors(description["calibration"])
    description["branches"][0]["encoder"] = {"hub": run.read_settings()["speech_encoder"][0]}
    description["checksums"] = {TRAINED_WEIGHTS_FILE: description["checksums"][TRAINED_WEIGHTS_FILE]}
    description["alerts"] = asdict(alert_threshold)
    write_json(output_directory / DESCRIPTION_FILE, description)
    for file_name in (TRAINED_WEIGHTS_FILE, TRAINING_DIGESTS_FILE):
        shutil.copyfile(model_directory / file_name, output_directory / file_name)


def main() -> None:
    """Fit the alert threshold, and overwrite the bundled model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the output directory of the training run")
    run = Run(parser.parse_args().run)
    call_scores, call_hours = score_calm_calls(run)
    false_alert_count = count_false_alerts(call_scores, call_hours)
    print(
        f"False alerts with leave-one-call-out thresholds: {false_alert_count} in {60 * sum(call_hours):.1f} minutes."
    )
    alert_threshold = fit_alert_threshold(ALERT_LABELS, call_scores, call_hours, FALSE_ALERTS_PER_HOUR)
    write_starter_model(run, alert_threshold, STARTER_DIRECTORY)
    print(alert_threshold.format_summary())
    print(f"Wrote {STARTER_DIRECTORY}. Evaluate it with benchmarks.starter, and update its README.md.")


if __name__ == "__main__":
    main()
