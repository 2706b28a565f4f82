"""Data-parallel training under torchrun. Rank 0 runs the experiment, and the other ranks join it for each fit."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import distributed

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.training.fold_split import FoldSplit

# The other ranks wait while rank 0 validates the audio and fills the cache, which can take hours.
PROCESS_GROUP_TIMEOUT = datetime.timedelta(days=2)


class FitRequest(NamedTuple):
    """The arguments with which the other ranks create a trainer and join the fit of `split` on rank 0."""

    recipe: Recipe
    dataset: Dataset
    members: Sequence[Run]
    split: FoldSplit


def get_rank() -> int:
    """Return this process's rank, or 0 outside a process group.

    SpeechBrain's function also reads SLURM_PROCID, and so mistakes independent workers for ranks.
    """
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes in the process group, or 1 outside one."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_backend() -> str:
    """Return the process group's backend, or SpeechBrain's default outside one."""
    return distributed.get_backend() if distributed.is_initialized() else "nccl"


def reduce_any(flag: bool, device: str) -> bool:
    """Return whether `flag` is true on any rank. The reduction runs on `device`."""
    if not distributed.is_initialized():
        return flag
    true_count = torch.tensor(float(flag), device=device)
    distributed.all_reduce(true_count)
    return bool(true_count)


def wait_for_all_ranks() -> None:
    """Block until every rank has called this function. Outside a process group, return immediately."""
    if distributed.is_initialized():
        distributed.barrier()


def _broadcast_request(request: FitRequest | None) -> FitRequest | None:
    """Return rank 0's `request` on every rank. None means that there are no more fits."""
    buffer = [request]
    distributed.broadcast_object_list(buffer, src=0)
    return buffer[0]


def send_fit_request(request: FitRequest) -> None:
    """Send `request` to the other ranks. Only rank 0 of a process group sends anything."""
    if distributed.is_initialized() and get_rank() == 0:
        _broadcast_request(request)


def receive_fit_requests() -> Iterator[FitRequest]:
    """Yield the requests of rank 0 until it leaves the process group."""
    while request := _broadcast_request(None):
        yield request


@contextmanager
def join_process_group(recipe: Recipe) -> Iterator[int]:
    """Join the process group that torchrun started, on the device that `recipe` sets, and yield this process's rank."""
    device = Runtime.select(recipe.execution.device).device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    default_backend = "nccl" if device.type == "cuda" else "gloo"
    backend = recipe.run_options.get("distributed_backend", default_backend)
    distributed.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
    yield get_rank()
    if get_rank() == 0:
        _broadcast_request(None)
    distributed.destroy_process_group()
