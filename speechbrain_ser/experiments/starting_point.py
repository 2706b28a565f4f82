"""Checking a run that starts from `pretrained_model`, and giving its dataset the new model's labels."""

from dataclasses import replace

import numpy as np

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.data.class_priors import estimate_class_priors, get_random_labels
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.label_matching import LabelMatch
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.starting_model import StartingModel, find_starting_model
from speechbrain_ser.data.training_digests import UNCHECKED_MODEL_NOTE, TrainingDigests
from speechbrain_ser.data.validation import get_audio_digests
from speechbrain_ser.errors import InputError, raise_if_errors


def _check_settings(recipe: Recipe, start: StartingModel, label_match: LabelMatch | None) -> None:
    """Raise InputError for the keys of `recipe` that cannot apply to a run that starts from `start`."""
    errors = []
    if recipe.members.combines_runs or recipe.members.warm_start:
        errors.append(
            "pretrained_model cannot be combined with late_fusion, warm_start or ensemble_runs. "
            "Train a member run with it, and name that run in speech_run, text_run or ensemble_runs"
        )
    if recipe.model.pretrained_labels and label_match is None:
        errors.append(f"pretrained_labels has no effect, since this recipe does not continue the head of {start.name}")
    if recipe.data.few_labels:
        if label_match is None:
            errors.append("few_labels needs a classifier as pretrained_model, with the same modalities and no targets")
        elif len(label_match.output_labels) < 2:
            errors.append("pretrained_labels leaves fewer than two classes")
        modes = {"speech": recipe.model.speech_mode, "text": recipe.model.text_mode}
        for modality in recipe.data.modalities:
            if modes[modality] != "frozen":
                errors.append(f"few_labels fits only the output layer, so {modality}_mode must be frozen")
        if recipe.has_custom_brain:
            errors.append("few_labels fits the output layer in closed form, so brain has no effect")
    raise_if_errors(recipe.name, errors)


def _check_training_overlap(recipe: Recipe, dataset: Dataset, start: StartingModel) -> list[str]:
    """Raise InputError if `start` was trained on a test speaker's audio. Return notes on what was not checked."""
    training_digests = TrainingDigests.load(start.directory)
    if training_digests is None:
        return [f"{start.name}: {UNCHECKED_MODEL_NOTE}"]
    segments = dataset.segments
    fold_numbers = recipe.execution.folds or range(1, len(dataset.folds) + 1)
    test_rows = [fold.test for fold_number, fold in enumerate(dataset.folds, 1) if fold_number in fold_numbers]
    test_segments = segments.iloc[np.unique(np.concatenate(test_rows))] if test_rows else segments[:0]
    digests = get_audio_digests(test_segments, recipe.data.cache_folder)
    overlaps = training_digests.find_overlap(digests.join(segments[["ID", SOURCE_LOCATION_COLUMN]]))
    if overlaps:
        raise InputError(
            f"pretrained_model: {start.name} was trained on the audio of {len(overlaps):,} of the "
            f"{len(test_segments):,} test segments, so the scores would be too high ({overlaps[0]}). "
            "Remove those rows, or start from a model that has not seen them, with all your labels in one table."
        )
    return [f"{start.name}: {note}" for note in training_digests.get_notes()]


def _describe_class_priors(recipe: Recipe, dataset: Dataset, labels: list[str]) -> list[str]:
    priors = estimate_class_priors(dataset.segments, labels)
    if recipe.task.class_shares is not None or dataset.targets or priors is None:
        return []
    shares = ", ".join(f"{label} {prior:.0%}" for label, prior in priors.items())
    return [
        f"The class priors are estimated from the {len(get_random_labels(dataset.segments))} segments of the random "
        f"sample, and shrunk towards equal ones: {shares}. They lower the recall of rare classes, and with it UA, "
        "for fewer false positives. For equal priors, set class_shares: {}."
    ]


def apply_starting_model(recipe: Recipe, dataset: Dataset) -> Dataset:
    """Check the `pretrained_model` of a recipe against its settings and its data.

    Arguments
    ---------
    recipe : Recipe
        The recipe.
    dataset : Dataset
        Its segments and folds. It is not modified.

    Returns
    -------
    Dataset
        With the labels of the new model, and notes on its start. Without `pretrained_model`, it is `dataset` itself.
    """
    start = find_starting_model(recipe)
    if start is None:
        if recipe.data.few_labels or recipe.model.pretrained_labels:
            raise InputError(f"{recipe.name}: few_labels and pretrained_labels need pretrained_model, such as starter.")
        return dataset
    label_match = start.match_labels(recipe, dataset.segments)
    _check_settings(recipe, start, label_match)

    labels = label_match.output_labels if label_match else dataset.labels
    notes = [*dataset.corpus.notes, *_check_training_overlap(recipe, dataset, start)]
    if label_match:
        notes += label_match.list_notes()
    else:
        notes.append(f"The head of {start.name} does not fit this recipe, so the model's outputs are learned anew.")
    notes += _describe_class_priors(recipe, dataset, labels)
    # A job applies this to a dataset that already has the notes.
    return replace(dataset, labels=labels, corpus=replace(dataset.corpus, notes=list(dict.fromkeys(notes))))
