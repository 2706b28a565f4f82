"""The trained model that `pretrained_model` names, as far as it can be read without torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from speechbrain_ser.config.model_source import (
    CHECKPOINT_CONFIG_FILE,
    DESCRIPTION_FILE,
    get_model_name,
    resolve_model_directory,
)
from speechbrain_ser.config.pretrained import STARTER_DIRECTORY, get_revision
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.data.label_matching import LabelMatch, match_labels
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import read_json


@dataclass(frozen=True)
class StartingModel:
    """The model that a run starts from.

    Arguments
    ---------
    directory : Path
        Its local directory.
    output_names : list[str]
        Its classes or regression targets.
    modalities : list[str]
        The modality of each of its branches.
    head_class_name : str
        The class of its head.
    is_classifier : bool
        Whether `output_names` are classes.
    provides_head : bool
        Whether the recipe has the same modalities, so that it continues the fusion and the head too.
    """

    directory: Path
    output_names: list[str]
    modalities: list[str]
    head_class_name: str
    is_classifier: bool
    provides_head: bool

    @property
    def name(self) -> str:
        """A name for reports, without a full path."""
        return "starter" if self.directory == STARTER_DIRECTORY else get_model_name(self.directory)

    @property
    def revision(self) -> str:
        """A digest of the model's description and weights."""
        return get_revision(str(self.directory))

    def match_labels(self, recipe: Recipe, segments: pd.DataFrame) -> LabelMatch | None:
        """Match the model's classes with the labels of `segments`. Return None unless `recipe` continues them."""
        if recipe.data.targets or not (self.is_classifier and self.provides_head):
            return None
        dataset_labels = sorted(set(segments["label"]) - {""})
        overrides = recipe.model.pretrained_labels
        return match_labels(self.output_names, dataset_labels, overrides, keep_unlabelled=recipe.data.few_labels)


def _read_description(source: str, directory: Path) -> dict[str, Any]:
    """Return the content of model.json, or raise InputError unless `directory` holds a single model of ours."""
    prefix = f"pretrained_model: {source}"
    if (directory / DESCRIPTION_FILE).is_file():
        description = read_json(directory / DESCRIPTION_FILE)
        if description.get("member_weights"):
            raise InputError(f"{prefix} is an ensemble. Start from one of its members, such as {directory}/member_1.")
        return description
    if (directory / CHECKPOINT_CONFIG_FILE).is_file():
        raise InputError(f"{prefix} is a transformers checkpoint. To train on its encoder, set speech_encoder to it.")
    hint = f" Did you mean {directory / 'model'}?" if (directory / "model").is_dir() else ""
    raise InputError(f"{prefix} is not a model directory: it has no {DESCRIPTION_FILE}.{hint}")


def find_starting_model(recipe: Recipe) -> StartingModel | None:
    """Resolve the `pretrained_model` of `recipe`, which downloads a hub model. Return None if that key is null."""
    source = recipe.model.pretrained_model
    if source is None:
        return None
    try:
        directory = resolve_model_directory(source)
    except InputError as error:
        raise InputError(f"pretrained_model: {error}") from error
    description = _read_description(source, directory)
    try:
        text_modalities = [] if description["usage"]["transcripts"] is None else ["text"]
        modalities = ["speech"] * (len(description["branches"]) - len(text_modalities)) + text_modalities
        model = StartingModel(
            directory=directory,
            output_names=description["labels"],
            modalities=modalities,
            head_class_name=description["head"]["class"],
            is_classifier="calibration" in description,
            provides_head=set(modalities) == set(recipe.data.modalities),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"pretrained_model: {directory / DESCRIPTION_FILE} is damaged: {error!r}") from error
    if set(modalities).isdisjoint(recipe.data.modalities):
        raise InputError(
            f"pretrained_model: {source} reads only {modalities[0]}, but modalities is {recipe.data.modalities}."
        )
    return model


def list_recipe_encoders(recipe: Recipe) -> list[tuple[str, str]]:
    """Return the modality and source of each encoder of `recipe` that its `pretrained_model` does not replace."""
    start = find_starting_model(recipe)
    return [(modality, source) for modality, source in recipe.encoders if not start or modality not in start.modalities]
