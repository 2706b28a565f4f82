"""`evaluate`: score a trained model on a labelled table, or on the corpus of a recipe.

Modules that import torch are imported inside functions, after the arguments are validated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from speechbrain_ser.audio.chunked_reader import SegmentReader
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.config.loading import load_recipe, parse_overrides
from speechbrain_ser.config.model_source import get_model_name
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.config.settings import (
    SETTINGS_SECTIONS,
    DataSettings,
    TableSettings,
    TrainingSettings,
    validate_settings,
)
from speechbrain_ser.corpora.prepare import read_labelled_corpus
from speechbrain_ser.data.corpus import Corpus
from speechbrain_ser.data.folds import parse_folds
from speechbrain_ser.data.labels import map_labels
from speechbrain_ser.data.row_errors import list_row_errors
from speechbrain_ser.data.segments import require_columns
from speechbrain_ser.data.statistics import build_statistics_table
from speechbrain_ser.data.validation import validate_rows
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.experiments.results import build_results, create_result_writers
from speechbrain_ser.experiments.training_overlap import check_training_overlap
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.metrics.alerts import AlertThreshold
from speechbrain_ser.reporting.breakdowns import create_breakdowns
from speechbrain_ser.reporting.summary import format_summary
from speechbrain_ser.reporting.synthetic import mark_table
from speechbrain_ser.storage.outputs import OutputDirectory

if TYPE_CHECKING:
    from speechbrain_ser.inference.classifier import EmotionClassifier

RECIPE_SUFFIXES = (".yaml", ".yml")
CLEAN_CONDITION = "clean"
SYNTHETIC_MODEL_NOTE = "The model was trained on that sample."  # follows the synthetic-data notice

type _LabelMap = dict[str, str | None]


@dataclass(frozen=True)
class EvaluationOptions:
    """The data and the outputs of `evaluate_model`.

    Attributes
    ----------
    data_path : Path
        A labelled table, or a corpus recipe (YAML).
    output_directory : Path
        Receives predictions.csv, errors.csv, report.html and metrics.json.
    table_settings : TableSettings
        How to read the table. For a recipe, the fields that are set override its keys, except `label_map`, which
        is applied after the recipe's.
    conditions : Sequence[str]
        Augmentations to score under in addition to the clean audio, such as "gsm".
    overrides : Sequence[str]
        Command-line overrides of a recipe's data keys.
    report_by : Sequence[str]
        The columns by whose values the results are also reported.
    """

    data_path: Path
    output_directory: Path
    table_settings: TableSettings = field(default_factory=TableSettings)
    conditions: Sequence[str] = ()
    overrides: Sequence[str] = ()
    report_by: Sequence[str] = ()

    @property
    def is_recipe(self) -> bool:
        """Whether `data_path` is a recipe rather than a table."""
        return self.data_path.suffix.lower() in RECIPE_SUFFIXES


class _TestData(NamedTuple):
    corpus: Corpus
    segments: pd.DataFrame  # the valid labelled rows of `corpus.segments`
    skipped: pd.DataFrame  # the rows that `skip_bad_rows` removed
    labels: set[str]  # the classes that occur, counting the skipped rows


def _create_data_settings(options: EvaluationOptions) -> DataSettings:
    """Return the settings that read `options.data_path`. A table is read as the corpus `custom`."""
    override_keys = list(parse_overrides(options.overrides))
    if not options.is_recipe:
        if override_keys:
            raise InputError(
                f"--{override_keys[0]} is not an option of evaluate. YAML keys apply to a recipe, not a table."
            )
        return DataSettings(**dict(options.table_settings), corpus="custom", table=options.data_path, language=None)

    other_sections = [section for section in SETTINGS_SECTIONS if section is not DataSettings]
    for key in override_keys:
        if any(key in section.model_fields for section in other_sections):
            raise InputError(f"--{key} has no effect here: evaluate uses only the data keys of the recipe.")
    table_overrides = options.table_settings.model_dump(mode="json", exclude_unset=True, exclude={"label_map"})
    settings = load_recipe(options.data_path, options.overrides).with_overrides(**table_overrides).data
    if settings.manifests:
        raise InputError("manifests: pass one of their tables instead, such as fold_1/test.csv.")
    return settings


def _restrict_to_test_split(corpus: Corpus) -> None:
    """If `corpus` has a test split, remove the labels of the other rows, which remain as dialogue context."""
    if "split" not in corpus.segments:
        return
    is_test_row = parse_folds(corpus.segments)["split"] == "test"
    if is_test_row.any():
        corpus.segments["label"] = corpus.segments["label"].where(is_test_row)
        corpus.notes.append("Only the corpus's own test split is scored.")


def _select_model_label_map(model_directory: Path, label_map: _LabelMap) -> _LabelMap:
    """Return the entries of `label_map` that rename a label of the model, if that is a transformers checkpoint."""
    from speechbrain_ser.models.serialization import load_description

    description = load_description(model_directory)
    model_labels = description.output_names if description.is_checkpoint else []
    return {label: new_label for label, new_label in label_map.items() if label in model_labels}


def _read_mapped_corpus(settings: DataSettings, options: EvaluationOptions, model_label_map: _LabelMap) -> Corpus:
    """Read the corpus, and apply `--label_map`. Only a key of `model_label_map` may be absent from the corpus."""
    label_map = options.table_settings.label_map
    table_label_map = {label: new_label for label, new_label in label_map.items() if label not in model_label_map}
    if options.is_recipe:
        corpus = read_labelled_corpus(settings)
        table_settings = TableSettings(label_map=table_label_map)
        corpus.segments = map_labels(corpus.segments, table_settings, corpus.notes, strict=True)
        _restrict_to_test_split(corpus)
    else:
        corpus = read_labelled_corpus(settings.model_copy(update={"label_map": table_label_map}))
    if model_label_map:
        model_settings = TableSettings(label_map=model_label_map)
        corpus.segments = map_labels(corpus.segments, model_settings, corpus.notes, strict=False)
        changes = [f"{label} to {new_label or 'null'}" for label, new_label in model_label_map.items()]
        corpus.notes.append(f"label_map changes the model's labels: {', '.join(changes)}.")
    return corpus


def _read_test_data(
    classifier: EmotionClassifier, settings: DataSettings, options: EvaluationOptions, model_label_map: _LabelMap
) -> _TestData:
    """Read the corpus, and validate its labels and rows against what `classifier` needs."""
    from speechbrain_ser.inference.batch import find_text_column

    task = classifier.task
    model_settings = {
        "modalities": sorted(classifier.model.modalities),
        "targets": task.target_names,
        "soft_labels": False,
    }
    corpus = _read_mapped_corpus(settings.model_copy(update=model_settings), options, model_label_map)

    segments = corpus.segments.dropna(subset="label")
    labels = task.find_labels(segments)
    unknown_labels = sorted(labels - set(task.class_names))
    if unknown_labels or segments.empty:
        checkpoint_hint = "" if classifier.model.branches else " A key may also be a label of this checkpoint."
        raise InputError(
            f"{options.data_path}: the model predicts {', '.join(task.output_names)}, but the table has "
            f"{', '.join(unknown_labels) or 'no rows left'}. "
            "Map or drop labels, as in --label_map '{angry: anger, calm: null}'." + checkpoint_hint
        )

    needs_audio = classifier.reads_speech or find_text_column(classifier, segments) is None
    require_columns(segments, options.data_path, ["wav"] if needs_audio else [])
    segments, skipped = validate_rows(segments, settings, needs_audio)
    raise_if_errors(options.data_path, list_row_errors(segments))
    if segments.empty:
        raise InputError(f"{options.data_path}: no segment has usable audio.")
    return _TestData(corpus, segments, skipped, labels)


def _create_augmented_reader(condition: str) -> SegmentReader:
    from speechbrain_ser.augment.apply import apply_augmentation, build_augmentation

    augmentation = build_augmentation(condition)
    return lambda segment: apply_augmentation(read_audio(segment), augmentation, [condition, "scoring"])


def _predict_conditions(
    classifier: EmotionClassifier, test_data: _TestData, conditions: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Return the predictions with their reference annotations, for the clean audio and each of `conditions`."""
    from speechbrain_ser.inference.batch import classify_segments

    if conditions and not classifier.reads_speech:
        raise InputError("--conditions alter the audio, and this model reads only text.")
    readers: dict[str, SegmentReader] = {CLEAN_CONDITION: read_audio}
    for condition in conditions:
        readers[condition] = _create_augmented_reader(condition)

    segments = test_data.segments
    references = segments[["ID"]].assign(fold=1).join(segments[["speaker", *classifier.task.target_columns]])
    input_segments = segments
    if classifier.usage.context_turns:  # unlabelled turns are not scored, but they are context
        input_segments = test_data.corpus.segments.drop(index=test_data.skipped.index)
    return {
        condition: references.join(classify_segments(classifier, input_segments, skip_vad=True, read_segment=reader))
        for condition, reader in readers.items()
    }


