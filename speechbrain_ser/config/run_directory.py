"""The run directory: which recipe and data it belongs to, which folds are finished, and its stored results."""

import importlib.metadata
import shutil
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from speechbrain_ser.config.migrations import FORMAT_VERSION, migrate_metrics, migrate_run_record
from speechbrain_ser.config.recipe import Recipe, get_effective_settings
from speechbrain_ser.config.run_inputs import PACKAGE_CODE, describe_input, is_code_key
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import compute_digest, read_json, write_json
from speechbrain_ser.storage.outputs import OutputDirectory
from speechbrain_ser.storage.tables import read_output_csv

PREDICTION_FILES = {"test": "predictions.csv", "valid": "valid_predictions.csv"}
FOLD_OUTPUTS = ("model", *PREDICTION_FILES.values())
AGGREGATE_OUTPUTS = (*FOLD_OUTPUTS, "errors.csv", "report.html", "metrics.json")
START_PREDICTION_COLUMN = "start_predicted"  # in the predictions of an adapted model: the class that its start gives
LEARNING_CURVE_FILE = "learning_curve.csv"  # in a fold: the test predictions of the fits on subsets of the labels
PREPARATION_OUTPUTS = ("hyperparams.yaml", "corpus.md", "manifests", "skipped.csv")
_PROGRESS_PATTERNS = (
    *AGGREGATE_OUTPUTS,
    "refit",
    "fold_[0-9]*/fold.json",
    "fold_[0-9]*/model",
    f"fold_[0-9]*/{LEARNING_CURVE_FILE}",
    "fold_[0-9]*/save*/**/CKPT+*",
)


