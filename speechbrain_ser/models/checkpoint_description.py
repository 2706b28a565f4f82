"""Describing a transformers audio-classification checkpoint from its `config.json`, without running any of its code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, override

from speechbrain_ser.config.model_source import CHECKPOINT_CONFIG_FILE, DESCRIPTION_FILE
from speechbrain_ser.errors import InputError, format_suggestion
from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.metrics.output_transform import Array, OutputTransform
from speechbrain_ser.metrics.regression import TargetScaler
from speechbrain_ser.models.description import ModelDescription
from speechbrain_ser.models.usage import Usage
from speechbrain_ser.storage.atomic import read_json
from speechbrain_ser.storage.tables import normalize_name

DEFAULT_LABEL_COUNT = 2  # transformers omits `id2label` from config.json when it has this default size
CHECKPOINT_USAGE = Usage(
    language=None,
    transcripts=None,
    asr_model=None,
    asr_folder_digest=None,
    context_turns=0,
    segment_seconds=None,
    synthetic=False,
    int8=False,
)


@dataclass(frozen=True)
class MultiLabelSigmoid(Calibration):
    """Converts the logits of a multi-label head, a tensor, to independent probabilities that need not sum to 1."""

    @override
    def apply(self, logits: Array) -> Array:
        return logits.sigmoid()

    @override
    def with_class_priors(self, priors: Mapping[str, float] | None, output_names: Sequence[str]) -> Self:
        if priors:
            raise InputError("class_shares needs mutually exclusive classes, and this checkpoint is multi-label.")
        return self


def read_checkpoint_config(directory: Path) -> dict[str, Any]:
    """Return the content of `config.json` in `directory`, which must describe a transformers model."""
    config = read_json(directory / CHECKPOINT_CONFIG_FILE)
    if not isinstance(config, dict) or "model_type" not in config:
        raise InputError(
            f"{directory} is not a model directory: it has no {DESCRIPTION_FILE}, "
            f"and its {CHECKPOINT_CONFIG_FILE} lacks the model_type of a transformers checkpoint."
        )
    return config


def _read_output_names(config: Mapping[str, Any], directory: Path) -> list[str]:
    """Return the name of each logit, normalized like the labels of a table."""
    label_count = config.get("num_labels", DEFAULT_LABEL_COUNT)
    labels_by_index = config.get("id2label") or {str(index): f"LABEL_{index}" for index in range(label_count)}
    names = [normalize_name(str(labels_by_index.get(str(index), ""))) for index in range(len(labels_by_index))]
    if not all(names) or len(set(names)) < len(names):
        raise InputError(
            f"{directory / CHECKPOINT_CONFIG_FILE}: id2label must give each index from 0 to {len(names) - 1} a name "
            "of its own, ignoring letter case."
        )
    return names


def _create_output_transform(transform_class: type[OutputTransform], output_count: int) -> OutputTransform:
    """Return the instance of `transform_class` that neither scales nor shifts `output_count` logits."""
    if issubclass(transform_class, Calibration):
        return transform_class([1 / output_count] * output_count)
    return TargetScaler([0.0] * output_count, [1.0] * output_count)


def describe_checkpoint(directory: Path) -> ModelDescription:
    """Describe the checkpoint in `directory`. Its `problem_type` selects the transform, as in its own pipeline."""
    config = read_checkpoint_config(directory)
    output_names = _read_output_names(config, directory)
    transform_class: type[OutputTransform] = Calibration
    if config.get("problem_type") == "multi_label_classification":
        transform_class = MultiLabelSigmoid
    elif config.get("problem_type") == "regression" or len(output_names) == 1:  # a softmax of one logit is constant
        transform_class = TargetScaler
    return ModelDescription(
        output_names=output_names,
        output_transform=_create_output_transform(transform_class, len(output_names)),
        usage=CHECKPOINT_USAGE,
        logit_groups=[[index] for index in range(len(output_names))],
    )


def map_checkpoint_labels(description: ModelDescription, label_map: Mapping[str, str | None]) -> ModelDescription:
    """Rename, merge or remove the outputs of a checkpoint.

    Arguments
    ---------
    description : ModelDescription
        The checkpoint's description.
    label_map : Mapping[str, str or None]
        The new name of some of its outputs. Outputs with equal names are merged, and None removes an output.

    Returns
    -------
    ModelDescription
        A description with the new `output_names` and `logit_groups`.
    """
    if not description.is_checkpoint:
        raise InputError("label_map renames the outputs of a transformers checkpoint, and this model is not one.")
    if description.alert_threshold:
        raise InputError("label_map would invalidate this model's alert threshold. Use the original checkpoint.")
    label_map = {normalize_name(old): new and normalize_name(new) for old, new in label_map.items()}
    for label in label_map:
        if label not in description.output_names:
            suggestion = format_suggestion(label, description.output_names)
            raise InputError(f"label_map: the model has no label '{label}'.{suggestion}")

    logit_groups: dict[str, list[int]] = {}
    for index, old_name in enumerate(description.output_names):
        if new_name := label_map.get(old_name, old_name):
            logit_groups.setdefault(new_name, []).append(index)
    is_regression = isinstance(description.output_transform, TargetScaler)
    if is_regression and any(len(group) > 1 for group in logit_groups.values()):
        raise InputError("label_map cannot merge the outputs of a regression model.")
    if len(logit_groups) < (1 if is_regression else 2):
        raise InputError(f"label_map leaves only {len(logit_groups)} of the model's outputs.")
    return replace(
        description,
        output_names=list(logit_groups),
        output_transform=_create_output_transform(type(description.output_transform), len(logit_groups)),
        logit_groups=list(logit_groups.values()),
    )
