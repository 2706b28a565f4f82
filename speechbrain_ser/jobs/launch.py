"""Launching the workers of a `WorkQueue`, on Slurm or on this machine."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path

from speechbrain_ser.config.settings import WorkerSettings
from speechbrain_ser.errors import InputError
from speechbrain_ser.jobs.error_reporting import run_with_error_reporting
from speechbrain_ser.jobs.processes import Job, list_local_gpus, start_process
from speechbrain_ser.jobs.slurm import RequeueableJob, submit_slurm_array

logger = logging.getLogger(__name__)

# Both apply only when `jobs` is not set.
DEFAULT_SLURM_WORKER_COUNT = 8
DEFAULT_THREADS_PER_WORKER = 4


@dataclass(frozen=True)
class WorkerJob(RequeueableJob):
    """Run `job` without output. The process that collects the results reports the same warnings and input errors."""

    job: Job

    def __call__(self) -> None:
        """Run the job."""
        logging.getLogger("speechbrain_ser").setLevel(logging.ERROR)
        with open(os.devnull, "w") as null_stream, redirect_stderr(null_stream), suppress(InputError):
            self.job()


@dataclass(frozen=True)
class FinalizerJob(RequeueableJob):
    """Run `job` on Slurm with the logging, error messages and exit status of the subcommand `command`."""

    job: Job
    command: str | None = None

    def __call__(self) -> None:
        """Run the job, and exit the process if its status is not 0."""
        submitit_handler = signal.getsignal(signal.SIGTERM)

        def run_with_submitit_handler() -> int | None:
            # run_with_error_reporting exits on SIGTERM, but a preempted job must run until submitit requeues it.
            signal.signal(signal.SIGTERM, submitit_handler)
            return self.job()

        exit_status = run_with_error_reporting(run_with_submitit_handler, self.command)
        if exit_status:
            sys.exit(exit_status)


def submit_workers(
    settings: WorkerSettings, log_directory: Path, worker: Job, finalizer: Job, command: str | None = None
) -> int:
    """Submit an array of workers to Slurm, and a job that collects their results.

    Arguments
    ---------
    settings : WorkerSettings
        The number of workers and the `slurm_*` keys.
    log_directory : Path
        Receives the jobs' scripts and logs.
    worker : Job
        Processes the queue. Every task of the array runs it.
    finalizer : Job
        Collects the results. It runs even if workers fail, since it also processes the remaining items.
    command : str or None
        The name of the subcommand, which selects the advice for an out-of-memory error.

    Returns
    -------
    int
        The exit status of the submitting command, 0.
    """
    worker_count = settings.jobs or DEFAULT_SLURM_WORKER_COUNT
    array_id = submit_slurm_array(settings, log_directory, [WorkerJob(worker)] * worker_count)
    finalizer_job = FinalizerJob(finalizer, command)
    finalizer_id = submit_slurm_array(settings, log_directory, [finalizer_job], f"afterany:{array_id}")
    print(f"Submitted job {array_id}; job {finalizer_id} finishes it. Logs: {log_directory}")
    return 0


@contextmanager
def run_local_workers(
    settings: WorkerSettings, device: str, worker: Job, item_count: int, command: str | None = None
) -> Iterator[None]:
    """Run additional workers in child processes for the duration of the block.

    The calling process counts as the first worker. GPUs are assigned round-robin, and the caller's threads are divided
    among all workers. Nothing starts if the launcher is "slurm", or if it is "none" and `jobs` is not set.

    Arguments
    ---------
    settings : WorkerSettings
        The launcher and the number of workers.
    device : str
        The `device` option. Only "auto" and "cuda" distribute the workers over GPUs.
    worker : Job
        Processes the queue. Every child process runs it.
    item_count : int
        The length of the queue, which limits the number of workers.
    command : str or None
        The name of the subcommand, which selects the advice for an out-of-memory error.
    """
    if settings.launcher == "slurm" or (settings.launcher == "none" and not settings.jobs):
        yield
        return
    import torch

    gpu_ids = list_local_gpus() if device in ("auto", "cuda") else [None]
    total_thread_count = torch.get_num_threads()
    requested_count = settings.jobs or _get_default_worker_count(gpu_ids, total_thread_count)
    worker_count = max(min(requested_count, item_count), 1)
    thread_counts = [max((total_thread_count + index) // worker_count, 1) for index in range(worker_count)]
    processes = []
    try:
        torch.set_num_threads(thread_counts[0])
        for index in range(1, worker_count):
            gpu_id = gpu_ids[index % len(gpu_ids)]
            processes.append(start_process(WorkerJob(worker), command, gpu_id, thread_counts[index]))
        yield
        for process in processes:
            if process.exitcode:
                logger.warning(
                    "A worker exited with status %s. The other workers processed its items.", process.exitcode
                )
    finally:
        torch.set_num_threads(total_thread_count)
        for process in processes:
            process.kill()  # a worker has no state to save
            process.join()


def _get_default_worker_count(gpu_ids: Sequence[str | None], thread_count: int) -> int:
    if any(gpu_ids):
        return len(gpu_ids)
    return max(thread_count // DEFAULT_THREADS_PER_WORKER, 2)
