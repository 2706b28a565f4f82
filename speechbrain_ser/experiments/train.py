"""`train`: run a recipe in this process, under torchrun, or as jobs."""

import os
from functools import partial
from typing import Any

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.python_overrides import format_overrides
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.sweep import parse_sweep_grid
from speechbrain_ser.experiments.dry_run import format_plan
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.experiments.scheduling import launch_experiments
from speechbrain_ser.experiments.sweep import Sweep, complete_experiments, write_sweep_summary
from speechbrain_ser.experiments.training_results import SweepResult, TrainingResult


def train(hparams_file: str | os.PathLike[str], **overrides: Any) -> TrainingResult | SweepResult:
    """Train and test every requested fold of a recipe, as `python train.py` does. A finished run is not trained again.

    Progress goes to the logger `speechbrain_ser`.

    Arguments
    ---------
    hparams_file : str or Path
        The recipe's YAML file, such as "hparams/quickstart.yaml".
    **overrides
        Values of its keys, such as `lr=3e-4` or `folds=[1, 2]`. A string is read as on the command line. A class or
        a function, or a `functools.partial` of one, must be defined in a module, as in `brain=my_module.MyBrain`.

    Returns
    -------
    TrainingResult or SweepResult
        A `SweepResult` if the recipe sets `seeds` or `sweep`.
    """
    from speechbrain_ser.models.kernels.backend_settings import preserve_backend_settings  # imports torch

    recipe = load_recipe(os.fspath(hparams_file), format_overrides(overrides))
    with preserve_backend_settings():
        return _train_experiments(recipe, use_launcher=recipe.execution.launcher != "none", print_summary=False)


def train_recipe(hparams_file: str, overrides: list[str], dry_run: bool = False) -> None:
    """Train and test every requested fold of a recipe, and print the results.

    Arguments
    ---------
    hparams_file : str
        The recipe's YAML file.
    overrides : list[str]
        Command-line overrides of its keys, such as `["--lr", "1e-4"]`.
    dry_run : bool
        Only print the pending work and its estimated disk use.
    """
    recipe = load_recipe(hparams_file, overrides)
    if dry_run:
        experiments = Sweep(recipe).experiments if _is_sweep(recipe) else [Experiment(recipe)]
        print(format_plan(experiments))
    elif "LOCAL_RANK" in os.environ and "RANK" in os.environ:  # set by torchrun
        _train_data_parallel(recipe)
    else:
        _train_experiments(recipe, use_launcher=recipe.execution.launcher != "none", print_summary=True)


def _is_sweep(recipe: Recipe) -> bool:
    return bool(recipe.execution.seeds or parse_sweep_grid(recipe))


def _train_experiments(recipe: Recipe, use_launcher: bool, print_summary: bool) -> TrainingResult | SweepResult:
    if _is_sweep(recipe):
        return _train_sweep(recipe, use_launcher, print_summary)
    return _train_single_run(recipe, use_launcher, print_summary)


def _train_single_run(recipe: Recipe, use_launcher: bool, print_summary: bool) -> TrainingResult:
    experiment = Experiment(recipe)
    has_finished = True
    if use_launcher:
        has_finished = launch_experiments([experiment])
    else:
        experiment.run_to_completion()
    result = TrainingResult(experiment.run.directory)
    if has_finished and print_summary:
        print(f"\n{result.summary}\n")
        print(f"Report: {result.report_path}")
        print(f"Model:  {result.model_directory}")
    return result


def _train_sweep(recipe: Recipe, use_launcher: bool, print_summary: bool) -> SweepResult:
    sweep = Sweep(recipe)
    has_finished = True
    if use_launcher:
        has_finished = launch_experiments(sweep.experiments, partial(write_sweep_summary, recipe))
    else:
        complete_experiments(sweep.experiments)
    if has_finished:
        sweep.write_summary(print_summary)
    runs = [TrainingResult(experiment.run.directory) for experiment in sweep.experiments]
    return SweepResult(sweep.outputs.path, runs)


def _train_data_parallel(recipe: Recipe) -> None:
    """Run the experiments on rank 0, which broadcasts each fold to the other ranks."""
    from speechbrain_ser.training.brain_trainer import run_distributed_worker
    from speechbrain_ser.training.distributed import join_process_group

    with join_process_group(recipe) as rank:
        if rank == 0:
            _train_experiments(recipe, use_launcher=False, print_summary=True)
        else:
            run_distributed_worker()
