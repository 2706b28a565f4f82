"""A run's `model/` directory: a copy of the best fold's model, or a model refitted on all the data."""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.errors import InputError

if TYPE_CHECKING:  # imports torch
    from speechbrain_ser.training.trainer import Trainer


def check_refit_members(recipe: Recipe, members: Sequence[Run]) -> None:
    """Raise InputError if `recipe` sets `final_model: refit` and one of `members` has no final model."""
    if recipe.training.final_model != "refit":
        return
    for member in members:
        model_directory = member.directory / "model"
        if not model_directory.exists():
            raise InputError(f"final_model: refit needs {model_directory}, which is missing.")


def _should_refit(trainer: Trainer, finished_folds: Sequence[int]) -> bool:
    """Resolve `final_model`. `auto` refits after a complete cross-validation with frozen encoders."""
    strategy = trainer.recipe.training.final_model
    if strategy != "auto":
        return strategy == "refit"
    fold_count = len(trainer.dataset.folds)
    # The test rows of a table's predefined split stay held out, so that `evaluate` can use them.
    has_predefined_split = fold_count == 1 and len(trainer.dataset.folds[0].train) > 0
    if has_predefined_split or len(finished_folds) < fold_count:
        return False
    if not all((member.directory / "model").exists() for member in trainer.members):
        return False
    return all(encoder["mode"] == "frozen" for encoder in trainer.run.read_fold_record(1)["encoders"])


def select_final_fold(trainer: Trainer, finished_folds: Sequence[int]) -> int | None:
    """Return the one of `finished_folds` with the best validation metric, or None if `trainer` is to refit."""
    if _should_refit(trainer, finished_folds):
        return None
    metric_key = f"valid_{trainer.task.primary_metric}"
    # A fold without a validation split has no such metric.
    return max(finished_folds, key=lambda fold_number: trainer.run.read_fold_record(fold_number)[metric_key] or 0)


def write_final_model(trainer: Trainer, finished_folds: Sequence[int], final_fold: int | None) -> None:
    """Write `model/` in the run directory.

    Arguments
    ---------
    trainer : Trainer
        The experiment's trainer.
    finished_folds : Sequence[int]
        The folds whose selected hyperparameters a refit uses.
    final_fold : int | None
        The fold whose model to copy, or None to refit on all the data.
    """
    from speechbrain_ser.models.serialization import link_or_copy  # imports torch

    run = trainer.run
    with run.outputs.open_output("model") as model_directory:
        if final_fold is None:
            trainer.fit_final_model(model_directory, finished_folds)
        else:
            shutil.copytree(run.get_fold_directory(final_fold) / "model", model_directory, copy_function=link_or_copy)
