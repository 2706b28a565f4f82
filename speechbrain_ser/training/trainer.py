"""The interface of the three trainers, and the steps that every fold takes: fit, calibrate, predict and save."""

import logging
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import LEARNING_CURVE_FILE, PREDICTION_FILES, Run
from speechbrain_ser.data.class_priors import estimate_class_priors
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.starting_model import find_starting_model
from speechbrain_ser.data.training_digests import TrainingDigests
from speechbrain_ser.data.validation import get_audio_digests
from speechbrain_ser.errors import InputError
from speechbrain_ser.metrics.output_transform import OutputTransform, Temperature
from speechbrain_ser.models.serialization import DESCRIPTION_FILE
from speechbrain_ser.storage.atomic import compute_file_digest, write_json
from speechbrain_ser.storage.tables import write_csv
from speechbrain_ser.tasks import Task, create_task
from speechbrain_ser.training.fold_split import FINAL_MODEL_FOLD_NUMBER, FitResult, FoldSplit

logger = logging.getLogger(__name__)

# The checkpoints of the learning curve's fits stay until the fold ends, so that a resumed fold repeats none of them.
LEARNING_CURVE_CHECKPOINT_DIRECTORY = "save_curve"


class Trainer(ABC):
    """Fit a recipe's model on the folds of a dataset, and write each fold's predictions and model.

    Arguments
    ---------
    recipe : Recipe
        The model and its training settings.
    dataset : Dataset
        The segments and their folds.
    run : Run
        The run that receives the outputs.
    members : Sequence[Run]
        The finished runs of a late fusion, an ensemble or a warm start.
    first_fold_number : int
        The fold that is expected to be trained first, or 0 for the final model. It never changes a result.
    """

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
    ) -> None:
        self.recipe = recipe
        self.dataset = dataset
        self.run = run
        self.members = members
        self.first_fold_number = first_fold_number
        self.task = create_task(dataset.labels, dataset.targets, recipe.task)
        self.starting_model = find_starting_model(recipe)

    def cache_features(self) -> None:  # noqa: B027
        """Compute the features that all folds share. By default there are none."""

    @abstractmethod
    def fit(self, split: FoldSplit) -> FitResult:
        """Fit the model on the rows of `split`, replacing the previous fit."""

    @abstractmethod
    def compute_logits(self, rows: Integers) -> Floats:
        """Return the last fit's logits for the test `rows` of its fold, with shape (row_count, output_count)."""

    @abstractmethod
    def save_model(self, model_directory: Path, output_transform: OutputTransform) -> None:
        """Write the last fit's model, with `output_transform`, to `model_directory`."""

    @abstractmethod
    def describe_model(self) -> dict[str, Any]:
        """Return the entries `encoders`, `trainable_parameters`, `precision` and `device` of fold.json."""

    def get_fold_task(self, split: FoldSplit) -> Task:
        """Return the task with the class priors or the target scale of the training rows of `split`."""
        return self.task.with_training_set(self.dataset.segments.iloc[split.train])

    def get_member_model_directories(self, split: FoldSplit) -> list[Path]:
        """Return each member's model for the fold of `split`, or its final model if `split` is the final one."""
        if split.is_final_model:
            return [member.directory / "model" for member in self.members]
        return [member.get_fold_directory(split.fold_number) / "model" for member in self.members]

    def create_output_transform(self, split: FoldSplit) -> OutputTransform:
        """Create the uncalibrated output transform of a model that was fitted on `split`."""
        return self.get_fold_task(split).create_output_transform()

    def get_class_priors(self, split: FoldSplit) -> Mapping[str, float] | None:
        """Return `class_shares`. With `pretrained_model`, its default is estimated from the random rows of `split`."""
        class_shares = self.recipe.task.class_shares
        if class_shares is not None or self.starting_model is None or not self.task.class_names:
            return class_shares
        segments = self.dataset.segments.iloc[np.union1d(split.train, split.valid)]
        return estimate_class_priors(segments, self.task.class_names)

    def run_fold(self, fold_number: int) -> None:
        """Fit and test the fold `fold_number`, from 1. Its fold.json is written last, and marks it as finished."""
        fold = self.dataset.folds[fold_number - 1]
        split = FoldSplit(fold_number, fold.train, fold.valid, self.run.get_fold_directory(fold_number))
        if self.recipe.training.learning_curve:
            self._write_learning_curve(split, fold.test)

        start_time = time.monotonic()
        result = self.fit(split)
        output_transform = self.calibrate_outputs(split, result)
        record: dict[str, Any] = {
            "choices": result.hyperparameters,
            "temperature": output_transform.temperature,
            "history": result.history,
            "seconds": round(time.monotonic() - start_time, 1),
        }
        record |= self.describe_model()
        if self.starting_model:
            record["pretrained_model"] = self.starting_model.name

        test_logits = self.compute_logits(fold.test)
        test_predictions = self.build_predictions(split, fold.test, test_logits, output_transform)
        valid_predictions = test_predictions[:0]  # with `few_labels`, a fold has no validation rows
        if len(fold.valid):
            valid_predictions = self.build_predictions(split, fold.valid, result.valid_logits, output_transform)
        self._write_predictions(fold_number, "valid", valid_predictions)
        self._write_predictions(fold_number, "test", test_predictions)
        with self.run.outputs.open_output(f"fold_{fold_number}/model") as model_directory:
            self.save_model(model_directory, output_transform)
            self._save_training_digests(model_directory, split, fold.test)

        # The test split of a fold of a few labels is too small to show a collapse.
        collapse_warning = None if self.recipe.data.few_labels else self.task.get_collapse_warning(test_predictions)
        if collapse_warning:
            logger.warning("WARNING: fold %d %s.", fold_number, collapse_warning)
        metric_name = self.task.primary_metric
        valid_score = self.task.compute_metrics(valid_predictions)[metric_name] if len(fold.valid) else None
        test_score = self.task.compute_metrics(test_predictions)[metric_name]
        self._log_fold_result(fold_number, valid_score, test_score, result.hyperparameters)

        record[f"valid_{metric_name}"] = valid_score
        record[f"test_{metric_name}"] = test_score
        write_json(split.directory / "fold.json", record)
        shutil.rmtree(split.directory / "save", ignore_errors=True)
        shutil.rmtree(split.directory / LEARNING_CURVE_CHECKPOINT_DIRECTORY, ignore_errors=True)

    def fit_final_model(self, model_directory: Path, fold_numbers: Sequence[int]) -> None:
        """Fit a model on every segment, with the hyperparameters that the folds selected.

        Arguments
        ---------
        model_directory : Path
            Receives the model.
        fold_numbers : Sequence[int]
            The finished folds. The model's temperature is the median of theirs.
        """
        logger.info("Fitting the final model on all the data.")
        fold_records = [self.run.read_fold_record(fold_number) for fold_number in fold_numbers]
        all_rows = np.arange(len(self.dataset.segments))
        no_rows = all_rows[:0]
        split = FoldSplit(
            FINAL_MODEL_FOLD_NUMBER,
            train=all_rows,
            valid=no_rows,
            directory=self.run.directory / "refit",
            fold_hyperparameters=[record["choices"] for record in fold_records],
        )
        result = self.fit(split)
        median_temperature = np.median([record["temperature"] for record in fold_records], axis=0).tolist()
        self.save_model(model_directory, self.calibrate_outputs(split, result, median_temperature))
        self._save_training_digests(model_directory, split, test_rows=no_rows)
        shutil.rmtree(split.directory, ignore_errors=True)

    def calibrate_outputs(self, split: FoldSplit, result: FitResult, temperature: Temperature = 1.0) -> OutputTransform:
        """Create the output transform. With `calibrate`, a fit on held-out logits replaces `temperature`."""
        settings = self.recipe.task
        logits, rows = result.held_out or (result.valid_logits, split.valid)
        if settings.calibrate and logits is not None:
            temperature, _ = self.get_fold_task(split).fit_temperature(logits, self.dataset.segments.iloc[rows])
        output_transform = self.create_output_transform(split).with_temperature(temperature)
        return output_transform.with_class_priors(self.get_class_priors(split), self.task.output_names)

    def build_predictions(
        self, split: FoldSplit, rows: Integers, logits: Floats | None, output_transform: OutputTransform
    ) -> pd.DataFrame:
        """Build the table of predictions.csv for `rows` from their `logits`."""
        if logits is None or not np.isfinite(logits).all():
            raise InputError(
                f"The logits of fold {split.fold_number} are not finite. Lower lr, or set precision: fp32."
            )
        segments = self.dataset.segments.iloc[rows].assign(fold=split.fold_number)
        predictions = segments[["ID", "fold", "speaker", *self.task.target_columns]]
        predictions = predictions.assign(**self.task.build_prediction_columns(logits, output_transform))
        if self.dataset.corpus.synthetic:
            predictions = predictions.assign(data="synthetic")
        return predictions

    def _write_predictions(self, fold_number: int, split_name: str, predictions: pd.DataFrame) -> None:
        with self.run.outputs.open_output(f"fold_{fold_number}/{PREDICTION_FILES[split_name]}") as path:
            write_csv(predictions, path)

    def _log_fold_result(
        self, fold_number: int, valid_score: float | None, test_score: float, hyperparameters: dict[str, Any]
    ) -> None:
        metric_title = self.task.metric_titles[self.task.primary_metric]
        decimal_places = self.task.decimal_places
        fields = [] if valid_score is None else [f"validation {metric_title} {valid_score:.{decimal_places}f}"]
        fields += [
            f"test {metric_title} {test_score:.{decimal_places}f}",
            *(f"{name} {value}" for name, value in hyperparameters.items()),
        ]
        logger.info("Fold %d: %s", fold_number, ", ".join(fields))

    @cached_property
    def _audio_digests(self) -> pd.DataFrame:
        segments = self.dataset.segments
        return get_audio_digests(segments, self.recipe.data.cache_folder).assign(ID=segments["ID"])

    def _save_training_digests(self, model_directory: Path, split: FoldSplit, test_rows: Integers) -> None:
        """Save the audio digests. The salt is a digest of model.json, so identical runs write identical files."""
        digests = TrainingDigests.from_segments(
            training=self._audio_digests.iloc[np.union1d(split.train, split.valid)],
            test=self._audio_digests.iloc[test_rows],
            salt=compute_file_digest(model_directory / DESCRIPTION_FILE),
        )
        if self.starting_model:
            digests = digests.with_start(self.starting_model.directory)
        digests.save(model_directory)

    def _write_learning_curve(self, split: FoldSplit, test_rows: Integers) -> None:
        """Fit on each fraction in `learning_curve`, and write all the predictions for `test_rows` to one file."""
        fractions = sorted(set(self.recipe.training.learning_curve))
        with self.run.outputs.open_output(f"fold_{split.fold_number}/{LEARNING_CURVE_FILE}") as path:
            tables = [self._fit_on_subset(split, fraction, test_rows) for fraction in fractions]
            write_csv(pd.concat(tables), path)

    def _fit_on_subset(self, split: FoldSplit, fraction: float, test_rows: Integers) -> pd.DataFrame:
        """Fit on `fraction` of the training and validation rows of `split`, and predict `test_rows`.

        The seed does not depend on `fraction`, so a larger subset contains every smaller one.
        """
        labels = self.dataset.segments["label"]
        generator = np.random.default_rng(split.derive_seed(self.recipe.training.seed))
        subset = FoldSplit(
            split.fold_number,
            train=_sample_stratified_rows(labels, split.train, fraction, generator),
            valid=_sample_stratified_rows(labels, split.valid, fraction, generator),
            directory=split.directory / LEARNING_CURVE_CHECKPOINT_DIRECTORY / str(fraction),
        )
        logger.info("Fitting on %g%% of the labels.", 100 * fraction)
        result = self.fit(subset)
        output_transform = self.calibrate_outputs(subset, result)
        predictions = self.build_predictions(subset, test_rows, self.compute_logits(test_rows), output_transform)
        return predictions.assign(share=fraction, labelled=len(subset.train) + len(subset.valid))


def _sample_stratified_rows(
    labels: pd.Series, rows: Integers, fraction: float, generator: np.random.Generator
) -> Integers:
    """Sample `fraction` of each class in `rows`, rounded up, and return the row indices in ascending order."""
    shuffled_labels = labels.iloc[generator.permutation(rows)]
    classes = shuffled_labels.groupby(shuffled_labels)
    is_selected = classes.cumcount() < fraction * classes.transform("size")
    return np.sort(shuffled_labels.index[is_selected].to_numpy())
