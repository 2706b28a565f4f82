"""Running jobs in local child processes that stop with their parent."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.process import BaseProcess

from speechbrain_ser.jobs.error_reporting import run_with_error_reporting

type Job = Callable[[], int | None]  # picklable; returns an exit status, or None for success


def list_local_gpus() -> list[str | None]:
    """Return the `CUDA_VISIBLE_DEVICES` value of each usable GPU, or `[None]` if there is no GPU."""
    import torch

    gpu_count = torch.cuda.device_count()
    if gpu_count == 0:
        return [None]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices:
        return list(visible_devices.split(",")[:gpu_count])
    return [str(index) for index in range(gpu_count)]


def start_process(job: Job, command: str | None, gpu_id: str | None, thread_count: int | None = None) -> BaseProcess:
    """Start a job in a child process. submitit's local executor is unsuitable: its jobs outlive an interrupted parent.

    Arguments
    ---------
    job : Job
        The callable to run.
    command : str or None
        The name of the subcommand, which selects the advice for an out-of-memory error.
    gpu_id : str or None
        The child's `CUDA_VISIBLE_DEVICES`, or None to inherit it.
    thread_count : int or None
        The child's OpenMP and MKL thread limit, or None to inherit it.

    Returns
    -------
    BaseProcess
        The running process.
    """
    environment = {}
    if gpu_id:
        environment["CUDA_VISIBLE_DEVICES"] = gpu_id
    if thread_count is not None:
        environment["OMP_NUM_THREADS"] = str(thread_count)
        environment["MKL_NUM_THREADS"] = str(thread_count)
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_run_in_child, args=[job, command, environment])
    process.start()
    return process


def run_on_local_gpus(jobs: Iterable[Job], command: str | None) -> bool:
    """Run jobs in child processes, one at a time on each GPU, or sequentially if there is no GPU.

    Arguments
    ---------
    jobs : Iterable[Job]
        The callables to run. A failure does not cancel the remaining ones.
    command : str or None
        The name of the subcommand, which selects the advice for an out-of-memory error.

    Returns
    -------
    bool
        Whether every job exited with status 0.
    """
    pending_jobs = deque(jobs)
    idle_gpu_ids = deque(list_local_gpus())
    gpu_ids_by_process: dict[BaseProcess, str | None] = {}
    has_succeeded = True
    try:
        while pending_jobs or gpu_ids_by_process:
            while pending_jobs and idle_gpu_ids:
                gpu_id = idle_gpu_ids.popleft()
                process = start_process(pending_jobs.popleft(), command, gpu_id)
                gpu_ids_by_process[process] = gpu_id
            for process in _wait_for_exit(gpu_ids_by_process):
                idle_gpu_ids.append(gpu_ids_by_process.pop(process))
                if process.exitcode:
                    has_succeeded = False
    finally:
        for process in gpu_ids_by_process:
            process.terminate()  # SIGTERM lets it write a checkpoint first
        for process in gpu_ids_by_process:
            process.join()
    return has_succeeded


def _wait_for_exit(processes: Iterable[BaseProcess]) -> list[BaseProcess]:
    """Block until at least one of `processes` exits, and return those that have exited."""
    processes_by_sentinel = {process.sentinel: process for process in processes}
    ready_sentinels = multiprocessing.connection.wait(list(processes_by_sentinel))
    exited_processes = [process for sentinel, process in processes_by_sentinel.items() if sentinel in ready_sentinels]
    for process in exited_processes:
        process.join()
    return exited_processes


def _run_in_child(job: Job, command: str | None, environment: Mapping[str, str]) -> None:
    """Run `job` until it returns or the parent exits, for any reason. Only the parent handles SIGINT."""
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    threading.Thread(target=_terminate_with_parent, args=[parent], daemon=True).start()
    sys.exit(run_with_error_reporting(job, command))


def _terminate_with_parent(parent: BaseProcess) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
