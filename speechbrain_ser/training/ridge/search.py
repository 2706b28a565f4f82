"""Selecting the hyperparameters of a ridge regression by the loss on held-out speakers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from speechbrain_ser.tasks import Task
from speechbrain_ser.training.encoder_inputs import NO_AUGMENTATION, Example
from speechbrain_ser.training.fold_split import HeldOutLogits
from speechbrain_ser.training.ridge.layer_pruning import select_min_depth
from speechbrain_ser.training.ridge.solvers import RidgeHyperparameters, RidgeProblem, RidgeSolver, create_solver


class HyperparameterSearch:
    """A coordinate search over the penalty, the text weight and the depth of the speech encoder.

    Arguments
    ---------
    problem : RidgeProblem
        The regression, with the features of all layers.
    examples : Sequence[Example]
        The example in each row of `problem`. Only the unaugmented ones count in the loss.
    segments : pd.DataFrame
        All the segments of the dataset.
    task : Task
        Computes the loss at the best temperature.
    feature_counts : Mapping[int, int]
        The result of `count_features_by_layer`, or an empty mapping to use all layers.
    """

    def __init__(
        self,
        problem: RidgeProblem,
        examples: Sequence[Example],
        segments: pd.DataFrame,
        task: Task,
        feature_counts: Mapping[int, int],
    ) -> None:
        self._problem = problem
        self._rows = np.array([example.row for example in examples])
        self._is_unaugmented = np.array([example.augmentation_id == NO_AUGMENTATION for example in examples])
        self._segments = segments
        self._task = task
        self._feature_counts = feature_counts
        self._solvers: dict[int | None, RidgeSolver] = {}  # at most one, since each holds its kernels
        self._held_out_logits: dict[RidgeHyperparameters, HeldOutLogits] = {}

    def select_hyperparameters(
        self, penalties: Sequence[float], text_weights: Sequence[float], depth_tolerance: float | None
    ) -> RidgeHyperparameters:
        """Select the penalty, then the text weight, then the penalty again, and finally the depth.

        Arguments
        ---------
        penalties : Sequence[float]
            The candidate penalties.
        text_weights : Sequence[float]
            The candidate weights of the text kernel.
        depth_tolerance : float or None
            The increase in log loss that is acceptable for a shallower encoder, or None to use all layers.

        Returns
        -------
        RidgeHyperparameters
            The selected values. The earlier candidate wins a tie.
        """
        layers = list(self._feature_counts)
        best = RidgeHyperparameters(penalties[0], text_weights[0], max(layers, default=None))
        best = min((best._replace(penalty=penalty) for penalty in penalties), key=self._compute_loss)
        best = min((best._replace(text_weight=weight) for weight in text_weights), key=self._compute_loss)
        best = min((best._replace(penalty=penalty) for penalty in penalties), key=self._compute_loss)
        if not layers or depth_tolerance is None:
            return best

        def compute_loss_at_depth(layer: int) -> float:
            return self._compute_loss(best._replace(last_layer=layer))

        last_layer = select_min_depth(layers, compute_loss_at_depth, self._task.scale_loss_tolerance(depth_tolerance))
        return best._replace(last_layer=last_layer)

    def get_solver(self, last_layer: int | None) -> RidgeSolver:
        """Return the solver for the speech features up to `last_layer`, or for all features if it is None."""
        if last_layer not in self._solvers:
            self._solvers.clear()
            speech_block, *other_blocks = self._problem.blocks
            if last_layer is not None:
                speech_block = speech_block[:, : self._feature_counts[last_layer]]
            self._solvers[last_layer] = create_solver(replace(self._problem, blocks=[speech_block, *other_blocks]))
        return self._solvers[last_layer]

    def predict_held_out(self, hyperparameters: RidgeHyperparameters) -> HeldOutLogits:
        """Return the held-out logits of the unaugmented examples for `hyperparameters`. The result is cached."""
        if hyperparameters not in self._held_out_logits:
            indices, logits = self.get_solver(hyperparameters.last_layer).predict_held_out(hyperparameters)
            mask = self._is_unaugmented[indices]
            self._held_out_logits[hyperparameters] = HeldOutLogits(logits.numpy()[mask], self._rows[indices[mask]])
        return self._held_out_logits[hyperparameters]

    def _compute_loss(self, hyperparameters: RidgeHyperparameters) -> float:
        logits, rows = self.predict_held_out(hyperparameters)
        _, loss = self._task.fit_temperature(logits, self._segments.iloc[rows])
        return loss