def _list_caveats(classifier: EmotionClassifier, test_data: _TestData) -> list[str]:
    notes = []
    if len(test_data.skipped):
        notes.append(f"skip_bad_rows left out {len(test_data.skipped):,} segments.")
    notes.append("A model keeps no speaker names, so it was not checked that these speakers are new to it.")
    absent_labels = sorted(set(classifier.task.class_names) - test_data.labels)
    if absent_labels:
        notes.append(f"The model may also answer {', '.join(absent_labels)}, which counts as wrong here.")
    return notes


def _summarize_alerts(alert_threshold: AlertThreshold, predictions: pd.DataFrame) -> dict[str, Any]:
    """Return the `alerts` and `alert_curve` entries: the recall on `predictions` at each false alert rate."""
    description = alert_threshold.format_summary()
    positive_scores = predictions.loc[predictions["label"].isin(alert_threshold.labels), "alert_score"]
    if positive_scores.empty:
        return {"alerts": f"{description} This table has no such segment to catch."}

    def compute_recall(threshold: float) -> float:
        return 100 * float((positive_scores > threshold).mean())

    curve = {
        "points": [[rate, compute_recall(threshold)] for threshold, rate in alert_threshold.curve],
        "chosen": [alert_threshold.per_hour, compute_recall(alert_threshold.threshold)],
        "interval": alert_threshold.per_hour_ci95,
    }
    return {"alerts": description, "alert_curve": curve}


