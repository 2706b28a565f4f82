"""The trainer that adapts the output layer of a frozen `pretrained_model` in closed form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast, override

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import START_PREDICTION_COLUMN, Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.label_matching import LabelMatch
from speechbrain_ser.data.starting_model import StartingModel
from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.metrics.output_transform import OutputTransform, Temperature
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.tasks import Task
from speechbrain_ser.training.encoder_inputs import Example
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.fold_split import FitResult, FoldSplit
from speechbrain_ser.training.pretrained_model import find_output_layer, load_starting_model, transfer_head
from speechbrain_ser.training.ridge.adaptation import LinearLayer, adapt_layer
from speechbrain_ser.training.ridge.design_matrix import compute_design_matrix, list_examples
from speechbrain_ser.training.ridge.solvers import CHUNK_ROW_COUNT
from speechbrain_ser.training.ridge_trainer import RidgeTrainer


def copy_output_layer(model: EmotionModel) -> LinearLayer:
    """Return a copy of the current weights of the output layer of `model`, on the CPU."""
    layer = find_output_layer(model)
    return LinearLayer(layer.weight.detach().cpu().clone(), layer.bias.detach().cpu().clone())


@torch.no_grad()
def compute_layer_inputs(model: EmotionModel, embeddings: Tensor) -> Tensor:
    """Map `embeddings`, of shape (rows, width), to the input of the output layer of `model`, on the CPU."""
    layer = find_output_layer(model)
    chunks = []
    with layer.register_forward_pre_hook(lambda _layer, inputs: chunks.append(inputs[0].cpu())):
        for chunk in embeddings.split(CHUNK_ROW_COUNT):
            model.head.eval()(chunk.to(layer.weight.device))
    return torch.cat(chunks)


@torch.no_grad()
def adapt_output_layer(
    feature_store: FeatureStore, start: LinearLayer, task: Task, train_rows: Integers, valid_rows: Integers
) -> dict[str, float]:
    """Set the output layer of a model to `start`, adapted to labelled rows.

    Arguments
    ---------
    feature_store : FeatureStore
        The features of the model, which is modified in place.
    start : LinearLayer
        The output layer that `transfer_head` gave the model.
    task : Task
        Encodes the targets and weights of the rows.
    train_rows : Integers
        Rows to fit. If there are none, the layer becomes `start`.
    valid_rows : Integers
        Further rows to fit. A large problem holds out only these to weight its hyperparameters.

    Returns
    -------
    dict[str, float]
        The hyperparameters.
    """
    model = feature_store.model.eval()
    layer = start
    hyperparameters = {}
    if len(train_rows):
        train_examples = list_examples(feature_store, train_rows)
        examples = train_examples + list_examples(feature_store, valid_rows)
        segments = feature_store.dataset.segments.iloc[[example.row for example in examples]]
        adaptation = adapt_layer(
            start,
            features=compute_layer_inputs(model, compute_design_matrix(feature_store, examples)),
            targets=task.encode_targets(segments),
            row_weights=task.compute_sample_weights(segments),
            groups=pd.factorize(segments["group"])[0],
            training_row_count=len(train_examples),
        )
        layer = adaptation.layer
        hyperparameters = adaptation.hyperparameters
    find_output_layer(model).load_state_dict(vars(layer))
    return hyperparameters


class AdaptationTrainer(RidgeTrainer):
    """Adapt the output layer of `pretrained_model`, and keep its other weights. It takes the arguments of `Trainer`.

    The classes get equal total weights in the fit, whose logits are calibrated. `class_balanced` and `calibrate`
    therefore have no effect. The predictions have a further column, with the class that the starting model predicts.
    """

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
    ) -> None:
        super().__init__(recipe, dataset, run, members, first_fold_number)
        self.task = replace(self.task, settings=recipe.task.model_copy(update={"class_balanced": True}))

    @override
    def create_model(self) -> EmotionModel:
        start = cast(StartingModel, self.starting_model)
        model = load_starting_model(self.recipe, start)
        self._label_match = cast(LabelMatch, start.match_labels(self.recipe, self.dataset.segments))
        self._original_layer = copy_output_layer(model)
        self._original_transform = model.output_transform
        model = transfer_head(model, self.task.output_names, self._label_match)
        self._start_layer = copy_output_layer(model)
        if self.recipe.data.few_labels:
            model.requires_grad_(False)
            find_output_layer(model).requires_grad_(True)
        return model

    @override
    def fit(self, split: FoldSplit) -> FitResult:
        self.cache_features()
        no_rows = split.valid[:0]
        hyperparameters = adapt_output_layer(self.feature_store, self._start_layer, self.task, split.train, no_rows)
        if len(split.valid) == 0:
            return FitResult(hyperparameters)
        valid_logits = self.compute_logits(split.valid)
        if self.recipe.training.refit:
            hyperparameters = adapt_output_layer(
                self.feature_store, self._start_layer, self.task, split.train, split.valid
            )
        return FitResult(hyperparameters, valid_logits)

    @override
    def calibrate_outputs(self, split: FoldSplit, result: FitResult, temperature: Temperature = 1.0) -> OutputTransform:
        labels = self.task.output_names
        return Calibration([1 / len(labels)] * len(labels)).with_class_priors(self.get_class_priors(split), labels)

    @override
    def build_predictions(
        self, split: FoldSplit, rows: Integers, logits: Floats | None, output_transform: OutputTransform
    ) -> pd.DataFrame:
        predictions = super().build_predictions(split, rows, logits, output_transform)
        return predictions.assign(**{START_PREDICTION_COLUMN: self._predict_with_start(rows)})

    @torch.no_grad()
    def _predict_with_start(self, rows: Integers) -> list[str]:
        """Return the label that the unchanged starting model gives each of `rows`. Merged classes add up."""
        examples = [Example(row, self.feature_store.evaluation_augmentation_id) for row in rows]
        features = compute_layer_inputs(self.model, compute_design_matrix(self.feature_store, examples))
        probabilities = self._original_transform.apply(self._original_layer.compute_logits(features).numpy())
        label_indices = np.argmax(probabilities @ (self._label_match.build_matrix() > 0).T, axis=1)
        return [self.task.output_names[index] for index in label_indices]