@dataclass(frozen=True)
class Run:
    """A run directory, which need not exist yet. Stored files are upgraded to `FORMAT_VERSION` when they are read.

    Attributes
    ----------
    directory : Path
        The run directory.
    inputs : Collection[Path]
        The files and directories that the run reads, and must not overwrite.
    folds : Collection[int]
        The fold numbers to which `read_predictions` is restricted; empty for all.
    """

    directory: Path
    inputs: Collection[Path] = field(default=(), compare=False)
    folds: Collection[int] = field(default=(), compare=False)

    @property
    def outputs(self) -> OutputDirectory:
        """The overwrite protection of the run's files."""
        record = self.read_record() or {}
        has_output_records = record.get("has_output_records", True)
        return OutputDirectory("train", self.directory, self.inputs, overwrite_unrecorded=not has_output_records)

    @property
    def has_results(self) -> bool:
        """Whether `metrics.json` exists. It may cover only some of the folds."""
        return (self.directory / "metrics.json").exists()

    def is_input(self, name: str) -> bool:
        """Check whether the output `name` is also one of `inputs`, so that the run reads it and does not rewrite it."""
        input_paths = {path.resolve() for path in self.inputs}
        if (self.directory / name).resolve() not in input_paths:
            return False
        return name == "manifests" or self.outputs.has_written(name)

    def get_fold_directory(self, fold_number: int) -> Path:
        """Return the directory of the fold `fold_number`, counted from 1."""
        return self.directory / f"fold_{fold_number}"

    def is_fold_finished(self, fold_number: int) -> bool:
        """Check whether every output of the fold `fold_number` exists."""
        outputs = OutputDirectory("train", self.directory)
        fold_name = self.get_fold_directory(fold_number).name
        names = ["fold.json", *FOLD_OUTPUTS]
        if outputs.has_written(f"{fold_name}/{LEARNING_CURVE_FILE}"):
            names.append(LEARNING_CURVE_FILE)
        return not any(outputs.is_missing(f"{fold_name}/{name}") for name in names)

    def create_lock(self, name: str) -> FileLock:
        """Return the inter-process lock `name`. The operating system releases it if its holder dies."""
        return FileLock(self.directory / ".locks" / name)

    def create_worker_lock(self) -> FileLock:
        """Return a new lock, which a process holds while it works on the run so that the run is not replaced."""
        return self.create_lock(f"worker_{uuid.uuid4().hex}")

    def _has_active_process(self) -> bool:
        """Check whether a worker lock or the lock of a fold is held."""
        lock_directory = self.directory / ".locks"
        for path in [*lock_directory.glob("worker_*"), *lock_directory.glob("fold_*")]:
            try:
                with self.create_lock(path.name).acquire(blocking=False):
                    pass
            except Timeout:
                return True
        return False

    def _find_reason_to_keep(self) -> str | None:
        """Return why a different run must not replace this one, or None if it stopped before it made any progress."""
        if self._has_active_process():  # checked first, since that process may be about to write a result
            return "another process is working on it"
        for pattern in _PROGRESS_PATTERNS:
            if path := next(self.directory.glob(pattern), None):
                return f"it has {path.relative_to(self.directory)}"
        if (self.directory / "jobs").exists():
            return "it has a jobs directory, so Slurm jobs may be queued for it"
        if self.outputs.overwrite_unrecorded:
            return "its format does not record which files were edited"
        return None

    def read_fold_record(self, fold_number: int) -> dict[str, Any]:
        """Read `fold.json` of the fold `fold_number`."""
        return read_json(self.get_fold_directory(fold_number) / "fold.json")

    def read_record(self) -> dict[str, Any] | None:
        """Read `run.json`, or return None if it does not exist."""
        path = self.directory / "run.json"
        if not path.exists():
            return None
        return migrate_run_record(read_json(path, FORMAT_VERSION))

    def read_settings(self) -> dict[str, Any]:
        """Return the effective settings in `run.json`, or an empty dict if it does not exist."""
        record = self.read_record()
        return get_effective_settings(record["settings"]) if record else {}

    def read_metrics(self) -> dict[str, Any]:
        """Read `metrics.json`, or raise `InputError` if it does not exist."""
        if not self.has_results:
            raise InputError(f"{self.directory} is not a finished run: it has no metrics.json.")
        return migrate_metrics(read_json(self.directory / "metrics.json", FORMAT_VERSION))

    def read_predictions(self, split: str = "test", fold: int | None = None) -> pd.DataFrame:
        """Read stored predictions.

        Arguments
        ---------
        split : str
            "test", "valid", or "curve" for the test predictions of a fold's learning curve.
        fold : int or None
            A fold number, or None for the aggregate of all finished folds.

        Returns
        -------
        pandas.DataFrame
            One row for each prediction. Probabilities, regression values and fold numbers are numeric.
        """
        directory = self.get_fold_directory(fold) if fold else self.directory
        file_name = LEARNING_CURVE_FILE if split == "curve" else PREDICTION_FILES[split]
        if not (directory / file_name).exists():
            raise InputError(f"{directory} has no {file_name}.")
        table = read_output_csv(directory / file_name)
        prediction_columns = [name for name in table.columns if name.startswith(("p_", "predicted_"))]
        target_columns = [name.removeprefix("predicted_") for name in prediction_columns]
        curve_columns = [name for name in ("share", "labelled") if name in table]
        float_columns = [*prediction_columns, *target_columns, *curve_columns]
        table = table.astype(dict.fromkeys(float_columns, float) | {"fold": int})
        if self.folds:
            return table[table["fold"].isin(self.folds)]
        return table

    def find_differences(self, recipe: Recipe, input_digests: dict[str, str]) -> list[str]:
        """Describe how the stored run differs from a requested one.

        Arguments
        ---------
        recipe : Recipe
            The requested recipe.
        input_digests : dict[str, str]
            The current digests, under the keys of `run_inputs`. An empty digest is unknown, and is not compared.

        Returns
        -------
        list[str]
            One phrase for each difference. It is empty if the runs match, or if there is no `run.json`.
        """
        record = self.read_record()
        if record is None:
            return []
        changed_settings = recipe.find_differences(record["settings"])
        differences = [
            f"{key} was {stored_value!r} and is now {current_value!r}"
            for key, (stored_value, current_value) in changed_settings.items()
        ]
        if "number_of_epochs" in changed_settings:
            differences.append("a run cannot be extended, since its schedule and epoch selection span all its epochs")
        for key in _find_changed_inputs(record["inputs"], input_digests):
            if key != PACKAGE_CODE:
                differences.append(f"the {describe_input(key)} changed")
            elif not self._can_reuse_results(recipe, record):
                differences.append(
                    f"the {describe_input(key)} changed (--test_only shows the stored results of a finished run)"
                )
        return differences

    def _can_reuse_results(self, recipe: Recipe, record: dict[str, Any]) -> bool:
        """Check whether `recipe` requests the stored results, although different package code computed them.

        The run must have nothing left to fit. `recipe` must set `test_only`, or an `output_folder` that holds a run of
        another release. After an edit to the installed release, a run is never reused implicitly.
        """
        if not self.has_results or not (self.directory / "model").exists():
            return False
        metrics = self.read_metrics()
        fold_numbers = recipe.execution.folds or range(1, metrics["number_of_folds"] + 1)
        if not all(self.is_fold_finished(fold_number) for fold_number in fold_numbers):
            return False
        if recipe.run_options.get("test_only"):
            return True
        is_same_release = metrics["versions"]["speechbrain_ser"] == importlib.metadata.version("speechbrain_ser")
        is_local_edit = is_same_release and PACKAGE_CODE in record["inputs"]
        return recipe.execution.output_folder is not None and not is_local_edit

    def check_same_run(self, recipe: Recipe, input_digests: dict[str, str]) -> None:
        """Raise `InputError` if the directory holds outputs that are not from `recipe` and `input_digests`.

        A different run that stopped before its first checkpoint or result is no error: `replace_record` replaces it.
        """
        differences = self.find_differences(recipe, input_digests)
        if differences and (reason := self._find_reason_to_keep()):
            raise InputError(
                f"{self.directory} holds a different run: {'; '.join(differences)}. "
                f"It was not modified, because {reason}. Set another output_folder, or delete that directory."
            )
        # List the outputs before reading run.json, which a concurrent process writes before any of them.
        patterns = (*AGGREGATE_OUTPUTS, "refit", "fold_[0-9]*")
        existing_names = [path.name for pattern in patterns for path in self.directory.glob(pattern)]
        if existing_names and self.read_record() is None:
            raise InputError(
                f"{self.directory} holds {existing_names[0]}, which is not this run's. Set another output_folder."
            )

    def replace_record(self, recipe: Recipe, input_digests: dict[str, str]) -> None:
        """Delete the preparation files of a run that `check_same_run` lets `recipe` replace, and write `run.json`.

        The caller holds the run's lock. A file that was edited, or that `train` did not write, raises `InputError`.
        """
        names = [name for name in PREPARATION_OUTPUTS if not self.is_input(name)]
        self.outputs.check_writable(*names)
        for name in names:
            path = self.directory / name
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        self.write_record(recipe, input_digests)

    def write_record(self, recipe: Recipe, input_digests: dict[str, str]) -> None:
        """Write `run.json`. Afterwards, only a run with this `recipe` and these `input_digests` may write here."""
        record = {"format_version": FORMAT_VERSION, "settings": recipe.fingerprint, "inputs": input_digests}
        write_json(self.directory / "run.json", record)


