"""Fitting the weights of a `RidgeHead` in closed form, for the current weights of the rest of the model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from speechbrain_ser.arrays import Integers
from speechbrain_ser.config.settings import TrainingSettings
from speechbrain_ser.models import RidgeHead
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.tasks import Task
from speechbrain_ser.training.encoder_inputs import Example
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.fold_split import FitResult, FoldSplit, HeldOutLogits
from speechbrain_ser.training.ridge.design_matrix import DesignMatrixCache, compute_design_matrix, list_examples
from speechbrain_ser.training.ridge.layer_pruning import count_features_by_layer
from speechbrain_ser.training.ridge.search import HyperparameterSearch
from speechbrain_ser.training.ridge.solvers import CHUNK_ROW_COUNT, RidgeProblem

# A feature whose standard deviation is below either limit is ignored, so that its noise is not scaled to unit variance.
MIN_RELATIVE_DEVIATION = 1e-3  # as a fraction of the feature's mean
MIN_DEVIATION = 1e-4

type DesignMatrixSource = Callable[[FeatureStore, Sequence[Example]], Tensor]


@torch.no_grad()
def fit_ridge(feature_store: FeatureStore, task: Task, settings: TrainingSettings, split: FoldSplit) -> FitResult:
    """Fit the head of a model that has no other trainable weights.

    Arguments
    ---------
    feature_store : FeatureStore
        The features of the model, whose head is modified in place.
    task : Task
        The task, with the training set of `split`.
    settings : TrainingSettings
        Sets the candidate hyperparameters. With `refit`, the head is finally fitted on the validation rows too.
    split : FoldSplit
        The rows to fit.

    Returns
    -------
    FitResult
        Its `valid_logits` come from the fit on the training rows alone.
    """
    regression = _HeadRegression(feature_store, task, settings, split, compute_design_matrix)
    regression.fit_head(include_valid_rows=False)
    valid_logits = feature_store.compute_logits(regression.valid_rows)
    if settings.refit or split.is_final_model:
        regression.fit_head(include_valid_rows=True)
    return FitResult(regression.describe_hyperparameters(), valid_logits, regression.predict_held_out())


@torch.no_grad()
def initialize_ridge_head(
    feature_store: FeatureStore,
    task: Task,
    settings: TrainingSettings,
    split: FoldSplit,
    design_matrix_cache: DesignMatrixCache,
) -> dict[str, Any]:
    """Fit the head before fine-tuning. A random head would degrade the encoder with large, uninformative gradients.

    Arguments
    ---------
    feature_store : FeatureStore
        The features of the model, whose head is modified in place.
    task : Task
        The task, with the training set of `split`.
    settings : TrainingSettings
        Sets the candidate hyperparameters.
    split : FoldSplit
        The rows to fit. The validation rows only select hyperparameters.
    design_matrix_cache : DesignMatrixCache
        Shares the embeddings of the pretrained encoders among the folds.

    Returns
    -------
    dict[str, Any]
        The selected hyperparameters.
    """
    regression = _HeadRegression(feature_store, task, settings, split, design_matrix_cache.load_design_matrix)
    regression.fit_head(include_valid_rows=split.is_final_model)
    # Least squares gives outputs of magnitude 1, which are far too underconfident as logits.
    logits, rows = regression.predict_held_out()
    temperature, _ = task.fit_temperature(logits, feature_store.dataset.segments.iloc[rows])
    head = regression.head
    divisors = head.mean.new_tensor(temperature)
    head.linear.weight.div_(divisors.reshape(-1, 1))
    head.linear.bias.div_(divisors)
    return regression.describe_hyperparameters()


class _HeadRegression:
    """The ridge regression of one split. The constructor standardizes the head and selects the hyperparameters."""

    def __init__(
        self,
        feature_store: FeatureStore,
        task: Task,
        settings: TrainingSettings,
        split: FoldSplit,
        get_design_matrix: DesignMatrixSource,
    ) -> None:
        model = feature_store.model.eval()
        dataset = feature_store.dataset
        self.head = cast(RidgeHead, model.head)
        self._device = feature_store.runtime.device

        # The final model has no validation rows, so it selects hyperparameters with those of the first fold.
        self.valid_rows: Integers = dataset.folds[0].valid if split.is_final_model else split.valid
        train_examples = list_examples(feature_store, np.setdiff1d(split.train, self.valid_rows))
        examples = train_examples + list_examples(feature_store, self.valid_rows)
        training_row_count = len(train_examples)

        design_matrix = get_design_matrix(feature_store, examples)
        standardize_features(self.head.cpu(), design_matrix, training_row_count)
        segments = dataset.segments.iloc[[example.row for example in examples]]
        is_text = _find_text_blocks(model)
        self._problem = RidgeProblem(
            blocks=design_matrix.split(self.head.widths, dim=1),
            is_text=is_text,
            targets=torch.tensor(task.encode_ridge_targets(segments)).float(),
            row_weights=torch.tensor(task.compute_sample_weights(segments, slice(training_row_count))).float(),
            groups=pd.factorize(segments["group"])[0],
            training_row_count=training_row_count,
        )

        depth_tolerance = settings.speech_depth_tolerance
        feature_counts = {} if depth_tolerance is None else count_features_by_layer(model)
        self._text_weights = settings.ridge_text_weights if len(set(is_text)) > 1 else [1.0]
        self._search = HyperparameterSearch(self._problem, examples, dataset.segments, task, feature_counts)
        self._hyperparameters = self._search.select_hyperparameters(
            settings.ridge_penalties, self._text_weights, depth_tolerance
        )

    def fit_head(self, include_valid_rows: bool) -> None:
        """Set the head's linear layer from the training rows, and the validation rows if `include_valid_rows`."""
        row_count = self._problem.row_count if include_valid_rows else self._problem.training_row_count
        solver = self._search.get_solver(self._hyperparameters.last_layer)
        block_coefficients, bias = solver.solve_primal(self._hyperparameters, row_count)
        # The features of the layers above `last_layer` get a weight of zero.
        unused_feature_count = self.head.widths[0] - block_coefficients[0].shape[1]
        block_coefficients[0] = functional.pad(block_coefficients[0], (0, unused_feature_count))
        self.head.linear.load_state_dict({"weight": torch.cat(block_coefficients, dim=1), "bias": bias})
        self.head.to(self._device)

    def predict_held_out(self) -> HeldOutLogits:
        """Return the held-out logits for the selected hyperparameters."""
        return self._search.predict_held_out(self._hyperparameters)

    def describe_hyperparameters(self) -> dict[str, Any]:
        """Return the selected penalty, and the text weight and the last layer if they were searched."""
        description: dict[str, Any] = {"penalty": self._hyperparameters.penalty}
        if len(self._text_weights) > 1:
            description["text_weight"] = self._hyperparameters.text_weight
        if self._hyperparameters.last_layer is not None:
            description["last_layer"] = self._hyperparameters.last_layer
        return description


