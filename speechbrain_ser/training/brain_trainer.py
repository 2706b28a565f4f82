"""Training by gradient descent: a new model and a new instance of the recipe's `brain` for each fold."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, override

import torch
from speechbrain.nnet.losses import LogSoftmaxWrapper
from speechbrain.utils.distributed import if_main_process
from speechbrain.utils.epoch_loop import EpochCounter
from speechbrain.utils.train_logger import TrainLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.errors import InputError
from speechbrain_ser.models import RidgeHead
from speechbrain_ser.models.component import call_with_supported_arguments
from speechbrain_ser.models.pooling import Pooling
from speechbrain_ser.tasks.base import CostFunction
from speechbrain_ser.training.adaptation_trainer import adapt_output_layer, copy_output_layer
from speechbrain_ser.training.brain import EmotionBrain
from speechbrain_ser.training.brain_checks import check_brain_class, check_cost_function
from speechbrain_ser.training.dataio import EpochSampler, FeatureDataset, FeatureItem
from speechbrain_ser.training.distributed import FitRequest, get_backend, receive_fit_requests, send_fit_request
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.fold_split import FitResult, FoldSplit, derive_seed
from speechbrain_ser.training.model_builder import has_trainable_embeddings, load_member_weights
from speechbrain_ser.training.model_trainer import ModelTrainer
from speechbrain_ser.training.pretrained_model import has_only_recipe_code
from speechbrain_ser.training.ridge.design_matrix import DesignMatrixCache
from speechbrain_ser.training.ridge.fitting import initialize_ridge_head
from speechbrain_ser.training.train_log import check_train_logger, open_train_logger

logger = logging.getLogger(__name__)

AUXILIARY_SEED_POSITION = (0, 1)  # an (epoch, step) that no training step has


class BrainTrainer(ModelTrainer):
    """Train each fold with an `EmotionBrain`. It takes the arguments of `Trainer`."""

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
    ) -> None:
        super().__init__(recipe, dataset, run, members, first_fold_number)
        # The model that was built to validate the recipe also serves the first fit, if it has that fold's seed.
        self._untrained_fold_number: int | None = first_fold_number
        self._design_matrix_cache = DesignMatrixCache()
        self._run_recipe = recipe.with_overrides(output_folder=run.directory)
        self.brain_class: type[EmotionBrain] = recipe.build_objects("brain")["brain"]
        self._validate_brain()

    @override
    def get_model_seed(self, fold_number: int) -> int:
        return derive_seed(self.recipe.training.seed, fold_number)

    @override
    def fit(self, split: FoldSplit) -> FitResult:
        if self._untrained_fold_number != split.fold_number:
            self.reset_model(split.fold_number)
        self._untrained_fold_number = None
        if self.members:
            self._load_member_weights(split)
        self.cache_features()
        send_fit_request(FitRequest(self.recipe, self.dataset, self.members, split))

        hyperparameters = self.initialize_ridge_head(split) if isinstance(self.model.head, RidgeHead) else {}
        progress = self.train_model(split).progress
        if len(split.valid) == 0 or not if_main_process():
            return FitResult(hyperparameters, history=progress.history)
        hyperparameters["best_epoch"] = progress.best_epoch
        return FitResult(hyperparameters, self.compute_logits(split.valid), history=progress.history)

    def initialize_ridge_head(self, split: FoldSplit) -> dict[str, Any]:
        """Fit the `RidgeHead` on `split` before fine-tuning, and return the hyperparameters that it selected."""
        task = self.get_fold_task(split)
        if self.starting_model and self.starting_model.match_labels(self.recipe, self.dataset.segments):
            start_layer = copy_output_layer(self.model)
            return adapt_output_layer(self.feature_store, start_layer, task, split.train, split.valid[:0])
        return initialize_ridge_head(self.feature_store, task, self.recipe.training, split, self._design_matrix_cache)

    def train_model(self, split: FoldSplit) -> EmotionBrain:
        """Train the current model on `split` with a new Brain, and return the Brain."""
        split.directory.mkdir(parents=True, exist_ok=True)
        with open_train_logger(self._run_recipe, split.directory) as train_logger:
            brain = self._create_brain(split, train_logger)
            brain.fit_fold(*self._create_loaders(brain))
        return brain

    def _create_loaders(self, brain: EmotionBrain) -> tuple[DataLoader[FeatureItem], DataLoader[FeatureItem] | None]:
        """Create the training loader of `brain`, and its validation loader unless it has no validation rows."""
        split = brain.split
        feature_store = self.feature_store
        uses_padding = any(branch.encoder.uses_padding and not branch.frozen for branch in self.model.branches)
        bucketing_costs = feature_store.costs if uses_padding else None
        sampler = EpochSampler(split, self.recipe.training, feature_store.training_augmentation_ids, bucketing_costs)
        valid_batches = list(feature_store.iterate_evaluation_batches(split.valid))

        feature_dataset = FeatureDataset(feature_store, brain.task, split, brain.columns)
        train_loader = feature_dataset.create_loader(sampler)
        valid_loader = feature_dataset.create_loader(valid_batches) if valid_batches else None
        return train_loader, valid_loader

    def _create_brain(self, split: FoldSplit, train_logger: TrainLogger | None) -> EmotionBrain:
        # The initial weights of the auxiliary modules must not depend on which fits this process has run before.
        torch.manual_seed(split.derive_seed(self.recipe.training.seed, *AUXILIARY_SEED_POSITION))
        run_options = self._build_run_options()
        hparams = self._build_hparams() | {key: run_options[key] for key in ("device", "precision")}
        hparams["train_logger"] = train_logger
        task = self.get_fold_task(split)
        brain = self.brain_class(self.model, hparams, run_options, task, self.dataset, split)
        brain.verifies_logits = self.brain_class.compute_forward is not EmotionBrain.compute_forward
        return brain

    def _build_hparams(self) -> dict[str, Any]:
        """Return the value of every key of the recipe, with new objects. `train_logger` is left as text."""
        recipe = self._run_recipe
        hparams = recipe.values | recipe.build_objects(*recipe.object_keys - {"train_logger"})
        hparams["compute_cost"] = self._resolve_cost_function(hparams["compute_cost"])
        if recipe.training.schedule == "constant":  # another spelling of `lr_annealing: null`
            hparams["lr_annealing"] = None
        hparams["epoch_counter"] = self._resolve_epoch_counter(hparams["epoch_counter"])
        modules = hparams["modules"]
        has_only_modules = isinstance(modules, dict) and all(isinstance(item, nn.Module) for item in modules.values())
        if not has_only_modules or "model" in modules:
            raise InputError("modules must map names other than 'model' to torch modules, each declared with !new:.")
        return hparams

    def _resolve_epoch_counter(self, counter: Any) -> EpochCounter:
        """Convert the recipe's `epoch_counter`, which is an instance, a class or None, to an instance."""
        if counter is None:
            counter = EpochCounter
        if isinstance(counter, partial | type):
            counter = call_with_supported_arguments(counter, limit=self.recipe.training.number_of_epochs)
        if not isinstance(counter, EpochCounter) or counter.limit < 1:
            raise InputError("epoch_counter must be a counter from speechbrain.utils.epoch_loop, with a limit above 0.")
        return counter

    def _build_run_options(self) -> dict[str, Any]:
        """Return SpeechBrain's run options. Those on the command line have priority."""
        precision = self.runtime.float_runtime.precision
        has_unused_parameters = (
            self.recipe.model.speech_layerdrop > 0
            or self.recipe.training.speech_depth_tolerance is not None
            or any(not branch.frozen and _can_skip_layers(branch.pooling) for branch in self.model.branches)
        )
        defaults = {
            "device": str(self.runtime.device),
            "precision": precision,
            "eval_precision": precision,
            "distributed_backend": get_backend(),
            "find_unused_parameters": has_unused_parameters,
        }
        return defaults | self.recipe.run_options

    def _resolve_cost_function(self, compute_cost: Any) -> CostFunction:
        """Convert the recipe's `compute_cost`, which is a function, a module or a class, to the task's interface."""
        if self.task.default_cost_name and "compute_cost" not in self.recipe.find_differences({}):
            return getattr(torch.nn.functional, self.task.default_cost_name)
        if isinstance(getattr(compute_cost, "func", compute_cost), type):
            compute_cost = compute_cost()
        check_cost_function(compute_cost)
        if isinstance(compute_cost, LogSoftmaxWrapper):
            return partial(_call_with_time_axis, compute_cost)
        return compute_cost

    def _validate_brain(self) -> None:
        """Report an invalid Brain, optimizer, scheduler or logger now, before the cache is filled."""
        check_brain_class(self.brain_class)
        check_train_logger(self.recipe)
        fold = self.dataset.folds[0]
        brain = self._create_brain(FoldSplit(1, fold.train, fold.valid, self.run.directory), train_logger=None)
        try:
            EmotionBrain.init_optimizers(brain)  # an override may depend on `on_fit_start`
            brain.create_scheduler()
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.recipe.name}: optimizer or lr_annealing has invalid arguments: {error}. "
                "The expected signature is optimizer(parameter_groups, **options)."
            ) from error
        if len(brain.modules) > 1 and not has_trainable_embeddings(self.model):
            logger.warning(
                "No parameter below the head is trained, so a loss on the embeddings cannot change the model. "
                "Fine-tune an encoder, or use a pooling or a fusion with weights."
            )

    def _load_member_weights(self, split: FoldSplit) -> None:
        """Warm-start the model from the members' models of the same fold."""
        model_directories = self.get_member_model_directories(split)
        load_member_weights(self.model, model_directories, has_only_recipe_code(self.recipe, model_directories))
        # The new weights change the encoders' fingerprints, and with them the cache.
        self.feature_store = FeatureStore(self.model, self.dataset, self.recipe, self.runtime)


def run_distributed_worker() -> None:
    """Join every fit that rank 0 starts. The other ranks call this inside `join_process_group`."""
    for recipe, dataset, members, split in receive_fit_requests():
        run = Run(split.directory.parent)
        BrainTrainer(recipe, dataset, run, members, split.fold_number).fit(split)


def _can_skip_layers(pooling: Pooling) -> bool:
    """Return whether `pooling` may stop below the encoder's last layer, so that some layers get no gradient."""
    return pooling.layer not in (None, -1) or pooling.required_state_count is not None


def _call_with_time_axis(cost: LogSoftmaxWrapper, log_probabilities: Tensor, targets: Tensor) -> Tensor:
    """Call `cost` with the (batch, 1, ...) shapes that SpeechBrain's `LogSoftmaxWrapper` requires."""
    return cost(log_probabilities[:, None], targets[:, None])
