"""The typed content of `model.json`. `serialization.load_description` creates it from any format version."""

from dataclasses import dataclass, field
from typing import Any

from speechbrain_ser.metrics.alerts import AlertThreshold
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.models.usage import Usage
from speechbrain_ser.tasks import Task, create_model_task

# The result of `describe_component`, or {"hub": name} for a speech encoder whose weights the directory omits.
type ComponentDescription = dict[str, Any]


@dataclass(frozen=True)
class BranchDescription:
    """The `encoder` and `pooling` of one branch."""

    encoder: ComponentDescription
    pooling: ComponentDescription

    @property
    def hub_source(self) -> str | None:
        """The hub name from which the encoder is loaded, or None if the model directory contains it."""
        return self.encoder.get("hub")


@dataclass(frozen=True)
class ModelDescription:
    """Describes a saved model: a single model has `branches`, and an ensemble has `members`.

    Arguments
    ---------
    output_names : list[str]
        The class labels or regression targets.
    output_transform : OutputTransform
        Converts logits to probabilities or ratings.
    usage : Usage
        The inputs that the model needs.
    alert_threshold : AlertThreshold or None
        The threshold that the `alerts` command set.
    branches : list[BranchDescription]
        The encoders and poolings.
    fusion : ComponentDescription
        The fusion component.
    head : ComponentDescription
        The head component.
    frozen_fingerprint : str or None
        A digest that is equal for models with the same frozen weights. None in format version 1.
    checksums : dict[str, int]
        The CRC-32 of each weight file, by file name. Empty in format version 1.
    members : dict[str, ModelDescription]
        The members of an ensemble, by subdirectory name.
    member_weights : list[float]
        The weight of each member.
    logit_groups : list[list[int]]
        For a transformers checkpoint, the indices of the network's logits that make up each output. Otherwise empty.
    """

    output_names: list[str]
    output_transform: OutputTransform
    usage: Usage
    alert_threshold: AlertThreshold | None = None
    branches: list[BranchDescription] = field(default_factory=list)
    fusion: ComponentDescription = field(default_factory=dict)
    head: ComponentDescription = field(default_factory=dict)
    frozen_fingerprint: str | None = None
    checksums: dict[str, int] = field(default_factory=dict)
    members: dict[str, ModelDescription] = field(default_factory=dict)
    member_weights: list[float] = field(default_factory=list)
    logit_groups: list[list[int]] = field(default_factory=list)

    @property
    def is_checkpoint(self) -> bool:
        """Whether the model is a transformers checkpoint, which has neither `branches` nor `members`."""
        return bool(self.logit_groups)

    @property
    def task(self) -> Task:
        """The task that `output_names` and `output_transform` define."""
        return create_model_task(self.output_names, self.output_transform)

    @property
    def hub_sources(self) -> list[str]:
        """The hub names of the encoders of `branches` that the model directory omits."""
        return [branch.hub_source for branch in self.branches if branch.hub_source]
