"""Running experiments as jobs: on Slurm, or one at a time on each local GPU."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.experiments.dry_run import sort_by_dependencies
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.jobs.processes import run_on_local_gpus
from speechbrain_ser.jobs.slurm import RequeueableJob, submit_slurm_array

logger = logging.getLogger(__name__)

type Step = Literal["cache", "finish"] | int


@dataclass(frozen=True)
class ExperimentJob(RequeueableJob):
    """One step of an experiment, which can be sent to another process.

    Arguments
    ---------
    recipe : Recipe
        The experiment's recipe.
    dataset : Dataset
        The experiment's prepared dataset.
    step : Step
        "cache" to fill the feature cache, a fold number to train that fold, or "finish" to aggregate the folds.
    """

    recipe: Recipe
    dataset: Dataset
    step: Step

    def __call__(self) -> None:
        """Run the step."""
        logging.getLogger("speechbrain_ser").setLevel(logging.INFO)
        experiment = Experiment(self.recipe, self.dataset)
        if isinstance(self.step, int):
            experiment.requested_folds = [self.step]
            experiment.run_fold(self.step)
        elif self.step == "cache":
            experiment.load_trainer().cache_features()
        else:
            experiment.write_final_outputs()


def launch_experiments(
    experiments: Sequence[Experiment], final_job: Callable[[], None] | None = None, command: str = "train"
) -> bool:
    """Run the incomplete experiments and their prerequisites with the recipe's launcher.

    Arguments
    ---------
    experiments : Sequence[Experiment]
        The experiments to complete.
    final_job : Callable or None
        Submitted to Slurm, to run after all the experiments. The local launcher ignores it.
    command : str
        The name of the subcommand, which selects the advice for an out-of-memory error.

    Returns
    -------
    bool
        True if the jobs have run, or False if they are queued on Slurm.
    """
    sorted_experiments = sort_by_dependencies(experiments)
    incomplete_experiments = [experiment for experiment in sorted_experiments if not experiment.is_complete]
    for experiment in incomplete_experiments:
        experiment.check_outputs()
    if incomplete_experiments and incomplete_experiments[0].recipe.execution.launcher == "slurm":
        _submit_to_slurm(incomplete_experiments, final_job)
        return False
    for experiment in incomplete_experiments:
        if all(prerequisite.is_complete for prerequisite in experiment.prerequisites):
            _run_locally(experiment, command)
    return True


def _create_stages(experiment: Experiment) -> list[list[ExperimentJob]]:
    """Return the jobs of `experiment` by stage. The stages are sequential, and a stage's jobs are independent."""
    steps_by_stage: list[Sequence[Step]] = [["cache"], experiment.list_pending_folds(), ["finish"]]
    stages = []
    for steps in steps_by_stage:
        if steps:
            stages.append([ExperimentJob(experiment.recipe, experiment.dataset, step) for step in steps])
    return stages


def _run_locally(experiment: Experiment, command: str) -> None:
    """Run the stages of `experiment` in child processes, and stop after a stage in which a job fails."""
    logger.info("Running %s.", experiment.recipe.name)
    for jobs in _create_stages(experiment):
        if not run_on_local_gpus(jobs, command):
            return


def _get_log_directory(experiment: Experiment) -> Path:
    return experiment.run.directory / "jobs"


def _submit_experiment(experiment: Experiment, dependency_ids: Sequence[str]) -> str:
    """Submit each stage as an array that depends on the previous one, and return the last array's job ID."""
    log_directory = _get_log_directory(experiment)
    for jobs in _create_stages(experiment):
        dependency = f"afterok:{':'.join(dependency_ids)}" if dependency_ids else ""
        job_id = submit_slurm_array(experiment.recipe.execution, log_directory, jobs, dependency)
        dependency_ids = [job_id]
    print(f"Submitted {experiment.recipe.name}; job {job_id} finishes it. Logs: {log_directory}")
    return job_id


def _submit_to_slurm(experiments: Sequence[Experiment], final_job: Callable[[], None] | None) -> None:
    """Submit `experiments`, which are in dependency order, and then `final_job`."""
    last_job_ids: dict[str, str] = {}  # by the experiment's fingerprint
    for experiment in experiments:
        fingerprints = [prerequisite.fingerprint for prerequisite in experiment.prerequisites]
        dependency_ids = [last_job_ids[fingerprint] for fingerprint in fingerprints if fingerprint in last_job_ids]
        last_job_ids[experiment.fingerprint] = _submit_experiment(experiment, dependency_ids)
    if final_job is None:
        return
    settings = experiments[0].recipe.execution.model_copy(update={"slurm_gres": None})  # it needs no GPU
    dependency = f"afterany:{':'.join(last_job_ids.values())}"
    final_job_id = submit_slurm_array(settings, settings.results_folder / "jobs", [final_job], dependency)
    print(f"Job {final_job_id} writes the tables after the other jobs end.")