def evaluate_model(classifier_options: ClassifierOptions, options: EvaluationOptions) -> None:
    """Score the model that `classifier_options` loads on the data of `options`, then write and print the results."""
    output_directory = options.output_directory
    if Run(output_directory).read_record() is not None:
        raise InputError(f"--output_folder: {output_directory} holds a training run, which would be overwritten.")
    settings = _create_data_settings(options)
    input_paths = [path for path in (options.data_path, settings.table) if path]
    outputs = OutputDirectory("evaluate", output_directory, input_paths)
    outputs.check_writable("predictions.csv", "errors.csv", "report.html", "metrics.json")
    validate_settings(TrainingSettings, {"speech_augment": list(options.conditions)}, "--conditions")

    from speechbrain_ser.inference.classifier import load_classifier

    language = classifier_options.language or settings.language
    model_directory = classifier_options.model_directory
    model_label_map = _select_model_label_map(model_directory, options.table_settings.label_map)
    classifier = load_classifier(replace(classifier_options, language=language, label_map=model_label_map))
    task = classifier.task
    test_data = _read_test_data(classifier, settings, options, model_label_map)
    corpus = test_data.corpus
    breakdowns = create_breakdowns(
        options.report_by, test_data.segments, task.target_names, has_conditions=bool(options.conditions)
    )
    overlap_check = check_training_overlap(
        model_directory, options.data_path, test_data.segments, settings.cache_folder
    )

    predictions_by_condition = _predict_conditions(classifier, test_data, options.conditions)
    clean_predictions = predictions_by_condition[CLEAN_CONDITION]
    is_synthetic = classifier.usage.synthetic or corpus.synthetic
    predictions = mark_table(clean_predictions.drop(columns=["text", "note", "error", "alert_score"]), is_synthetic)

    model_notes = [SYNTHETIC_MODEL_NOTE] if classifier.usage.synthetic else []
    results = build_results(
        task,
        predictions,
        test_data.segments,
        corpus_name=corpus.source.name if corpus.name == "custom" else corpus.name,
        protocol=overlap_check.protocol,
        is_synthetic=is_synthetic,
        notes=[*model_notes, *corpus.notes, *overlap_check.notes, *_list_caveats(classifier, test_data)],
        breakdowns=breakdowns,
    )
    results["model"] = get_model_name(model_directory)
    results["label_map"] = options.table_settings.label_map
    results["class_shares"] = classifier_options.class_shares
    if options.conditions:
        results["by_condition"] = {
            condition: task.compute_group_metrics(table) for condition, table in predictions_by_condition.items()
        }
    if classifier.alert_threshold:
        results |= _summarize_alerts(classifier.alert_threshold, clean_predictions)

    statistics_table = build_statistics_table(test_data.segments, sorted(test_data.labels), task.target_names)
    writers = create_result_writers(task, results, predictions, test_data.segments, [statistics_table])
    with outputs.open_outputs() as temporary_directory:
        for name, write_file in writers.items():
            write_file(temporary_directory / name)
    print(f"{format_summary(results)}\n\nReport: {output_directory / 'report.html'}")
