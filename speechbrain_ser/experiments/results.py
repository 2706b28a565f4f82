"""The results record (metrics.json) of `train` and `evaluate`, and the aggregation of a run's folds."""

import importlib.metadata
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import pandas as pd

from speechbrain_ser.config.migrations import FORMAT_VERSION
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import AGGREGATE_OUTPUTS, PREDICTION_FILES, START_PREDICTION_COLUMN, Run
from speechbrain_ser.data.corpus import CorpusTable
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.experiments.run_state import FileWriter
from speechbrain_ser.experiments.transcription import describe_transcripts
from speechbrain_ser.metrics.significance import compute_confidence_interval, run_paired_test
from speechbrain_ser.reporting.adaptation import compare_with_start
from speechbrain_ser.reporting.breakdowns import Breakdown, create_breakdowns, summarize_breakdowns
from speechbrain_ser.reporting.report import write_model_card, write_report
from speechbrain_ser.reporting.summary import select_worst_errors, summarize_results
from speechbrain_ser.reporting.synthetic import prepend_notice
from speechbrain_ser.storage.atomic import write_json
from speechbrain_ser.storage.tables import write_csv
from speechbrain_ser.tasks import Task, create_task
from speechbrain_ser.text import split_words

LIBRARIES = ("speechbrain_ser", "speechbrain", "torch", "transformers", "numpy")
DEBUG_NOTE = "A debug run: it trained on a few batches only."


def build_results(
    task: Task,
    predictions: pd.DataFrame,
    segments: pd.DataFrame,
    *,
    corpus_name: str,
    protocol: str,
    is_synthetic: bool,
    notes: Sequence[str],
    breakdowns: Sequence[Breakdown] = (),
) -> dict[str, Any]:
    """Build the entries of metrics.json that `train` and `evaluate` have in common.

    Arguments
    ---------
    task : Task
        Computes the metrics.
    predictions : pd.DataFrame
        The test predictions, with their true labels or ratings.
    segments : pd.DataFrame
        The segment table, whose `sex`, `role` and `source` columns define the groups.
    corpus_name : str
        The name of the test data.
    protocol : str
        How the test data was kept apart from the training data.
    is_synthetic : bool
        Whether the training or test data is synthetic. The notes then start with the notice.
    notes : Sequence[str]
        The caveats that the summary and the report display.
    breakdowns : Sequence[Breakdown]
        The groups of `report_by`, whose metrics get intervals.

    Returns
    -------
    dict
        The format version, the description of the data, and the overall and per-group metrics.
    """
    return {
        "format_version": FORMAT_VERSION,
        "corpus": corpus_name,
        "protocol": protocol,
        "synthetic": is_synthetic,
        "notes": prepend_notice(notes, is_synthetic),
        **summarize_results(task, predictions, segments),
        **summarize_breakdowns(task, [predictions], breakdowns),
    }


def create_result_writers(
    task: Task,
    results: dict[str, Any],
    predictions: pd.DataFrame,
    segments: pd.DataFrame,
    corpus_tables: Collection[CorpusTable],
) -> dict[str, FileWriter]:
    """Create the writers of the files that `train` and `evaluate` have in common.

    Arguments
    ---------
    task : Task
        Ranks the errors.
    results : dict
        The content of metrics.json.
    predictions : pd.DataFrame
        The test predictions.
    segments : pd.DataFrame
        The segment table, which locates the errors' audio.
    corpus_tables : Collection[CorpusTable]
        The statistics that the report displays.

    Returns
    -------
    dict[str, FileWriter]
        A writer for each file name. metrics.json is last, because its presence marks the outputs as complete.
    """
    return {
        "predictions.csv": partial(write_csv, predictions),
        "errors.csv": partial(write_csv, select_worst_errors(task, predictions, segments)),
        "report.html": lambda path: write_report(path, results, predictions, corpus_tables),
        "metrics.json": lambda path: write_json(path, results),
    }


