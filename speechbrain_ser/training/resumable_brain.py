"""The training loop under `EmotionBrain`: gradient accumulation, epoch selection, early stopping and checkpoints."""

import logging
import math
import random
import statistics
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, override

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.distributed import if_main_process
from speechbrain.utils.epoch_loop import EpochCounterWithStopper
from torch import Tensor, nn
from torch.utils.data import DataLoader

from speechbrain_ser.config.recipe import get_default_entries
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.errors import InputError, add_memory_advice
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.tasks import Task
from speechbrain_ser.training.batch import EmotionBatch, ManifestColumns
from speechbrain_ser.training.checkpoint import AtomicCheckpointer, defer_interrupts
from speechbrain_ser.training.dataio import EpochSampler, FeatureItem
from speechbrain_ser.training.distributed import get_rank, reduce_any, wait_for_all_ranks
from speechbrain_ser.training.fold_split import FoldSplit
from speechbrain_ser.training.ridge.layer_pruning import freeze_unused_layers
from speechbrain_ser.training.scheduler import SchedulerAdapter
from speechbrain_ser.training.train_log import log_epoch

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_MINUTES = 15
LOGIT_TOLERANCE = 1e-4
MEMORY_ADVICE = (
    "In training, lower batch_size (and raise grad_accumulation_factor), or set gradient_checkpointing: true. "
    "Finished folds are kept."
)


@dataclass
class Progress:
    """The position from which training resumes. Checkpoints store these fields by name.

    Arguments
    ---------
    epoch : int
        The current epoch, from 1.
    step : int
        The number of batches of that epoch whose gradients have been applied.
    train_loss : float
        The mean loss over those batches.
    best_epoch : int
        The epoch with the best validation metric, or 0 before the first validation.
    history : list[dict[str, float]]
        The losses and validation metrics of each finished epoch.
    """

    epoch: int = 1
    step: int = 0
    train_loss: float = 0.0
    best_epoch: int = 0
    history: list[dict[str, float]] = field(default_factory=list)


