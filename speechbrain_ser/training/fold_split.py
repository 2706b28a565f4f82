"""The input and the result of one fit, and the seeds that belong to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechbrain_ser.arrays import Floats, Integers

FINAL_MODEL_FOLD_NUMBER = 0


def derive_seed(*position: int) -> int:
    """Derive a seed from `position`, such as (seed, fold number, epoch, step).

    Random draws then depend on the position in the run and not on what ran before, so a resumed run is exact.
    """
    return int(np.random.SeedSequence(position).generate_state(1)[0])


@dataclass(frozen=True)
class FoldSplit:
    """The data of one fit. It has no test rows, so no hyperparameter can depend on them.

    Arguments
    ---------
    fold_number : int
        The fold, from 1, or 0 for the final model.
    train : Integers
        The indices of the training rows in the dataset.
    valid : Integers
        The indices of the validation rows. It is empty for the final model.
    directory : Path
        Receives the checkpoints and the training log.
    fold_hyperparameters : Sequence[dict[str, Any]]
        For the final model, the `FitResult.hyperparameters` of each finished fold.
    """

    fold_number: int
    train: Integers
    valid: Integers
    directory: Path
    fold_hyperparameters: Sequence[dict[str, Any]] = ()

    @property
    def is_final_model(self) -> bool:
        """Whether this fit uses all the rows, after the folds."""
        return self.fold_number == FINAL_MODEL_FOLD_NUMBER

    def derive_seed(self, recipe_seed: int, *position: int) -> int:
        """Derive the seed for `position` within this fold, such as (epoch, step), from `recipe_seed`."""
        return derive_seed(recipe_seed, self.fold_number, *position)


class HeldOutLogits(NamedTuple):
    """`logits` (row_count, output_count) for the dataset's `rows`, from fits that excluded those rows' speakers."""

    logits: Floats
    rows: Integers


@dataclass
class FitResult:
    """The outcome of one fit, apart from the model's weights.

    Arguments
    ---------
    hyperparameters : dict[str, Any]
        The values that the fit selected, such as `best_epoch` or `penalty`. fold.json stores them as `choices`.
    valid_logits : Floats or None
        (valid_row_count, output_count), from a model that was not trained on the validation speakers.
    held_out : HeldOutLogits or None
        Cross-validated logits, if the fit has them. Calibration prefers them to `valid_logits`.
    history : list[dict[str, float]]
        The losses and validation metrics of each epoch.
    """

    hyperparameters: dict[str, Any]
    valid_logits: Floats | None = None
    held_out: HeldOutLogits | None = None
    history: list[dict[str, float]] = field(default_factory=list)
