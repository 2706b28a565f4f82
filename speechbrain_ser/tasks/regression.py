"""Regression: one rating for each segment and target, and one model output for each target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Samples
from speechbrain_ser.errors import InputError
from speechbrain_ser.metrics.output_transform import Array, OutputTransform, Temperature
from speechbrain_ser.metrics.regression import (
    TargetScaler,
    build_rating_columns,
    compute_ccc,
    create_mean_ccc_metric,
    get_prediction_column_names,
)
from speechbrain_ser.metrics.significance import AdditiveMetric, compute_confidence_interval
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.tasks.base import CostFunction, Task, compute_weighted_cost

CCC_PER_LOG_LOSS = 0.25  # a tolerance of 0.02 in log loss corresponds to 0.005 in CCC


@dataclass(frozen=True)
class RegressionTask(Task):
    """Predicts ratings, such as arousal. The model is trained on ratings that are standardized on the training set."""

    name = "regression"
    output_key = "targets"
    values_name = "ratings"
    primary_metric = "ccc"
    decimal_places = 3
    default_cost_name = "mse_loss"

    def __post_init__(self) -> None:
        """Reject the settings that apply only to classification."""
        if self.settings.class_shares or self.settings.valid_metric != "ua":
            raise InputError(
                "class_shares and valid_metric are for classes. Remove them: with targets, models are selected by "
                "their mean CCC."
            )

    @property
    @override
    def target_names(self) -> list[str]:
        return self.output_names

    @property
    @override
    def target_columns(self) -> list[str]:
        return self.output_names

    @override
    def find_labels(self, segments: pd.DataFrame) -> set[str]:
        return set()

    @override
    def require_classes(self, message: str) -> None:
        raise InputError(message)

    def _get_reference_ratings(self, segments: pd.DataFrame) -> Floats:
        return segments[self.output_names].to_numpy(float)

    @override
    def encode_targets(self, segments: pd.DataFrame) -> Floats:
        return self.convert_to_logits(self._get_reference_ratings(segments))

    @override
    def compute_loss(self, cost_function: CostFunction, logits: Array, targets: Array, weights: Array) -> Array:
        return compute_weighted_cost(cost_function, logits, targets, weights, len(targets))

    @override
    def compute_validation_loss(self, values: Floats, segments: pd.DataFrame) -> float:
        return 1 - float(compute_ccc(self._get_reference_ratings(segments), values).mean())

    @override
    def scale_loss_tolerance(self, tolerance: float) -> float:
        return tolerance * CCC_PER_LOG_LOSS

    @override
    def fit_temperature(self, logits: Floats, segments: pd.DataFrame) -> tuple[list[float], float]:
        # CCC is highest when the predictions have the variance of the reference ratings.
        logit_norms = np.linalg.norm(logits, axis=0)
        target_norms = np.linalg.norm(self.encode_targets(segments), axis=0)
        is_defined = logit_norms * target_norms > 0
        temperature = np.divide(logit_norms, target_norms, out=np.ones(len(logit_norms)), where=is_defined).tolist()
        ratings = self.create_output_transform(temperature).apply(logits)
        return temperature, self.compute_validation_loss(ratings, segments)

    @override
    def create_output_transform(self, temperature: Temperature = 1.0) -> TargetScaler:
        ratings = self._get_reference_ratings(self.training_set)
        deviations = [deviation or 1 for deviation in ratings.std(axis=0).tolist()]
        return TargetScaler(ratings.mean(axis=0).tolist(), deviations, temperature)

    @override
    def create_ensemble_transform(
        self, member_transforms: Sequence[OutputTransform], weights: Sequence[float]
    ) -> TargetScaler:
        return self.create_output_transform()

    @override
    def convert_to_logits(self, values: Floats) -> Floats:
        return self.create_output_transform().convert_to_logits(values)

    @override
    def create_prediction(self, values: Floats, text: str | None, embedding: Samples) -> Prediction:
        ratings = dict(zip(self.output_names, values.tolist(), strict=True))
        return Prediction(None, text=text, embedding=embedding, ratings=ratings)

    @override
    def format_predictions(self, values: Floats) -> dict[str, Any]:
        return build_rating_columns(values, self.output_names)

    @override
    def get_column_name(self, output_name: str) -> str:
        return get_prediction_column_names([output_name])[0]

    @property
    @override
    def tier_columns(self) -> dict[str, str]:
        return {target: self.get_column_name(target) for target in self.output_names}

    @property
    @override
    def metric_titles(self) -> dict[str, str]:
        titles = {"ccc": "CCC"}
        if len(self.output_names) > 1:
            titles |= {f"ccc_{target}": target for target in self.output_names}
        return titles

    @property
    @override
    def metric(self) -> AdditiveMetric:
        return create_mean_ccc_metric(self.output_names)

    def _compute_residuals(self, predictions: pd.DataFrame) -> Floats:
        return self.get_predictions(predictions) - self._get_reference_ratings(predictions)

    @override
    def compute_metrics(self, predictions: pd.DataFrame) -> dict[str, float]:
        target_cccs = compute_ccc(self._get_reference_ratings(predictions), self.get_predictions(predictions)).tolist()
        metrics = {"ccc": float(np.mean(target_cccs))}
        for target, ccc in zip(self.output_names, target_cccs, strict=True):
            metrics[f"ccc_{target}"] = ccc
        return metrics

    @override
    def summarize_predictions(self, predictions: pd.DataFrame) -> dict[str, Any]:
        metrics = self.compute_metrics(predictions)
        absolute_errors = np.abs(self._compute_residuals(predictions))
        target_metrics = {}
        for target, target_errors in zip(self.output_names, absolute_errors.T, strict=True):
            target_metrics[target] = {
                "ccc": metrics[f"ccc_{target}"],
                "ccc_ci95": compute_confidence_interval(create_mean_ccc_metric([target]), [predictions]),
                "mae": float(target_errors.mean()),
            }
        return metrics | {
            "ccc_ci95": compute_confidence_interval(self.metric, [predictions]),
            "segments": len(predictions),
            "speakers": int(predictions["speaker"].nunique()),
            "labels": [],
            "targets": self.output_names,
            "per_target": target_metrics,
        }

    @override
    def get_output_metrics(self, results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        return results["per_target"]

    @override
    def get_collapse_warning(self, predictions: pd.DataFrame) -> str | None:
        metrics = self.compute_metrics(predictions)
        chance_standard_error = len(predictions) ** -0.5
        chance_targets = [target for target in self.output_names if metrics[f"ccc_{target}"] <= chance_standard_error]
        if not chance_targets:
            return None
        scores = " and ".join(f"{metrics[f'ccc_{target}']:.3f} on {target}" for target in chance_targets)
        return (
            f"is not clearly better than chance: its CCC is {scores}, and random predictions give 0 "
            f"with a standard error of {chance_standard_error:.3f} on its {len(predictions):,} test segments"
        )

    @override
    def rank_errors(self, predictions: pd.DataFrame) -> pd.DataFrame:
        # `error` is the maximum over the targets, in standard deviations of the reference ratings.
        deviations = self.with_training_set(predictions).create_output_transform().deviations
        standardized_errors = np.abs(self._compute_residuals(predictions) / deviations)
        table = predictions.assign(error=standardized_errors.max(axis=1).round(3))
        return table.sort_values("error", ascending=False, kind="stable")
