"""Loading the model that `pretrained_model` names for further training, and moving its head to new outputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from speechbrain_ser.config.recipe import COMPONENT_KEYS, Recipe
from speechbrain_ser.data.label_matching import LabelMatch
from speechbrain_ser.data.starting_model import StartingModel
from speechbrain_ser.errors import InputError
from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.description import BranchDescription
from speechbrain_ser.models.encoders.transformer import SpeechTransformer
from speechbrain_ser.models.kernels.packing import set_dropout
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.models.serialization import CODE_DIRECTORY, load_description, restore_trainable_model

OUTPUT_COUNT_OPTIONS = ("classes", "n_neurons")  # the arguments in which a head receives its number of outputs


def has_only_recipe_code(recipe: Recipe, model_directories: Sequence[Path]) -> bool:
    """Return whether `model_directories` contain code, all of it that of `recipe`, which has already run."""
    user_modules = recipe.find_user_modules(COMPONENT_KEYS)
    has_code = False
    for model_directory in model_directories:
        code_directory = model_directory / CODE_DIRECTORY
        for path in code_directory.glob("**/*.*"):
            recipe_path = user_modules.get(path.relative_to(code_directory).as_posix())
            if recipe_path is None or recipe_path.read_bytes() != path.read_bytes():
                return False
            has_code = True
    return has_code


def _get_mode(recipe: Recipe, modality: str) -> str:
    return recipe.model.speech_mode if modality == "speech" else recipe.model.text_mode


def _set_encoder_mode(branch: BranchDescription, mode: str, top_layers: int) -> BranchDescription:
    """Return `branch` with an encoder in `mode`. One that has no modes, or is frozen after "top_layers", is kept."""
    options = branch.encoder.get("options", {})
    has_modes = branch.hub_source or "mode" in options
    if not has_modes or (mode == "frozen" and options.get("mode") == "top_layers"):
        return branch
    return replace(branch, encoder=branch.encoder | {"options": options | {"mode": mode, "top_layers": top_layers}})


def _configure_branch(branch: Branch, recipe: Recipe, start: StartingModel) -> None:
    """Apply the training keys of `recipe` to `branch`, and identify the weights that it took from `start`."""
    encoder = branch.encoder
    pooling = branch.pooling
    mode = _get_mode(recipe, encoder.modality)
    reads_only_last_state = pooling.last_state_only or pooling.layer == -1
    if not reads_only_last_state and pooling.options.get("states", encoder.state_count) != encoder.state_count:
        raise InputError(
            f"{encoder.modality}_mode: {mode} changes the hidden states that the pooling of {start.name} reads. "
            "Use frozen, or top_layers exactly if that model was trained with the same top_layers."
        )
    if mode == "frozen":
        branch.frozen = True
        encoder.requires_grad_(False)
    branch.reads_context = True
    if isinstance(encoder, SpeechTransformer):
        if recipe.model.speech_dropout is not None:
            set_dropout(encoder.network, recipe.model.speech_dropout)
        encoder.layerdrop = recipe.model.speech_layerdrop
        encoder.gradient_checkpointing = recipe.execution.gradient_checkpointing
    if encoder.revision == "none":  # it was restored from the model's own files, and not from the hub
        encoder.source = f"{type(encoder).__name__} of {start.name.replace('/', '-')}"
        encoder.revision = start.revision


def load_starting_model(recipe: Recipe, start: StartingModel) -> EmotionModel:
    """Load `start` with its own outputs, and with its encoders in the modes of `recipe`."""
    trust_code = has_only_recipe_code(recipe, [start.directory])
    if (start.directory / CODE_DIRECTORY).is_dir() and not trust_code:
        raise InputError(
            f"pretrained_model: {start.name} has components of its own. Review {start.directory / CODE_DIRECTORY}, "
            "copy those files beside the recipe, and name their classes in it, as the model's own recipe did."
        )
    description = load_description(start.directory)
    branches = [
        _set_encoder_mode(branch, _get_mode(recipe, modality), recipe.model.top_layers)
        for branch, modality in zip(description.branches, start.modalities, strict=True)
    ]
    model = restore_trainable_model(replace(description, branches=branches), start.directory, trust_code)
    for branch in model.branches:
        _configure_branch(branch, recipe, start)
    return model


def find_output_layer(model: EmotionModel) -> nn.Linear:
    """Return the linear layer whose output is that of the head of `model`, or raise InputError if there is none."""
    layers = [module for module in model.head.modules() if isinstance(module, nn.Linear)]
    if layers and layers[-1].bias is not None:
        layer_outputs = []
        hook = layers[-1].register_forward_hook(lambda _layer, _inputs, output: layer_outputs.append(output))
        with hook, torch.no_grad():
            logits = model.head.eval()(layers[-1].bias.new_ones(2, model.width))
        if layer_outputs and torch.equal(layer_outputs[-1], logits):
            return layers[-1]
    raise InputError("pretrained_model: its head must end in a linear layer with a bias, to be moved to new labels.")


@torch.no_grad()
def transfer_head(model: EmotionModel, output_names: Sequence[str], label_match: LabelMatch | None) -> EmotionModel:
    """Give a pretrained model new outputs.

    Arguments
    ---------
    model : EmotionModel
        The result of `load_starting_model`. Its head is modified in place.
    output_names : Sequence[str]
        The new labels or regression targets.
    label_match : LabelMatch or None
        How its classes continue. Their logits get the model's temperature, and equal class priors. With None, the
        output layer is initialized anew, unless the model already predicts the regression targets `output_names`.

    Returns
    -------
    EmotionModel
        A model with the same components.
    """
    transform = model.output_transform
    is_classifier = isinstance(transform, Calibration)
    if label_match is None and not is_classifier and model.labels == list(output_names):
        return model
    layer = find_output_layer(model)
    new_layer = nn.Linear(layer.in_features, len(output_names))
    if label_match is not None and isinstance(transform, Calibration):
        temperature = cast(float, transform.temperature)  # only a regression model has one for each output
        weight = layer.weight / temperature
        bias = layer.bias / temperature - torch.tensor(np.log(transform.training_shares)).float()
        matrix = torch.tensor(label_match.build_matrix()).float()
        # After centering, the zero logit of a new class is that of an average class.
        new_layer.load_state_dict({"weight": matrix @ (weight - weight.mean(0)), "bias": matrix @ (bias - bias.mean())})
    layer.weight = new_layer.weight
    layer.bias = new_layer.bias
    layer.out_features = len(output_names)
    options = vars(model.head)["options"]
    options.update({name: len(output_names) for name in OUTPUT_COUNT_OPTIONS if name in options})
    return EmotionModel(output_names, list(model.branches), model.fusion, model.head)
