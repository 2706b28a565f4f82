"""Submitting jobs to Slurm through submitit."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_ser.config.settings import LaunchSettings
from speechbrain_ser.errors import InputError

if TYPE_CHECKING:
    from submitit.helpers import DelayedSubmission

MAX_REQUEUE_COUNT = 100
SBATCH_OPTIONS = ("partition", "account", "qos", "constraint", "gres", "time", "mem", "setup")  # the slurm_* keys


class RequeueableJob:
    """The base of callable jobs that Slurm requeues at the time limit, and that resume from their saved state."""

    def checkpoint(self) -> DelayedSubmission:
        """Return this job for resubmission. submitit calls this hook at the time limit and on preemption."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)  # type: ignore[arg-type]


def submit_slurm_array(
    settings: LaunchSettings, log_directory: Path, jobs: Sequence[Callable[[], int | None]], dependency: str = ""
) -> str:
    """Submit a job array.

    Arguments
    ---------
    settings : LaunchSettings
        The `slurm_*` keys.
    log_directory : Path
        Receives submitit's scripts and the jobs' logs.
    jobs : Sequence[Callable]
        One picklable callable for each task of the array.
    dependency : str
        The value of sbatch's `--dependency`, such as "afterok:100", or "" for none.

    Returns
    -------
    str
        The array's job ID.
    """
    import submitit

    if shutil.which("sbatch") is None:
        raise InputError("launcher: slurm needs sbatch, which is not on this machine's PATH.")
    executor = submitit.SlurmExecutor(log_directory, max_num_timeout=MAX_REQUEUE_COUNT)
    options = {name: getattr(settings, f"slurm_{name}") for name in SBATCH_OPTIONS}
    options["dependency"] = dependency
    executor.update_parameters(
        job_name="speechbrain_ser",
        cpus_per_task=settings.slurm_cpus,
        array_parallelism=len(jobs),
        # Without this option, the dependents of a failed job would stay in the queue indefinitely.
        additional_parameters={"kill-on-invalid-dep": "yes"},
        **{name: value for name, value in options.items() if value},
    )
    try:
        first_task = executor.submit_array(jobs)[0]
    except RuntimeError as error:
        raise InputError(f"sbatch rejected the job. Check the slurm_* keys. {error}") from error
    array_id, _, _ = str(first_task.job_id).partition("_")
    return array_id