def _find_changed_inputs(stored_digests: dict[str, str], current_digests: dict[str, str]) -> list[str]:
    """Return the keys whose digests differ. Code without a stored digest counts as changed; other inputs do not."""
    changed_keys = []
    for key, digest in current_digests.items():
        is_comparable = key in stored_digests or is_code_key(key)
        if digest and is_comparable and stored_digests.get(key) != digest:
            changed_keys.append(key)
    return changed_keys


def compute_run_fingerprint(recipe: Recipe, input_digests: dict[str, str]) -> str:
    """Return 8 hexadecimal digits that identify the non-default settings of `recipe`, and `input_digests`."""
    non_default_values = {key: value for key, (_, value) in recipe.find_differences({}).items()}
    return compute_digest([non_default_values, input_digests])[:8]


def find_run(recipe: Recipe, input_digests: dict[str, str], parent_directories: list[Path]) -> Path | None:
    """Return the first child of `parent_directories` that holds a run of `recipe` on `input_digests`, or None."""
    for parent_directory in parent_directories:
        for record_path in sorted(parent_directory.glob("*/run.json")):
            try:
                differences = Run(record_path.parent).find_differences(recipe, input_digests)
            except InputError, OSError, KeyError:
                continue  # the run.json of another program
            if not differences:
                return record_path.parent
    return None


def _select_default_directory(recipe: Recipe, input_digests: dict[str, str]) -> Path:
    """Return the directory named after the run's fingerprint. Equivalent recipes share it, whatever their names."""
    parent_directory = recipe.execution.results_folder / recipe.data.corpus
    fingerprint = compute_run_fingerprint(recipe, input_digests)
    directory = min(parent_directory.glob(f"*-{fingerprint}"), default=None)
    if directory is None:
        directory = find_run(recipe, input_digests, [parent_directory])
    return directory or parent_directory / f"{recipe.name}-{fingerprint}"


def resolve_run(recipe: Recipe, input_digests: dict[str, str]) -> Run:
    """Return the run of `recipe` on `input_digests`: in `output_folder`, or else under `results_folder`."""
    directory = recipe.execution.output_folder or _select_default_directory(recipe, input_digests)
    data_paths = [path for path in (recipe.data.table, recipe.data.manifests) if path is not None]
    return Run(directory, [*recipe.files, *data_paths])
