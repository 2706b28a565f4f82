"""An experiment's run directory: where it is, and which of its outputs exist."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import AGGREGATE_OUTPUTS, FOLD_OUTPUTS, LEARNING_CURVE_FILE, Run, resolve_run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.manifests import write_manifests
from speechbrain_ser.reporting.breakdowns import create_breakdowns, describe_breakdowns
from speechbrain_ser.reporting.summary import format_corpus_summary
from speechbrain_ser.storage.atomic import write_text
from speechbrain_ser.storage.tables import write_csv

type FileWriter = Callable[[Path], None]


class RunResolver:
    """Finds the run directory of `recipe` on the data and code that `digests` identify.

    Equivalent recipes share a directory, named after the first one to create it. The search is therefore repeated
    until the directory is claimed (has a run.json), and its result is cached from then on.
    """

    def __init__(self, recipe: Recipe, digests: dict[str, str]) -> None:
        self._recipe = recipe
        self._digests = digests
        self._cached_run: Run | None = None

    def resolve_run(self) -> Run:
        """Return the run, whose directory may not exist yet."""
        if self._cached_run is not None:
            return self._cached_run
        run = resolve_run(self._recipe, self._digests)
        if self._recipe.execution.output_folder is not None or run.read_record() is not None:
            self.cache_run(run)
        return run

    def cache_run(self, run: Run) -> None:
        """Make every later `resolve_run` return `run`."""
        self._cached_run = run


@dataclass(frozen=True)
class RunState:
    """Compares a run directory with the outputs that an experiment requests. Every method reads the disk.

    Attributes
    ----------
    run : Run
        The run directory.
    recipe : Recipe
        The experiment's recipe.
    dataset : Dataset
        Its segments and folds.
    requested_folds : Sequence[int]
        The fold numbers to train, from 1.
    """

    run: Run
    recipe: Recipe
    dataset: Dataset
    requested_folds: Sequence[int]

    def is_claimed(self) -> bool:
        """Return whether the directory has a run.json, which reserves it for one recipe and one dataset."""
        return self.run.read_record() is not None

    def list_finished_folds(self) -> list[int]:
        """Return the numbers of all finished folds, requested or not."""
        fold_numbers = range(1, len(self.dataset.folds) + 1)
        return list(filter(self.run.is_fold_finished, fold_numbers))

    def list_pending_folds(self) -> list[int]:
        """Return the numbers of the requested folds that are not finished."""
        return [fold_number for fold_number in self.requested_folds if not self.run.is_fold_finished(fold_number)]

    def list_missing_outputs(self) -> list[str]:
        """Return the outputs to write, apart from the folds. Aggregates of other folds or groups are included."""
        outputs = self.run.outputs
        stale_names = self._list_stale_outputs()
        names = [*self._create_preparation_writers(), *AGGREGATE_OUTPUTS, "model/README.md"]
        return [name for name in names if name in stale_names or outputs.is_missing(name)]

    def check_writable(self) -> None:
        """Raise InputError if a remaining output would overwrite an input, or a file that `train` did not write."""
        names = [] if self.is_claimed() else list(self._create_preparation_writers())
        names += self.list_missing_outputs()
        for fold_number in self.list_pending_folds():
            names += [f"fold_{fold_number}/{name}" for name in (*FOLD_OUTPUTS, LEARNING_CURVE_FILE)]
        self.run.outputs.check_writable(*names)

    def write_preparation_files(self) -> None:
        """Write hyperparams.yaml, corpus.md, the manifests and skipped.csv. The caller holds the run's lock.

        An unclaimed directory gets all of them, so that they match the recipe. A claimed one gets the missing ones.
        """
        outputs = self.run.outputs
        writers = self._create_preparation_writers()
        if self.is_claimed():
            writers = {name: write_file for name, write_file in writers.items() if outputs.is_missing(name)}
        outputs.check_writable(*writers)
        for name, write_file in writers.items():
            with outputs.open_output(name) as path:
                write_file(path)

    def _list_stale_outputs(self) -> Sequence[str]:
        """Return the aggregates that cover other folds or another `report_by`. An empty `report_by` accepts any."""
        breakdowns = create_breakdowns(self.recipe.execution.report_by, self.dataset.segments, self.dataset.targets)
        if not self._has_current_aggregates():
            return AGGREGATE_OUTPUTS
        if breakdowns and describe_breakdowns(breakdowns) != self.run.read_metrics().get("report_by"):
            return ("report.html", "metrics.json")
        return ()

    def _has_current_aggregates(self) -> bool:
        """Return whether metrics.json covers exactly the finished folds, and no requested fold is pending."""
        if not self.run.has_results:
            return False
        finished_folds = self.list_finished_folds()
        aggregated_folds = [fold["fold"] for fold in self.run.read_metrics()["per_fold"]]
        return aggregated_folds == finished_folds and set(self.requested_folds) <= set(finished_folds)

    def _create_preparation_writers(self) -> dict[str, FileWriter]:
        """Return a writer for each preparation file that is not also an input of the run."""
        dataset = self.dataset
        writers: dict[str, FileWriter] = {
            "hyperparams.yaml": lambda path: write_text(path, self.recipe.text),
            "corpus.md": lambda path: write_text(path, format_corpus_summary(dataset)),
            "manifests": partial(
                write_manifests, dataset.segments, dataset.folds, dataset.corpus.synthetic, dataset.targets
            ),
        }
        if len(dataset.skipped):
            writers["skipped.csv"] = partial(write_csv, dataset.skipped)
        return {name: write_file for name, write_file in writers.items() if not self.run.is_input(name)}
