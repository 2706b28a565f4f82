"""The experiments that `seeds` and `sweep` expand to, and their summary."""

import logging
from collections.abc import Sequence

import pandas as pd

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.config.sweep import expand_sweep, parse_sweep_grid
from speechbrain_ser.errors import InputError, describe_error
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.reporting.breakdowns import create_breakdowns, summarize_breakdowns
from speechbrain_ser.reporting.comparison import (
    build_model_selection,
    build_test_comparison,
    format_setting,
    group_by_seed,
)
from speechbrain_ser.reporting.summary import format_group_tables, list_warnings
from speechbrain_ser.reporting.synthetic import mark_table
from speechbrain_ser.storage.atomic import compute_digest, write_text
from speechbrain_ser.storage.outputs import OutputDirectory
from speechbrain_ser.storage.tables import write_csv

logger = logging.getLogger(__name__)


def log_failure(experiment_name: str, error: Exception) -> None:
    """Log that `experiment_name` failed, with a traceback only if `error` has no user-facing message."""
    message = describe_error(error, "train")
    logger.error("error: %s failed: %s", experiment_name, message or "", exc_info=message is None)


def complete_experiments(experiments: Sequence[Experiment]) -> None:
    """Complete `experiments` in order. A failure is logged and does not stop the remaining ones."""
    for experiment in experiments:
        try:
            experiment.run_to_completion()
        except Exception as error:
            log_failure(str(experiment.run.directory), error)


def _restrict_to_requested_folds(experiment: Experiment) -> Run:
    """Return the run with only the requested folds. A reused run may have finished more than the other runs."""
    return Run(experiment.run.directory, folds=experiment.requested_folds)


def _merge_warnings(runs: Sequence[Run]) -> list[str]:
    """Return the warnings common to all `runs`, then the others, each prefixed with its run's name."""
    warnings_by_run = {run.directory.name: list_warnings(run.read_metrics()) for run in runs}
    first_warnings, *other_warnings = warnings_by_run.values()
    common_set = set(first_warnings).intersection(*other_warnings)
    merged_warnings = [warning for warning in first_warnings if warning in common_set]
    for name, warnings in warnings_by_run.items():
        merged_warnings += [f"{name}: {warning}" for warning in warnings if warning not in common_set]
    return merged_warnings


class Sweep:
    """The experiments of a `recipe` with `seeds` or `sweep`. The constructor validates all before any is trained."""

    def __init__(self, recipe: Recipe) -> None:
        self.swept_keys = list(parse_sweep_grid(recipe))
        if self.swept_keys and recipe.data.few_labels:
            raise InputError("sweep selects on validation speakers, and few_labels has none. Train separate runs.")
        output_directory = recipe.execution.output_folder
        if output_directory and Run(output_directory).read_record():
            raise InputError(f"{output_directory} holds a single run. Set another output_folder for seeds or sweep.")

        experiments = [Experiment(expanded_recipe) for expanded_recipe in expand_sweep(recipe)]
        fingerprints = [experiment.fingerprint for experiment in experiments]
        self.experiments = list(dict(zip(fingerprints, experiments, strict=True)).values())
        if self.swept_keys and len(self.experiments) < len(experiments):
            logger.warning("Some points of the sweep are equivalent for this recipe, and share one run.")
        if len({experiment.dataset.scored_digest for experiment in experiments}) > 1:
            raise InputError(
                "sweep: these settings change the validation or test segments, so a fold cannot select among them. "
                "Train them as separate runs."
            )
        dataset = experiments[0].dataset
        self.breakdowns = create_breakdowns(recipe.execution.report_by, dataset.segments, dataset.targets)

        if output_directory is None:
            directory_name = f"{recipe.name}-summary-{compute_digest(fingerprints)[:8]}"
            output_directory = experiments[0].run.directory.with_name(directory_name)
        self.outputs = OutputDirectory("train", output_directory, recipe.files)
        self.outputs.check_writable("summary.md", "runs.csv")

    def write_summary(self, print_summary: bool = True) -> None:
        """Write the summary of the finished runs, print it if `print_summary`, and raise InputError if a run failed."""
        finished_experiments = [experiment for experiment in self.experiments if experiment.is_complete]
        failed_directories = [
            str(experiment.run.directory) for experiment in self.experiments if experiment not in finished_experiments
        ]
        failure_message = (
            f"{len(failed_directories)} of {len(self.experiments)} runs failed: {', '.join(failed_directories)}"
        )
        if not finished_experiments:
            raise InputError(failure_message)

        summary = self._format_summary(finished_experiments)
        if failed_directories:
            summary += f"\n{failure_message}"
        table = pd.DataFrame(map(self._build_row, finished_experiments))
        is_synthetic = any(experiment.dataset.corpus.synthetic for experiment in finished_experiments)
        with self.outputs.open_outputs() as temporary_directory:
            write_text(temporary_directory / "summary.md", f"{summary}\n")
            write_csv(mark_table(table, is_synthetic), temporary_directory / "runs.csv")
        if print_summary:
            print(f"\n{summary}\n")
            print(f"Summary: {self.outputs.path / 'summary.md'}")
            print(f"Runs:    {self.outputs.path / 'runs.csv'}")
        if failed_directories:
            raise InputError(failure_message)

    def _format_summary(self, experiments: Sequence[Experiment]) -> str:
        runs = [_restrict_to_requested_folds(experiment) for experiment in experiments]
        groups = group_by_seed(runs, [run.directory.name for run in runs])
        build_comparison = build_model_selection if self.swept_keys else build_test_comparison
        comparison = build_comparison(groups)
        comparison_text = comparison.format_text()
        comparison_lines = comparison_text.splitlines()  # includes any synthetic-data notice, which is not repeated
        warnings = [warning for warning in _merge_warnings(runs) if warning not in comparison_lines]
        corpus = experiments[0].dataset.corpus
        lines = [f"{corpus.name}, {corpus.protocol}", "", comparison_text, *warnings]
        if self.breakdowns:
            task = experiments[0].task
            results = summarize_breakdowns(task, comparison.reported_system, self.breakdowns)
            results |= {"labels": task.class_names, "targets": task.target_names}
            subject = "the selected runs" if self.swept_keys else "all seeds"
            lines += ["", f"Mean test scores of {subject}, by group:", "", *format_group_tables(results)]
        return "\n".join(lines).rstrip()

    def _build_row(self, experiment: Experiment) -> dict[str, object]:
        """Return the row of runs.csv for `experiment`: its swept settings, seed, test metrics and directory."""
        run = _restrict_to_requested_folds(experiment)
        metrics = experiment.task.compute_metrics(run.read_predictions())
        return {
            **{key: format_setting(experiment.recipe.values[key]) for key in (*self.swept_keys, "seed")},
            **{key: metrics[key] for key in experiment.task.metric_titles},
            "folder": str(run.directory),
        }


def write_sweep_summary(recipe: Recipe) -> None:
    """Write the summary of the sweep of `recipe`. This is the job that runs after its training jobs."""
    Sweep(recipe).write_summary()