class FoldAggregator:
    """Pools the predictions of a run's folds, and writes the outputs that describe the entire run.

    Arguments
    ---------
    recipe : Recipe
        The run's recipe.
    dataset : Dataset
        Its segments and folds.
    run : Run
        Its directory.
    members : Sequence[Run]
        Its member runs.
    fold_numbers : Sequence[int]
        The finished folds, from 1.
    """

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run], fold_numbers: Sequence[int]
    ) -> None:
        self.recipe = recipe
        self.dataset = dataset
        self.run = run
        self.members = members
        self.fold_numbers = fold_numbers
        self.task = create_task(dataset.labels, dataset.targets)
        self.test_predictions = self._pool_predictions("test")
        self.valid_predictions = self._pool_predictions("valid")

    def write_outputs(self, missing_outputs: Collection[str], final_fold: int | None) -> None:
        """Write the pooled predictions, the model cards, errors.csv, the report and metrics.json.

        Arguments
        ---------
        missing_outputs : Collection[str]
            The outputs to write even if a stale file exists. Other outputs are written only if absent.
        final_fold : int | None
            The fold that `model/` was copied from, or None if it was refitted on all the data.
        """
        results = self._build_run_results(final_fold)
        has_new_results = set(AGGREGATE_OUTPUTS) <= set(missing_outputs)
        if not has_new_results:  # only the presentation changes, possibly under another release
            results["versions"] = self.run.read_metrics()["versions"]
        folds_by_card: dict[str, int | None] = {f"fold_{fold}/model/README.md": fold for fold in self.fold_numbers}
        folds_by_card["model/README.md"] = final_fold

        writers: dict[str, FileWriter] = {PREDICTION_FILES["valid"]: partial(write_csv, self.valid_predictions)}
        for name, fold_number in folds_by_card.items():
            writers[name] = partial(write_model_card, results=results, fold_number=fold_number)
        corpus_tables = self.dataset.corpus_tables.values()
        writers |= create_result_writers(
            self.task, results, self.test_predictions, self.dataset.segments, corpus_tables
        )

        stale_names = set(missing_outputs)
        if has_new_results:  # the model cards quote the metrics
            stale_names.update(folds_by_card)
        for name, write_file in writers.items():
            if name in stale_names or not (self.run.directory / name).exists():
                with self.run.outputs.open_output(name) as path:
                    write_file(path)

    def _pool_predictions(self, split: str) -> pd.DataFrame:
        tables = [self.run.read_predictions(split, fold_number) for fold_number in self.fold_numbers]
        return pd.concat(tables, ignore_index=True)

    def _build_run_results(self, final_fold: int | None) -> dict[str, Any]:
        recipe = self.recipe
        corpus = self.dataset.corpus
        notes = list(corpus.notes)
        if recipe.run_options.get("debug"):
            notes.append(DEBUG_NOTE)
        results = build_results(
            self.task,
            self.test_predictions,
            self.dataset.segments,
            corpus_name=corpus.name,
            protocol=corpus.protocol,
            is_synthetic=corpus.synthetic,
            notes=notes,
            breakdowns=create_breakdowns(recipe.execution.report_by, self.dataset.segments, self.dataset.targets),
        )
        valid_metrics = self.task.summarize_predictions(self.valid_predictions) if len(self.valid_predictions) else {}
        for key in (self.task.primary_metric, "weighted_f1", "ece"):
            if key in valid_metrics:
                results[f"valid_{key}"] = valid_metrics[key]

        is_adapted = START_PREDICTION_COLUMN in self.test_predictions
        first_record = self.run.read_fold_record(self.fold_numbers[0])
        transcripts = describe_transcripts(recipe, self.dataset, self.members)
        results |= {
            "recipe": recipe.name,
            "partial": len(self.fold_numbers) < len(self.dataset.folds),
            "per_fold": [self._summarize_fold(fold_number) for fold_number in self.fold_numbers],
            "number_of_folds": len(self.dataset.folds),
            "shared_text": self._compute_text_overlap() if transcripts else 0.0,
            "transcripts": transcripts,
            "late_fusion": "weights" in first_record["choices"],
            "calibrated": recipe.task.calibrate or is_adapted,
            "test_channel": recipe.training.speech_test_channel,
            "final_model_fold": final_fold,
            **{key: first_record[key] for key in ("trainable_parameters", "encoders", "precision", "device")},
            "seed": recipe.training.seed,
            "split_seed": recipe.data.split_seed,
            "data_digests": self.dataset.compute_digests(recipe.data.modalities),
            "versions": {library: importlib.metadata.version(library) for library in LIBRARIES},
        }
        if is_adapted:
            is_tested = len(self.dataset.folds[0].train) > 0
            results["pretrained_model"] = compare_with_start(
                self.task, self.test_predictions, first_record["pretrained_model"], is_tested
            )
        if recipe.training.learning_curve:
            results["learning_curve"] = self._summarize_learning_curve()
        return results

    def _summarize_fold(self, fold_number: int) -> dict[str, Any]:
        predictions = self.run.read_predictions("test", fold_number)
        record = self.run.read_fold_record(fold_number)
        record_keys = (f"valid_{self.task.primary_metric}", "choices", "temperature", "seconds", "history")
        speakers = self.dataset.segments["speaker"]
        rows_by_split = self.dataset.folds[fold_number - 1].get_splits()
        return {
            "fold": fold_number,
            **self.task.compute_metrics(predictions),
            "segments": len(predictions),
            "flag": None if self.recipe.data.few_labels else self.task.get_collapse_warning(predictions),
            **{key: record[key] for key in record_keys},
            "speakers": {split: sorted(set(speakers.iloc[rows])) for split, rows in rows_by_split.items()},
        }

    def _compute_text_overlap(self) -> float:
        """Return the percentage of test segments whose transcript equals that of a training segment of their fold."""
        transcripts = pd.Series([" ".join(split_words(text)) for text in self.dataset.transcripts])
        overlap_masks = []
        for fold_number in self.fold_numbers:
            fold = self.dataset.folds[fold_number - 1]
            training_transcripts = set(transcripts[fold.train]) - {""}
            overlap_masks.append(transcripts[fold.test].isin(training_transcripts))
        return float(100 * pd.concat(overlap_masks).mean())

    def _summarize_learning_curve(self) -> dict[str, Any]:
        """Return the test metric for each fraction of the labels, and a paired test between the last two."""
        subset_predictions = pd.concat([self.run.read_predictions("curve", fold) for fold in self.fold_numbers])
        tables = [table for _, table in subset_predictions.groupby("share")]
        labelled_counts = {
            fold_number: len(fold.train) + len(fold.valid) for fold_number, fold in enumerate(self.dataset.folds, 1)
        }
        predictions = self.test_predictions
        tables.append(predictions.assign(share=1.0, labelled=predictions["fold"].map(labelled_counts)))
        points = [
            {
                "share": table["share"].iloc[0],
                "labelled": round(table.groupby("fold")["labelled"].first().mean()),  # the mean over the folds
                "score": self.task.compute_metrics(table)[self.task.primary_metric],
                "ci95": compute_confidence_interval(self.task.metric, [table]),
            }
            for table in tables
        ]
        return {"points": points, "last_step": run_paired_test(self.task.metric, [tables[-2]], [tables[-1]])}
