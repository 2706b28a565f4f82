"""One interface to SpeechBrain's learning rate schedulers, which differ in their arguments and their intervals."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from speechbrain.nnet.schedulers import InverseSquareRootScheduler
from speechbrain.utils.checkpoints import DEFAULT_LOAD_HOOKS
from torch.optim import Optimizer

from speechbrain_ser.errors import InputError
from speechbrain_ser.models.component import call_with_supported_arguments


def _load_step_count(scheduler: InverseSquareRootScheduler, path: Path, end_of_epoch: bool = False) -> None:
    scheduler.n_steps = torch.load(path, weights_only=True)["n_steps"]


# SpeechBrain saves this scheduler's state but has no hook to load it, so a run with it could not resume.
DEFAULT_LOAD_HOOKS.setdefault(InverseSquareRootScheduler, _load_step_count)


def _build_scheduler(factory: partial[Any] | type, step_count: int, warmup_fraction: float) -> Any:
    """Call `factory` with the step counts that it takes, under any of SpeechBrain's names for them."""
    # Both counts are one higher, since a scheduler is called before each step and so counts the steps from 1.
    warmup_step_count = round(warmup_fraction * step_count) + 1
    total_step_count = step_count + 1
    return call_with_supported_arguments(
        factory,
        num_warmup_steps=warmup_step_count,
        n_warmup_steps=warmup_step_count,
        num_training_steps=total_step_count,
        total_steps=total_step_count,
    )


def _compute_lr_ratios(optimizer: Optimizer, base_lr: float) -> list[float]:
    """Divide each group's learning rate by `base_lr` if the optimizer uses that rate, and otherwise by the largest."""
    rates = [float(group["lr"]) for group in optimizer.param_groups]
    if max(rates) == 0:
        return [1.0] * len(rates)
    uses_base_lr = base_lr in rates or base_lr == optimizer.defaults.get("lr")
    reference_lr = base_lr if uses_base_lr else max(rates)
    return [rate / reference_lr for rate in rates]


class SchedulerAdapter:
    """Run a scheduler, which returns one learning rate, and keep the ratios between the parameter groups' rates.

    Arguments
    ---------
    scheduler : object or None
        A SpeechBrain scheduler, a factory of one, or None for constant rates.
    optimizer : torch.optim.Optimizer
        With its initial learning rates, that is, before a checkpoint is loaded.
    step_count : int
        The number of optimizer steps in the whole training.
    warmup_fraction : float
        The fraction of `step_count` over which the rate rises.
    base_lr : float
        The recipe's `lr`. A group that starts at this rate gets the scheduler's rate unscaled.
    """

    def __init__(
        self, scheduler: Any, optimizer: Optimizer, step_count: int, warmup_fraction: float, base_lr: float
    ) -> None:
        if isinstance(scheduler, partial | type):
            scheduler = _build_scheduler(scheduler, step_count, warmup_fraction)
        self.scheduler = scheduler
        self.optimizer = optimizer
        self._call_scheduler = getattr(scheduler, "on_batch_end", scheduler)
        self._interval: str | None = None
        self._lr_ratios: list[float] = []
        if scheduler is None:
            return
        if not callable(self._call_scheduler):
            raise InputError(
                f"lr_annealing must be a scheduler from speechbrain.nnet.schedulers or null, not {scheduler!r}."
            )
        takes_optimizer = "opt" in inspect.signature(self._call_scheduler).parameters
        self._interval = "step" if takes_optimizer else "epoch"
        self._lr_ratios = _compute_lr_ratios(optimizer, base_lr)

    def update_before_step(self, step: int) -> None:
        """Set the learning rates for the optimizer step `step`, from 1, if the scheduler's interval is a step."""
        if self._interval == "step":
            with self._keep_lr_ratios():
                call_with_supported_arguments(self._call_scheduler, opt=self.optimizer, num_updates=step)

    def update_after_epoch(self, epoch: int, loss: float) -> None:
        """Set the learning rates that follow `epoch` and its `loss`, if the scheduler's interval is an epoch."""
        if self._interval == "epoch":
            with self._keep_lr_ratios():
                _, next_lr = call_with_supported_arguments(
                    self._call_scheduler,
                    optim_list=[self.optimizer],
                    current_epoch=epoch,
                    metric_value=loss,
                    current_loss=loss,
                )
                self._set_lr(next_lr)

    def _set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr

    @contextmanager
    def _keep_lr_ratios(self) -> Iterator[None]:
        """Give every group the unscaled rate inside the block, since some schedulers read it, and rescale on exit."""
        groups = self.optimizer.param_groups
        largest_ratio = max(self._lr_ratios)
        reference_group = groups[self._lr_ratios.index(largest_ratio)]
        self._set_lr(reference_group["lr"] / largest_ratio)
        yield
        if any(group["lr"] != groups[0]["lr"] for group in groups):
            return  # a custom scheduler has set a separate rate for each group
        for group, ratio in zip(groups, self._lr_ratios, strict=True):
            group["lr"] = group["lr"] * ratio
