"""Late fusion and ensembles: a weighted mean of the predictions of finished runs, fold by fold."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.metrics.calibration import fuse_predictions
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.models.serialization import load_description, save_late_fusion
from speechbrain_ser.text import clean_transcript
from speechbrain_ser.training.fold_split import FitResult, FoldSplit
from speechbrain_ser.training.member_inputs import copy_member_inputs
from speechbrain_ser.training.trainer import Trainer

MAX_GRID_RESOLUTION = 10  # weights are multiples of 1 / resolution
MAX_GRID_SIZE = 500


def _build_weight_grid(member_count: int) -> list[list[float]]:
    """Return a grid of weight vectors that sum to 1, at the finest resolution that MAX_GRID_SIZE allows."""
    resolution = MAX_GRID_RESOLUTION
    while resolution > 1 and math.comb(member_count + resolution - 1, resolution) > MAX_GRID_SIZE:
        resolution -= 1
    member_indices = range(member_count)
    grid = []
    for combination in itertools.combinations_with_replacement(member_indices, resolution):
        grid.append([combination.count(index) / resolution for index in member_indices])
    return grid


class MemberPredictions(NamedTuple):
    """The stored predictions of an ensemble's members for the same rows.

    Attributes
    ----------
    values : list[Floats]
        For each member, probabilities or ratings with shape (row_count, output_count).
    input_masks : list[np.ndarray]
        For each member, whether it had an input for each row. A text model has none if the transcript is empty.
    """

    values: list[Floats]
    input_masks: list[np.ndarray]

    def compute_weighted_mean(self, weights: Sequence[float]) -> Floats:
        """Return the mean of the members' values under `weights`, with shape (row_count, output_count)."""
        return fuse_predictions(self.values, self.input_masks, weights)


class LateFusionTrainer(Trainer):
    """Select the weights of an ensemble of finished runs. It takes the arguments of `Trainer`.

    The constructor checks the members' inputs, so a conflict is reported before anything is written.
    """

    # Both belong to the last fit.
    split: FoldSplit
    weights: list[float]

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
    ) -> None:
        super().__init__(recipe, dataset, run, members, first_fold_number)
        finished_fold_number = min(recipe.execution.folds or [1])
        copy_member_inputs(dataset, recipe, members, finished_fold_number)

    @override
    def fit(self, split: FoldSplit) -> FitResult:
        self.split = split
        if split.fold_hyperparameters:
            fold_weights = [hyperparameters["weights"] for hyperparameters in split.fold_hyperparameters]
            self.weights = np.mean(fold_weights, axis=0).tolist()
            return FitResult({"weights": self.weights})
        predictions = self._read_member_predictions("valid", split.valid)
        self.weights = self._select_weights(predictions, split.valid)
        return FitResult({"weights": self.weights}, self._fuse_to_logits(predictions))

    @override
    def compute_logits(self, rows: Integers) -> Floats:
        return self._fuse_to_logits(self._read_member_predictions("test", rows))

    @override
    def create_output_transform(self, split: FoldSplit) -> OutputTransform:
        # The members' probabilities may already include class priors, which must not be applied twice.
        model_directories = self.get_member_model_directories(split)
        member_transforms = [load_description(directory).output_transform for directory in model_directories]
        return self.get_fold_task(split).create_ensemble_transform(member_transforms, self.weights)

    @override
    def save_model(self, model_directory: Path, output_transform: OutputTransform) -> None:
        member_directories = self.get_member_model_directories(self.split)
        save_late_fusion(member_directories, self.weights, output_transform, model_directory)

    @override
    def describe_model(self) -> dict[str, Any]:
        """Also return `seconds`, so that the fold reports its members' training time instead of its own."""
        records = [member.read_fold_record(self.split.fold_number) for member in self.members]
        return {
            "trainable_parameters": sum(record["trainable_parameters"] for record in records),
            "seconds": sum(record["seconds"] for record in records),
            "encoders": [encoder for record in records for encoder in record["encoders"]],
            "precision": records[0]["precision"],
            "device": records[0]["device"],
        }

    def _read_member_predictions(self, split_name: str, rows: Integers) -> MemberPredictions:
        fold_number = self.split.fold_number
        segment_ids = self.dataset.segments["ID"].iloc[rows]
        has_transcript = np.array([bool(clean_transcript(text)) for text in self.dataset.transcripts])[rows]
        values = []
        input_masks = []
        for member in self.members:
            table = member.read_predictions(split_name, fold_number).set_index("ID").loc[segment_ids]
            values.append(self.task.get_predictions(table))
            encoders = member.read_fold_record(fold_number)["encoders"]
            reads_speech = any(encoder["modality"] == "speech" for encoder in encoders)
            input_masks.append(has_transcript | reads_speech)
        return MemberPredictions(values, input_masks)

    def _select_weights(self, predictions: MemberPredictions, rows: Integers) -> list[float]:
        """Return equal weights, or with `fit_fusion_weight` those with the lowest loss on `rows`."""
        member_count = len(self.members)
        equal_weights = [1 / member_count] * member_count
        if not self.recipe.members.fit_fusion_weight:
            return equal_weights
        segments = self.dataset.segments.iloc[rows]

        def compute_loss(weights: list[float]) -> float:
            # No temperature is fitted: it would undo the flattening by an uninformative member, and hide its cost.
            return self.task.compute_validation_loss(predictions.compute_weighted_mean(weights), segments)

        return min([equal_weights, *_build_weight_grid(member_count)], key=compute_loss)

    def _fuse_to_logits(self, predictions: MemberPredictions) -> Floats:
        return self.get_fold_task(self.split).convert_to_logits(predictions.compute_weighted_mean(self.weights))
