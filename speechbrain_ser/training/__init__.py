"""Fitting a model: by gradient descent with `EmotionBrain`, in closed form, or as a late fusion of finished runs.

Read brain.py first. A run's fingerprint includes the source of every module that this file imports, directly or not.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.starting_model import StartingModel, find_starting_model
from speechbrain_ser.models import RidgeHead
from speechbrain_ser.training.adaptation_trainer import AdaptationTrainer
from speechbrain_ser.training.late_fusion import LateFusionTrainer
from speechbrain_ser.training.ridge_trainer import RidgeTrainer
from speechbrain_ser.training.trainer import Trainer

if TYPE_CHECKING:
    from speechbrain_ser.training.brain import EmotionBrain

__all__ = ["EmotionBrain", "Trainer", "create_trainer"]


def create_trainer(
    recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
) -> Trainer:
    """Create the trainer that suits a recipe.

    Arguments
    ---------
    recipe : Recipe
        The model and its training settings.
    dataset : Dataset
        The segments and their folds.
    run : Run
        The run that receives the outputs.
    members : Sequence[Run]
        The finished runs of a late fusion, an ensemble or a warm start.
    first_fold_number : int
        The fold that is expected to be trained first, or 0 for the final model.

    Returns
    -------
    Trainer
        A `LateFusionTrainer` if the recipe combines runs, a `RidgeTrainer` if a `RidgeHead` is the only trainable
        component and `brain` is the default, and otherwise a `BrainTrainer`. An `AdaptationTrainer` replaces
        the `RidgeTrainer` if the head continues that of `pretrained_model`.
    """
    if recipe.members.combines_runs:
        return LateFusionTrainer(recipe, dataset, run, members, first_fold_number)
    start = find_starting_model(recipe)
    if (recipe.data.few_labels or _has_ridge_head(recipe, start)) and not recipe.has_custom_brain:
        continues_classes = start is not None and start.match_labels(recipe, dataset.segments) is not None
        trainer_class = AdaptationTrainer if continues_classes else RidgeTrainer
        trainer = trainer_class(recipe, dataset, run, members, first_fold_number)
        if trainer.trains_only_head:
            return trainer
    from speechbrain_ser.training.brain_trainer import BrainTrainer  # SpeechBrain is slow to import

    return BrainTrainer(recipe, dataset, run, members, first_fold_number)


def _has_ridge_head(recipe: Recipe, start: StartingModel | None) -> bool:
    if start and start.provides_head:
        return start.head_class_name == RidgeHead.__name__
    head_factory = recipe.build_objects("head")["head"]
    head_class = getattr(head_factory, "func", head_factory)
    return isinstance(head_class, type) and issubclass(head_class, RidgeHead)


def __getattr__(name: str) -> type[EmotionBrain]:
    """Import `EmotionBrain` on first access, since SpeechBrain is slow to import."""
    if name == "EmotionBrain":
        from speechbrain_ser.training.brain import EmotionBrain

        return EmotionBrain
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