def _find_text_blocks(model: EmotionModel) -> list[bool]:
    """Return whether each block of the embeddings holds text features. None does if the fusion merges the branches."""
    if len(model.fusion.widths) != len(model.branches):
        return [False] * len(model.fusion.widths)
    return [branch.encoder.modality == "text" for branch in model.branches]


def standardize_features(head: RidgeHead, design_matrix: Tensor, training_row_count: int) -> None:
    """Set the mean and scale of `head` from the training rows, and apply them to `design_matrix` in place."""
    chunks = design_matrix[:training_row_count].split(CHUNK_ROW_COUNT)
    present_counts = _sum_rows(head.compute_content_mask(chunk) for chunk in chunks).clamp_min(1)
    head.mean = _sum_rows(chunks) / present_counts
    head.scale = torch.ones_like(head.mean)
    variances = _sum_rows(head.standardize_embeddings(chunk).square() for chunk in chunks) / present_counts
    deviations = variances.sqrt()
    min_deviations = (MIN_RELATIVE_DEVIATION * head.mean.abs()).clamp_min(MIN_DEVIATION)
    head.scale = torch.where(deviations > min_deviations, 1.0, 0.0) / deviations.clamp_min(min_deviations)
    for chunk in design_matrix.split(CHUNK_ROW_COUNT):
        chunk.copy_(head.standardize_embeddings(chunk))


def _sum_rows(chunks: Iterable[Tensor]) -> Tensor:
    return torch.stack([chunk.sum(0) for chunk in chunks]).sum(0)
