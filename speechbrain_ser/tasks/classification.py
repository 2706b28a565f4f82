"""Classification: one label for each segment, and one model output for each label."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Integers, Samples
from speechbrain_ser.metrics import classification
from speechbrain_ser.metrics.calibration import (
    Calibration,
    average_class_priors,
    complete_class_priors,
    compute_log,
    fit_temperature,
)
from speechbrain_ser.metrics.output_transform import Array, OutputTransform, Temperature
from speechbrain_ser.metrics.significance import AdditiveMetric
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.tasks.base import ALL_ROWS, CostFunction, RowSelection, Task, compute_weighted_cost


@dataclass(frozen=True)
class ClassificationTask(Task):
    """Predicts class probabilities. A segment with annotator votes is trained on their distribution (soft labels)."""

    name = "classification"
    output_key = "labels"
    values_name = "probabilities"
    primary_metric = "ua"
    decimal_places = 1
    default_cost_name = None

    def __post_init__(self) -> None:
        """Validate `class_shares` before any training."""
        if self.settings.class_shares:
            complete_class_priors(self.settings.class_shares, self.output_names)

    @property
    @override
    def class_names(self) -> list[str]:
        return self.output_names

    @property
    @override
    def target_columns(self) -> list[str]:
        return ["label"]

    @override
    def find_labels(self, segments: pd.DataFrame) -> set[str]:
        return set(segments["label"]) - {""}

    @override
    def require_classes(self, message: str) -> None:
        pass

    def encode_labels(self, segments: pd.DataFrame) -> Integers:
        """Return the class index of each row of `segments`."""
        return classification.encode_labels(segments["label"], self.output_names)

    @override
    def encode_targets(self, segments: pd.DataFrame) -> Floats:
        targets = np.eye(len(self.output_names))[self.encode_labels(segments)]
        if "votes" not in segments:
            return targets
        for votes_json, rows in segments.groupby("votes").indices.items():
            if votes_json:  # a row without votes keeps its one-hot label
                votes = json.loads(str(votes_json))
                vote_counts = np.array([votes.get(label, 0) for label in self.output_names])
                targets[rows] = vote_counts / vote_counts.sum()
        return targets

    @override
    def encode_ridge_targets(self, segments: pd.DataFrame) -> Floats:
        return self.encode_targets(segments) - 1 / len(self.output_names)

    @override
    def compute_sample_weights(self, segments: pd.DataFrame, training_rows: RowSelection = ALL_ROWS) -> Floats:
        weights = super().compute_sample_weights(segments, training_rows)
        if self.settings.class_balanced:
            targets = self.encode_targets(segments)
            class_totals = weights[training_rows] @ targets[training_rows]
            class_weights = (targets / np.where(class_totals > 0, class_totals, 1)).sum(axis=1)
            weights = weights * class_weights
        return weights / weights[training_rows].mean()

    @override
    def compute_loss(self, cost_function: CostFunction, logits: Array, targets: Array, weights: Array) -> Array:
        # A segment is repeated for each class with a non-zero target, and weighted by that target.
        rows, class_indices = targets.nonzero(as_tuple=True)
        log_probabilities = logits[rows].log_softmax(-1)
        row_weights = weights[rows] * targets[rows, class_indices]
        return compute_weighted_cost(cost_function, log_probabilities, class_indices, row_weights, len(targets))

    @override
    def compute_validation_loss(self, values: Floats, segments: pd.DataFrame) -> float:
        log_likelihoods = (self.encode_targets(segments) * np.log(values)).sum(axis=1)
        return -float(self.compute_sample_weights(segments) @ log_likelihoods)

    @override
    def fit_temperature(self, logits: Floats, segments: pd.DataFrame) -> tuple[float, float]:
        return fit_temperature(logits, self.encode_targets(segments), self.compute_sample_weights(segments))

    @override
    def create_output_transform(self, temperature: Temperature = 1.0) -> Calibration:
        class_totals = self.compute_sample_weights(self.training_set) @ self.encode_targets(self.training_set)
        class_priors = class_totals / class_totals.sum()
        return Calibration(class_priors.tolist(), temperature)

    @override
    def create_ensemble_transform(
        self, member_transforms: Sequence[OutputTransform], weights: Sequence[float]
    ) -> Calibration:
        # The members' probabilities may already include a prior correction, which must not be applied twice.
        return Calibration(average_class_priors(member_transforms, weights))

    @override
    def convert_to_logits(self, values: Floats) -> Floats:
        return compute_log(values)

    @override
    def create_prediction(self, values: Floats, text: str | None, embedding: Samples) -> Prediction:
        probabilities = dict(zip(self.output_names, values.tolist(), strict=True))
        return Prediction(self.output_names[values.argmax()], probabilities, text, embedding=embedding)

    @override
    def format_predictions(self, values: Floats) -> dict[str, Any]:
        return classification.build_probability_columns(values, self.output_names)

    @override
    def get_column_name(self, output_name: str) -> str:
        return classification.get_probability_column_name(output_name)

    @property
    @override
    def tier_columns(self) -> dict[str, str]:
        return {"emotion": "predicted"}

    @property
    @override
    def selection_metric(self) -> str:
        return self.settings.valid_metric

    @property
    @override
    def metric_titles(self) -> dict[str, str]:
        return {"ua": "UA", "wa": "WA", "macro_f1": "Macro F1", "weighted_f1": "Weighted F1"}

    @property
    @override
    def metric(self) -> AdditiveMetric:
        return classification.UA

    def _count_confusions(self, predictions: pd.DataFrame) -> Integers:
        return classification.count_confusions(predictions, self.output_names)

    @override
    def compute_metrics(self, predictions: pd.DataFrame) -> dict[str, float]:
        return classification.compute_metrics(self._count_confusions(predictions))

    @override
    def compute_group_metrics(self, predictions: pd.DataFrame) -> dict[str, Any]:
        class_metrics = classification.compute_class_metrics(self._count_confusions(predictions), self.output_names)
        recalls = {label: metrics["recall"] for label, metrics in class_metrics.items()}
        return super().compute_group_metrics(predictions) | {"recall": recalls}

    @override
    def compute_comparable_metrics(self, predictions: pd.DataFrame) -> dict[str, Any]:
        # Any other prediction is an error, but not a class whose F1 of 0 would lower the macro average.
        labels = sorted(set(predictions["label"]))
        predicted = predictions["predicted"].where(predictions["predicted"].isin(labels), "")
        confusion = classification.count_confusions(predictions.assign(predicted=predicted), [*labels, ""])
        class_metrics = classification.compute_class_metrics(confusion, labels)
        return classification.compute_metrics(confusion) | {
            "macro_f1": float(np.mean([metrics["f1"] for metrics in class_metrics.values()])),
            "recall": {label: metrics["recall"] for label, metrics in class_metrics.items()},
        }

    @override
    def summarize_predictions(self, predictions: pd.DataFrame) -> dict[str, Any]:
        return classification.summarize_predictions(predictions, self.output_names)

    @override
    def get_output_metrics(self, results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        return results["per_class"]

    @override
    def get_collapse_warning(self, predictions: pd.DataFrame) -> str | None:
        return classification.detect_collapse(self._count_confusions(predictions))

    @override
    def rank_errors(self, predictions: pd.DataFrame) -> pd.DataFrame:
        table = predictions.assign(confidence=self.get_predictions(predictions).max(axis=1))
        errors = table[table["label"] != table["predicted"]]
        return errors.sort_values("confidence", ascending=False, kind="stable")
