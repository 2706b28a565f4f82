"""Complete models: branches, fusion and head; and the late fusion of several models."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, cast, override

import torch
from torch import Tensor, nn

from speechbrain_ser.metrics.calibration import Calibration, fuse_predictions
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.fusion import Fusion
from speechbrain_ser.tasks import Task, create_model_task
from speechbrain_ser.text import clean_transcript

type Features = Sequence[Sequence[Tensor]]  # for each branch, one tensor for each clip


class ModelOutput(NamedTuple):
    """Uncalibrated `logits` of shape (clips, outputs), and the head's input `embeddings` of shape (clips, width)."""

    logits: Tensor
    embeddings: Tensor


class BaseEmotionModel(nn.Module):
    """The interface of a model for training, inference and export.

    Arguments
    ---------
    labels : Sequence[str]
        The names of the outputs: class labels or regression targets.

    Attributes
    ----------
    branches : Sequence[Branch]
        Every branch, in the order of `Features`.
    width : int
        The embedding size.
    output_transform : OutputTransform
        Converts logits to probabilities or ratings. It is a plain softmax until the model is saved or loaded.
    """

    branches: Any  # a ModuleList or a list; the type of ModuleList has no parameter for its elements
    width: int

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self.labels = list(labels)
        self.output_transform: OutputTransform = Calibration([1 / len(labels)] * len(labels))

    @property
    def task(self) -> Task:
        """The task that `labels` and `output_transform` define."""
        return create_model_task(self.labels, self.output_transform)

    @property
    def modalities(self) -> set[str]:
        """The modalities of the branches: "speech", "text" or both."""
        return {branch.encoder.modality for branch in self.branches}

    def precompute_utterances(self, utterances: Sequence[Utterance]) -> Features:
        """Run the frozen stage of every branch on `utterances`."""
        return [branch.precompute_utterances(utterances) for branch in self.branches]

    def run_features(self, features: Features, has_words: Tensor) -> ModelOutput:
        """Run the model on precomputed features.

        Arguments
        ---------
        features : Features
            The result of `precompute_utterances`.
        has_words : Tensor
            Boolean, of shape (clips,): whether each transcript is not empty. Only an ensemble uses it.

        Returns
        -------
        ModelOutput
            The uncalibrated logits and the embeddings.
        """
        return self(features)

    def run_utterances(self, utterances: Sequence[Utterance]) -> ModelOutput:
        """Return the uncalibrated logits and the embeddings of a batch of `utterances`."""
        features = self.precompute_utterances(utterances)
        has_words = [bool(clean_transcript(utterance.text)) for utterance in utterances]
        return self.run_features(features, torch.tensor(has_words, device=features[0][0].device))


class EmotionModel(BaseEmotionModel):
    """One branch for each modality, the fusion of their embeddings, and a head.

    Arguments
    ---------
    labels : Sequence[str]
        The names of the outputs: class labels or regression targets.
    branches : Sequence[Branch]
        The encoders with their poolings, speech first.
    fusion : Fusion
        Combines the branches' outputs into embeddings of shape (clips, width).
    head : nn.Module
        Maps the embeddings to logits of shape (clips, outputs).
    """

    def __init__(self, labels: Sequence[str], branches: Sequence[Branch], fusion: Fusion, head: nn.Module) -> None:
        super().__init__(labels)
        self.branches = nn.ModuleList(branches)
        self.fusion = fusion
        self.head = head
        self.width = sum(fusion.widths)

    def forward(self, features: Features) -> ModelOutput:
        """Compute logits and embeddings from the precomputed `features`. Fusion and head run in fp32."""
        branch_outputs = [branch(inputs) for branch, inputs in zip(self.branches, features, strict=True)]
        with torch.autocast(features[0][0].device.type, enabled=False):
            embeddings = self.fusion(branch_outputs)
            return ModelOutput(self.head(embeddings), embeddings)


class LateFusion(BaseEmotionModel):
    """An ensemble: the weighted mean of the predictions of separately trained models.

    Arguments
    ---------
    members : Sequence[BaseEmotionModel]
        Models with the same outputs. A member may itself be an ensemble.
    weights : Sequence[float]
        The weight of each member.
    """

    def __init__(self, members: Sequence[BaseEmotionModel], weights: Sequence[float]) -> None:
        super().__init__(members[0].labels)
        self.members = nn.ModuleList(members)
        self.weights = list(weights)
        self.width = sum(member.width for member in members)
        self.branches = [branch for member in members for branch in member.branches]

    @override
    def run_features(self, features: Features, has_words: Tensor) -> ModelOutput:
        return self(features, has_words)

    def forward(self, features: Features, has_words: Tensor) -> ModelOutput:
        """Fuse the members' predictions for `features`, ignoring a text-only member where `has_words` is false.

        The logits equal those that `LateFusionTrainer` computes from the members' `predictions.csv`.
        """
        remaining_features = iter(features)
        member_predictions = []
        member_embeddings = []
        input_masks = []
        for member in cast(Iterable[BaseEmotionModel], self.members):
            member_features = list(islice(remaining_features, len(member.branches)))
            output = member.run_features(member_features, has_words)
            predictions = member.output_transform.apply(output.logits)
            member_predictions.append(member.output_transform.round_predictions(predictions))
            member_embeddings.append(output.embeddings)
            input_masks.append(torch.ones_like(has_words) if "speech" in member.modalities else has_words)
        fused_predictions = fuse_predictions(member_predictions, input_masks, self.weights)
        logits = self.output_transform.convert_to_logits(fused_predictions)
        return ModelOutput(logits, torch.cat(member_embeddings, dim=1))