class ResumableBrain(sb.Brain, ABC):
    """A Brain that keeps its best epoch, and resumes exactly after an interruption at any step.

    It keeps no state in SpeechBrain's `on_stage_*` and `on_fit_batch_*` hooks, so that a subclass may replace them.

    Arguments
    ---------
    model : EmotionModel
        The model to train in place. It is also `self.modules.model`, which data-parallel training wraps.
    hparams : dict[str, Any]
        The value of every key of the recipe.
    run_opts : dict[str, Any]
        SpeechBrain's run options, such as `device` and `precision`.
    task : Task
        Computes the loss and the metrics. It holds the training set of `split`.
    dataset : Dataset
        The segments of all the splits.
    split : FoldSplit
        The training and validation rows, and the directory for checkpoints.

    Attributes
    ----------
    verifies_logits : bool
        Whether each validation stage checks that `compute_forward` returns the logits of `model`.
    """

    sampler: EpochSampler
    optimizer: torch.optim.Optimizer
    optimizers_dict: dict[str, torch.optim.Optimizer]
    valid_loss: float
    verifies_logits = False

    def __init__(
        self,
        model: EmotionModel,
        hparams: dict[str, Any],
        run_opts: dict[str, Any],
        task: Task,
        dataset: Dataset,
        split: FoldSplit,
    ) -> None:
        super().__init__({"model": model}, hparams["optimizer"], hparams, run_opts)
        self.model = model
        self.task = task
        self.segments = dataset.segments
        self.split = split
        self.columns = ManifestColumns(dataset.segments[dataset.manifest_columns], split.train, self.device)
        self.batches_per_epoch = math.ceil(len(split.train) / self.hparams.batch_size)
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.stop_requested = threading.Event()
        self._is_epoch_open = False
        self.modules.update(self.build_modules())
        # `on_fit_start` may compile the modules and wrap them for data-parallel training, which renames their weights.
        self.unwrapped_modules = self.modules

    @abstractmethod
    def build_modules(self) -> dict[str, nn.Module]:
        """Return the auxiliary modules to add to `self.modules`."""

    @abstractmethod
    def compute_valid_metrics(self) -> dict[str, float]:
        """Return the metrics of `self.valid_logits`, which are those of the segments at `self.valid_rows`."""

    # One step

    @override
    def fit_batch(self, batch: EmotionBatch) -> Tensor:
        """Accumulate the gradient of `batch`, and update the weights at the end of an accumulation group."""
        seed = self.split.derive_seed(self.hparams.seed, self.progress.epoch, self.step, get_rank())
        torch.manual_seed(seed)
        random.seed(seed)

        should_step = self.step % self.grad_accumulation_factor == 0 or self.step == self.batches_per_epoch
        self.on_fit_batch_start(batch, should_step)
        with self.no_sync(not should_step):
            with self.training_ctx:
                predictions = self.compute_forward(batch, sb.Stage.TRAIN)
                loss = self.compute_objectives(predictions, batch, sb.Stage.TRAIN)
            weighted_loss = loss * self.sampler.get_loss_weight(self.step - 1)
            self.scaler.scale(weighted_loss.to(self.device)).backward()
        loss = loss.detach()

        if should_step:
            self.optimizers_step()
        self.on_fit_batch_end(batch, predictions, loss, should_step)
        if should_step:
            self.progress.step = self.step
            self.progress.train_loss = self.update_average(loss, self.avg_train_loss)
            self._save_checkpoint_if_due()
        return loss

    @override
    def optimizers_step(self) -> None:
        """Clip the gradients and apply them. Skip the update if they are not finite."""
        self.scheduler.update_before_step(self.optimizer_step + 1)
        optimizers = self.freeze_optimizers(self.optimizers_dict).values()
        parameters = []
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
            parameters += [parameter for group in optimizer.param_groups for parameter in group["params"]]
        gradient_norm = _compute_gradient_norm(parameters)
        if gradient_norm.isfinite() or self.scaler.is_enabled():  # the scaler skips a step that overflows
            if gradient_norm > self.max_grad_norm:
                torch.nn.utils.clip_grads_with_norm_(parameters, self.max_grad_norm, gradient_norm)
            for optimizer in optimizers:
                self.scaler.step(optimizer)
        else:
            self.nonfinite_count += 1
            if self.nonfinite_count > min(self.nonfinite_patience, self.batches_per_epoch - 1):
                raise InputError("The loss is no longer finite. Lower lr, or set precision: fp32.")
        self.scaler.update()
        for optimizer in self.optimizers_dict.values():
            optimizer.zero_grad(set_to_none=True)
        self.optimizer_step += 1

    @override
    @torch.no_grad()
    def evaluate_batch(self, batch: EmotionBatch, stage: sb.Stage) -> Tensor:
        """Return the loss of the validation `batch`, and record its logits."""
        with self.evaluation_ctx:
            predictions = self.compute_forward(batch, stage)
            if self.verifies_logits and not self.valid_rows:
                self._verify_logits(predictions, batch)
            loss = self.compute_objectives(predictions, batch, stage).detach().cpu()
        self.valid_logits.append(predictions.logits.float().cpu().numpy())
        self.valid_rows += batch.rows
        self.valid_loss = self.update_average(loss, self.valid_loss)
        return loss

    def _verify_logits(self, predictions: Any, batch: EmotionBatch) -> None:
        """Raise InputError unless `predictions` has the logits of the model, which alone is tested and saved."""
        method_name = f"{type(self).__name__}.compute_forward"
        if not hasattr(predictions, "logits"):
            raise InputError(
                f"brain: {method_name} must return an object with `logits` and `embeddings`, such as a ModelOutput, "
                f"not a {type(predictions).__name__}."
            )
        model_logits = self.model(batch.features).logits
        if not torch.allclose(predictions.logits.float(), model_logits, atol=LOGIT_TOLERANCE, equal_nan=True):
            raise InputError(
                f"brain: {method_name} changes the logits in the validation stage. The test set and `predict` use the "
                "model without the Brain, so they would score another model. Move that computation into a pooling, a "
                "fusion or a head, or apply it only if stage is Stage.TRAIN."
            )

    # One epoch

    def _start_epoch(self) -> None:
        self._is_epoch_open = True
        self.valid_logits: list[np.ndarray] = []
        self.valid_rows: list[int] = []
        self.valid_loss = 0.0
        self.sampler.set_position(self.progress.epoch, self.progress.step)
        self.step = self.progress.step
        self.avg_train_loss = self.progress.train_loss

    def _finish_epoch(self) -> None:
        """Record and log the epoch, keep its weights if they are the best, and advance to the next epoch."""
        self._is_epoch_open = False
        progress = self.progress
        epoch_stats = {"epoch": progress.epoch, "train_loss": progress.train_loss}
        valid_stats = None
        if self.valid_rows:
            metrics = self.compute_valid_metrics()
            valid_stats = {"loss": self.valid_loss} | {name: float(value) for name, value in metrics.items()}
            epoch_stats |= {f"valid_{name}": value for name, value in valid_stats.items()}
            if self._is_best_epoch(epoch_stats):
                progress.best_epoch = progress.epoch
                weights = _get_trainable_state(self.model)
                self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

        logger.info(", ".join(f"{name} {value:.4g}" for name, value in epoch_stats.items()))
        if self.hparams.train_logger:
            lr = self.optimizer.param_groups[0]["lr"]
            log_epoch(self.hparams.train_logger, progress.epoch, lr, {"loss": progress.train_loss}, valid_stats)

        self.scheduler.update_after_epoch(progress.epoch, epoch_stats.get("valid_loss", progress.train_loss))
        history = [*progress.history, epoch_stats]
        self.progress = Progress(epoch=progress.epoch + 1, best_epoch=progress.best_epoch, history=history)
        self._save_checkpoint_if_due(is_epoch_end=True)

    def _is_best_epoch(self, epoch_stats: dict[str, float]) -> bool:
        """Compare `epoch_stats` with the best epoch by the task's selection metric. The lower loss breaks a tie."""
        if self.progress.best_epoch == 0:
            return True
        best_stats = self.progress.history[self.progress.best_epoch - 1]
        metric_name = f"valid_{self.task.selection_metric}"
        rank = (epoch_stats[metric_name], -epoch_stats["valid_loss"])
        best_rank = (best_stats[metric_name], -best_stats["valid_loss"])
        return rank > best_rank

    # One fold

    def fit_fold(self, train_loader: DataLoader[FeatureItem], valid_loader: DataLoader[FeatureItem] | None) -> None:
        """Train from the latest checkpoint, if there is one, and leave the best epoch's weights in the model.

        Arguments
        ---------
        train_loader : DataLoader
            The training batches. Its `batch_sampler` must be an `EpochSampler`.
        valid_loader : DataLoader or None
            The validation batches. With None, the model keeps the weights of the last epoch.
        """
        assert isinstance(train_loader.batch_sampler, EpochSampler)
        self.sampler = train_loader.batch_sampler
        with add_memory_advice(MEMORY_ADVICE), defer_interrupts() as self.stop_requested:
            self.fit(self.iterate_epochs(), train_loader, valid_loader)
            if self._is_epoch_open:  # `debug` and `optimizer_step_limit` end SpeechBrain's loop inside `iterate_epochs`
                self._finish_epoch()
        if valid_loader is not None and if_main_process():
            self.model.load_state_dict(self.best_weights, strict=False)

    def iterate_epochs(self) -> Iterator[int]:
        """Yield the remaining epochs of `epoch_counter`. The final model stops at the folds' median best epoch."""
        best_epochs = [hyperparameters["best_epoch"] for hyperparameters in self.split.fold_hyperparameters]
        last_epoch = statistics.median_high(best_epochs) if best_epochs else math.inf
        if self.debug:
            last_epoch = min(last_epoch, self.debug_epochs)
        # As a generator, this reads `progress` only after `on_fit_start` has loaded the checkpoint.
        for epoch in self.hparams.epoch_counter:
            if epoch > last_epoch:
                return
            if epoch >= self.progress.epoch:
                self._start_epoch()
                yield epoch
                self._finish_epoch()
            # After a resumption, this replays the finished epochs, so the counter needs no checkpoint.
            self._update_stopper(self.progress.history[epoch - 1])

    def _update_stopper(self, epoch_stats: dict[str, float]) -> None:
        """Give a stopper the selection metric if its direction is "max", and otherwise the validation loss."""
        counter = self.hparams.epoch_counter
        if isinstance(counter, EpochCounterWithStopper) and "valid_loss" in epoch_stats:
            metric_name = self.task.selection_metric if counter.direction == "max" else "loss"
            counter.update_metric(epoch_stats[f"valid_{metric_name}"])
            counter.should_stop = reduce_any(counter.should_stop, self.device)

    def create_scheduler(self) -> SchedulerAdapter:
        """Create the recipe's `lr_annealing` for `self.optimizer`, over all the epochs of `epoch_counter`."""
        steps_per_epoch = math.ceil(self.batches_per_epoch / self.grad_accumulation_factor)
        return SchedulerAdapter(
            self.hparams.lr_annealing,
            self.optimizer,
            step_count=steps_per_epoch * self.hparams.epoch_counter.limit,
            warmup_fraction=self.hparams.warmup,
            base_lr=self.hparams.lr,
        )

    @override
    def on_fit_start(self) -> None:
        self.unwrapped_modules = nn.ModuleDict(self.modules.to(self.device))
        self._check_modules_registered()
        super().on_fit_start()
        if self.optimizers_dict:  # a subclass may create several optimizers; the scheduler controls the first
            self.optimizer = next(iter(self.optimizers_dict.values()))
        else:
            self.optimizers_dict = {"optimizer": self.optimizer}
        self.scheduler = self.create_scheduler()
        recoverables = {"brain": self, "lr_annealing": self.scheduler.scheduler, "scaler": self.scaler}
        # `self.checkpointer` stays None, or SpeechBrain would write its own, non-atomic checkpoints too.
        self.atomic_checkpointer = AtomicCheckpointer(
            self.split.directory / "save", self.optimizers_dict | recoverables
        )
        self.atomic_checkpointer.load_latest_checkpoint()
        freeze_unused_layers(self.model)
        self.last_checkpoint_time = time.monotonic()

    def _check_modules_registered(self) -> None:
        """Raise InputError if a key or an attribute holds a trainable module that is not in `self.modules`."""
        registered_parameters = set(self.modules.parameters())
        for name, value in (vars(self.hparams) | vars(self)).items():
            if not isinstance(value, nn.Module) or name in get_default_entries():
                continue
            if any(item.requires_grad and item not in registered_parameters for item in value.parameters()):
                raise InputError(
                    f"brain: the module {name} has trainable weights, but it is not in self.modules, so it would be "
                    "neither optimized nor checkpointed. Add it to the key modules or to build_modules, or freeze it "
                    "with requires_grad_(False)."
                )

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        """Return the Brain's part of a checkpoint: the trainable weights, the best ones, and the progress."""
        weights = _get_trainable_state(self.unwrapped_modules)
        state = {"weights": weights, "best": self.best_weights, "steps": self.optimizer_step}
        return state | asdict(self.progress)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`, which `state_dict` returned."""
        self.unwrapped_modules.load_state_dict(state.pop("weights"), strict=False)
        self.best_weights = state.pop("best")
        self.optimizer_step = state.pop("steps")
        self.progress = Progress(**state)
        logger.info("Resuming at epoch %d, step %d.", self.progress.epoch, self.progress.step)

    def _save_checkpoint_if_due(self, is_epoch_end: bool = False) -> None:
        """Save after each epoch and each interval. If any rank got a signal, save and raise KeyboardInterrupt."""
        should_stop = reduce_any(self.stop_requested.is_set(), self.device)
        if if_main_process() and (is_epoch_end or should_stop or self._has_checkpoint_interval_elapsed()):
            self.atomic_checkpointer.replace_checkpoint(f"{self.progress.epoch:05}-{self.progress.step:07}")
            self.last_checkpoint_time = time.monotonic()
        if should_stop:
            wait_for_all_ranks()  # if another rank exited first, torchrun would kill rank 0 while it writes
            raise KeyboardInterrupt

    def _has_checkpoint_interval_elapsed(self) -> bool:
        if self.ckpt_interval_steps and self.optimizer_step % self.ckpt_interval_steps == 0:
            return True
        # A job that timed out before its first checkpoint would be requeued without ever making progress.
        default_minutes = min(CHECKPOINT_INTERVAL_MINUTES, self.hparams.slurm_time / 10)
        interval_minutes = self.ckpt_interval_minutes or default_minutes
        return time.monotonic() - self.last_checkpoint_time > 60 * interval_minutes


def _get_trainable_state(module: nn.Module) -> dict[str, Tensor]:
    """Return the state of `module` without its frozen parameters, which training cannot change."""
    frozen_names = {name for name, parameter in module.named_parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in module.state_dict().items() if name not in frozen_names}


def _compute_gradient_norm(parameters: list[nn.Parameter]) -> Tensor:
    """Return the L2 norm of all the gradients of `parameters`."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if gradients[0].is_cuda:
        return torch.nn.utils.get_total_norm(gradients)
    vectors = [gradient.flatten() for gradient in gradients]  # on a CPU, dot products are faster than norms
    return torch.stack([vector @ vector for vector in vectors]).sum().sqrt()
