"""The trainer of a model whose only trainable component is a `RidgeHead`."""

from collections.abc import Sequence
from typing import override

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.errors import raise_if_errors
from speechbrain_ser.training.fold_split import FitResult, FoldSplit
from speechbrain_ser.training.model_builder import has_trainable_embeddings
from speechbrain_ser.training.model_trainer import ModelTrainer
from speechbrain_ser.training.ridge.fitting import fit_ridge

GRADIENT_DESCENT_KEYS = ("compute_cost", "lr_annealing", "epoch_counter", "modules")


class RidgeTrainer(ModelTrainer):
    """Fit a `RidgeHead` in closed form. It takes the arguments of `Trainer`.

    A fit replaces all the weights of the head, so one model serves every fold.
    """

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
    ) -> None:
        super().__init__(recipe, dataset, run, members, first_fold_number)
        if self.trains_only_head:
            self._check_unused_keys()

    @property
    def trains_only_head(self) -> bool:
        """Whether the encoders, the poolings and the fusion have no trainable parameters."""
        return not has_trainable_embeddings(self.model)

    @override
    def fit(self, split: FoldSplit) -> FitResult:
        self.cache_features()
        return fit_ridge(self.feature_store, self.get_fold_task(split), self.recipe.training, split)

    def _check_unused_keys(self) -> None:
        """Raise InputError if the recipe changes a key that only gradient descent uses."""
        changed_keys = self.recipe.find_differences({})
        errors = [
            f"{key} has no effect on RidgeHead, which is fitted in closed form. "
            "Set head: !name:speechbrain_ser.models.PaperHead"
            for key in GRADIENT_DESCENT_KEYS
            if key in changed_keys
        ]
        raise_if_errors(self.recipe.name, errors)
