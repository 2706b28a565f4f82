"""Copy a model with an alert threshold fitted to a false alert rate on calm calls. This implements `alerts`."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.audio.discovery import expand_audio_paths
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.data.channel_digests import load_channel_digests, open_channel_cache, select_channel_digests
from speechbrain_ser.data.training_digests import UNCHECKED_MODEL_NOTE, TrainingDigests
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.metrics.alerts import (
    AlertThreshold,
    compute_alert_scores,
    fit_alert_threshold,
    resolve_alert_labels,
)
from speechbrain_ser.storage.atomic import write_text
from speechbrain_ser.storage.outputs import OutputDirectory

if TYPE_CHECKING:
    from speechbrain_ser.inference.classifier import EmotionClassifier

MODEL_CARD_FILE = "README.md"
MODEL_CARD_HEADING = "\n## Alerts\n\n"
SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class AlertOptions:
    """How to fit an alert threshold.

    Attributes
    ----------
    classifier : ClassifierOptions
        The model, and how to load it.
    false_alerts_per_hour : float
        The target rate on calm calls.
    labels : Sequence[str]
        The labels that raise an alert. If empty, fear and anger.
    channels : Sequence[int] or None
        The channels to analyse, or None for all.
    skip_training_calls : bool
        Whether a call that the model was trained on is omitted, instead of being an error.
    """

    classifier: ClassifierOptions
    false_alerts_per_hour: float
    labels: Sequence[str] = ()
    channels: Sequence[int] | None = None
    skip_training_calls: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.false_alerts_per_hour < math.inf:
            raise InputError(f"--per_hour must be above 0 and finite, not {self.false_alerts_per_hour:g}.")


def _select_unseen_calls(wavs: Sequence[Path], options: AlertOptions) -> tuple[list[Path], list[str]]:
    """Return the `wavs` that the model was not trained on, and notes. Any other is skipped or raises InputError."""
    model_directory = options.classifier.model_directory
    training_digests = TrainingDigests.load(model_directory)
    if training_digests is None:
        return list(wavs), [UNCHECKED_MODEL_NOTE]
    cache = open_channel_cache(None)
    selected_channels: Sequence[int | None] = options.channels or [None]
    training_wavs = []
    for wav in tqdm(wavs, "Checking audio", disable=None, delay=2, leave=False):
        digests = load_channel_digests(str(wav), partial(Recording, str(wav)), cache)
        selected_digests = [select_channel_digests(digests, channel) for channel in selected_channels]
        if any(map(training_digests.contains_any, selected_digests)):
            training_wavs.append(wav)
    notes = training_digests.get_notes()
    if not options.skip_training_calls:
        advice = "so its threshold would be too low. Remove that call, or pass --skip_training_calls"
        raise_if_errors(model_directory, [f"the model was trained on {wav}, {advice}" for wav in training_wavs])
    elif len(training_wavs) == len(wavs):
        raise InputError(f"{model_directory} was trained on all {len(wavs):,} calls. Add other calm calls.")
    elif training_wavs:
        notes.append(f"Calls that were skipped because the model was trained on them: {len(training_wavs):,}.")
    return [wav for wav in wavs if wav not in training_wavs], notes


def _resolve_labels(classifier: EmotionClassifier, options: AlertOptions) -> list[str]:
    """Return the labels that raise an alert, which must be a non-empty proper subset of the model's."""
    classifier.task.require_classes(
        f"{options.classifier.model_directory} gives ratings, but alerts need a model of labels."
    )
    alert_labels = resolve_alert_labels(options.labels, classifier.labels, "--labels")
    if not 0 < len(alert_labels) < len(classifier.labels):
        raise InputError(f"Set --labels to those that raise an alert: some of {', '.join(classifier.labels)}.")
    return alert_labels


def _fit_threshold(
    classifier: EmotionClassifier, wavs: Sequence[Path], alert_labels: list[str], options: AlertOptions
) -> AlertThreshold:
    """Run the call pipeline on `wavs`, and fit the threshold to the scores of their speech segments."""
    from speechbrain_ser.analysis.pipeline import CallPipeline

    pipeline = CallPipeline(classifier, CallOptions(channels=options.channels))
    scores_per_call = []
    hours_per_call = []
    for wav in tqdm(wavs, "Calm calls", disable=None):
        recording = Recording(str(wav)).decode_all()
        segments = pipeline.run(recording)
        predictions = [segment.prediction for segment in segments if segment.prediction and segment.prediction.label]
        # The threshold is fitted to the probabilities as an analysis stores them, after rounding.
        columns = classifier.task.format_predictions(classifier.task.stack_predictions(predictions))
        probabilities = np.column_stack([columns[classifier.task.get_column_name(name)] for name in classifier.labels])
        scores_per_call.append(compute_alert_scores(probabilities, classifier.labels, alert_labels))
        hours_per_call.append(recording.duration / SECONDS_PER_HOUR)
    return fit_alert_threshold(alert_labels, scores_per_call, hours_per_call, options.false_alerts_per_hour)


def _update_model_card(model_directory: Path, summary: str) -> None:
    """Write `summary` as the alert section of the model card in `model_directory`, replacing any earlier one."""
    path = model_directory / MODEL_CARD_FILE
    model_card = path.read_text("utf-8") if path.exists() else ""
    write_text(path, f"{model_card.partition(MODEL_CARD_HEADING)[0]}{MODEL_CARD_HEADING}{summary}\n")


def create_alert_model(call_paths: Sequence[Path], output_directory: Path, options: AlertOptions) -> AlertThreshold:
    """Fit an alert threshold on calm calls, and save a copy of the model that has it.

    Arguments
    ---------
    call_paths : Sequence[Path]
        Calm calls, as files or directories, that the model was not trained on.
    output_directory : Path
        The model directory to write.
    options : AlertOptions
        The model and the target rate.

    Returns
    -------
    AlertThreshold
        The threshold, with the confidence interval of its rate.
    """
    model_directory = options.classifier.model_directory
    wavs = list(dict.fromkeys(wav.resolve() for wav in expand_audio_paths(list(call_paths))))
    output_path = output_directory.resolve()
    if output_path.is_relative_to(model_directory.resolve()):
        raise InputError(
            f"Writing {output_directory} would overwrite an input. Choose a directory outside {model_directory}."
        )
    outputs = OutputDirectory("alerts", output_path.parent, [model_directory, *wavs])
    outputs.check_writable(output_path.name)

    from speechbrain_ser.inference.classifier import load_classifier
    from speechbrain_ser.models.serialization import link_or_copy, save_alert_threshold

    classifier = load_classifier(options.classifier)
    alert_labels = _resolve_labels(classifier, options)
    wavs, overlap_notes = _select_unseen_calls(wavs, options)
    threshold = _fit_threshold(classifier, wavs, alert_labels, options)
    summary = " ".join([threshold.format_summary(), *overlap_notes])
    with outputs.open_output(output_path.name) as temporary_directory:
        shutil.copytree(model_directory, temporary_directory, copy_function=link_or_copy)
        # The threshold is valid only for the output transform that it was fitted with.
        save_alert_threshold(temporary_directory, classifier.model.output_transform, threshold)
        _update_model_card(temporary_directory, summary)
    print(f"{summary}\nModel: {output_directory}")
    return threshold
