"""Building an untrained model from the components that a recipe names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from speechbrain_ser.config.recipe import COMPONENT_KEYS, Recipe
from speechbrain_ser.errors import InputError
from speechbrain_ser.models import Frames
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.component import build_component
from speechbrain_ser.models.encoders.base import Encoder
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.models.serialization import load_model
from speechbrain_ser.storage.atomic import compute_digest, compute_file_digest
from speechbrain_ser.training.component_checks import (
    check_encoder,
    check_fusion,
    check_head,
    check_pooling,
    report_interface_errors,
)

MAX_CAUSE_LENGTH = 200  # in characters; torch lists every mismatched weight


def build_model(recipe: Recipe, output_names: Sequence[str], trained_branches: Sequence[Branch] = ()) -> EmotionModel:
    """Build the model of `recipe`, with one output for each of `output_names`.

    `trained_branches` replace the recipe's branches of their modality.
    """
    factories = recipe.build_objects(*COMPONENT_KEYS)
    branches = []
    for modality in recipe.data.modalities:
        modality_branches = [branch for branch in trained_branches if branch.encoder.modality == modality]
        branches += modality_branches or _build_branches(recipe, factories, modality)
    if not branches:
        raise InputError("speech_encoder is null, but speech_model needs a hub name or a directory.")

    with report_interface_errors(recipe, "fusion"):
        fusion = build_component(factories["fusion"], {"widths": [branch.pooling.width for branch in branches]})
    reads_frames = getattr(fusion, "reads_frames", False)
    if any(isinstance(branch.pooling, Frames) != reads_frames for branch in branches):
        raise InputError(
            "CrossAttention and Frames require each other. Set fusion to CrossAttention and both speech_pooling and "
            "text_pooling to Frames, or use neither."
        )
    with report_interface_errors(recipe, "fusion"):
        check_fusion(fusion, branches)

    output_count = len(output_names)
    with report_interface_errors(recipe, "head"):
        head_sizes = {"widths": fusion.widths, "classes": output_count}
        head = build_component(factories["head"], head_sizes, input_size=sum(fusion.widths), n_neurons=output_count)
        check_head(head, sum(fusion.widths), output_count)
    return EmotionModel(output_names, branches, fusion, head)


def has_trainable_embeddings(model: EmotionModel) -> bool:
    """Return whether an encoder, a pooling or the fusion of `model` has trainable parameters."""
    parameters = [*model.branches.parameters(), *model.fusion.parameters()]
    return any(parameter.requires_grad for parameter in parameters)


def _build_branches(recipe: Recipe, factories: Mapping[str, Callable[..., Any]], modality: str) -> list[Branch]:
    """Build one branch for each encoder of `modality`."""
    encoder_key = f"{modality}_model"
    pooling_key = f"{modality}_pooling"
    with report_interface_errors(recipe, encoder_key):
        encoders = _build_encoders(recipe, factories[encoder_key], modality)

    user_modules = recipe.find_user_modules([encoder_key])
    branches = []
    for encoder in encoders:
        if user_modules:
            encoder.refresh_fingerprint(compute_digest([compute_file_digest(path) for path in user_modules.values()]))
        with report_interface_errors(recipe, pooling_key):
            branch = Branch(encoder, _build_pooling(factories[pooling_key], encoder))
            check_pooling(branch)
        branches.append(branch)
    return branches


def _build_encoders(recipe: Recipe, factory: Callable[..., Any], modality: str) -> list[Encoder]:
    if not _has_required_argument(factory):
        encoders = [build_component(factory)]
    elif modality == "speech":
        encoders = [factory(source) for source in recipe.model.speech_encoder or ()]
    else:
        encoders = [factory(recipe.model.text_encoder)]
    for encoder in encoders:
        check_encoder(encoder)
    return encoders


def _has_required_argument(factory: Callable[..., Any]) -> bool:
    """Return whether `factory` has a positional parameter without a default. It receives the encoder's source."""
    return any(
        parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        for parameter in inspect.signature(factory).parameters.values()
    )


def _build_pooling(factory: Callable[..., Any], encoder: Encoder) -> nn.Module:
    return build_component(
        factory,
        {"width": encoder.width, "states": encoder.state_count},
        input_dim=encoder.width,
        input_size=encoder.width,
        feed_forward_width=getattr(encoder, "feed_forward_width", None),
    )


def load_member_weights(model: EmotionModel, model_directories: Sequence[Path], trust_code: bool) -> None:
    """Warm-start the branches of a model from trained single-modality models.

    Arguments
    ---------
    model : EmotionModel
        The model to modify.
    model_directories : Sequence[Path]
        The trained models, in the order of the branches of `model`.
    trust_code : bool
        Whether loading may run the user modules that those directories contain.
    """
    trained_branches = []
    for directory in model_directories:
        trained_branches += load_model(directory, trust_code).branches
    try:
        for branch, trained_branch in zip(model.branches, trained_branches, strict=True):
            _copy_branch_weights(trained_branch, branch)
    except (RuntimeError, ValueError) as error:
        cause = str(error)[:MAX_CAUSE_LENGTH]
        raise InputError(f"warm_start: speech_run and text_run do not match this model: {cause}") from error


def _copy_branch_weights(source: Branch, destination: Branch) -> None:
    if destination.frozen and not source.frozen:
        raise ValueError("a frozen encoder cannot start from a fine-tuned one")
    if not destination.frozen:
        destination.encoder.load_state_dict(source.encoder.state_dict())
        destination.encoder.refresh_fingerprint()  # its frozen layers may have been trained in the source model
    if destination.pooling.get_description() == source.pooling.get_description():
        destination.pooling.load_state_dict(source.pooling.state_dict())
