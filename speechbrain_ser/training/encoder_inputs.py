"""The inputs of the encoders: audio with its augmentations, or transcripts with their context."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd

from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.augment.apply import apply_augmentation, build_augmentation
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.data.segments import build_segments
from speechbrain_ser.models.batching import estimate_speech_cost, estimate_text_cost
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.storage.atomic import compute_digest

# NO_AUGMENTATION, a chain of names from `speech_augment` such as "speed+telephone", or an index into `wav_augment`.
type AugmentationId = str | int
type Augmentations = dict[AugmentationId, Callable[..., Any]]

NO_AUGMENTATION = ""


class Example(NamedTuple):
    """A `row` of the dataset, the augmentation to apply to its audio, and the `seed` of that augmentation."""

    row: int
    augmentation_id: AugmentationId = NO_AUGMENTATION
    seed: int = 0


def build_training_augmentations(recipe: Recipe) -> Augmentations:
    """Build one table of the augmentations in `recipe`: the chains of `speech_augment`, then `wav_augment`."""
    modules = recipe.build_objects("wav_augment")["wav_augment"] or []
    if not isinstance(modules, list):
        modules = [modules]
    augmentations: Augmentations = {chain: build_augmentation(chain) for chain in recipe.training.speech_augment}
    augmentations.update(enumerate(modules))
    return augmentations


class EncoderInputs(ABC):
    """The input of one modality for every row of a dataset.

    Attributes
    ----------
    digests : list[str]
        A digest of each row's unaugmented input.
    costs : list[float]
        The estimated cost of encoding each row, for batching.
    encoding_order : list[int]
        All the rows, in the order in which they are fastest to encode.
    """

    digests: list[str]
    costs: list[float]
    encoding_order: list[int]

    @abstractmethod
    def resolve_augmentation_id(self, augmentation_id: AugmentationId) -> AugmentationId:
        """Return `augmentation_id` if it applies to this modality, and otherwise NO_AUGMENTATION."""

    @abstractmethod
    def load_utterance(self, example: Example) -> Utterance:
        """Return the encoder's input for `example`."""


class SpeechInputs(EncoderInputs):
    """The audio of each row of `segments`, read on demand and transformed by one of `augmentations`."""

    def __init__(self, segments: pd.DataFrame, augmentations: Mapping[AugmentationId, Callable[..., Any]]) -> None:
        self._segments = segments
        self._augmentations = augmentations
        self.digests = segments["audio_digest"].tolist()
        self.costs = [estimate_speech_cost(duration) for duration in segments["duration"]]
        self.encoding_order = np.argsort(segments["wav"], kind="stable").tolist()

    @cached_property
    def _audio_segments(self) -> list[Segment]:
        return build_segments(self._segments)

    @override
    def resolve_augmentation_id(self, augmentation_id: AugmentationId) -> AugmentationId:
        return augmentation_id

    @override
    def load_utterance(self, example: Example) -> Utterance:
        samples = read_audio(self._audio_segments[example.row])
        if example.augmentation_id != NO_AUGMENTATION:
            augmentation = self._augmentations[example.augmentation_id]
            samples = apply_augmentation(samples, augmentation, [example.augmentation_id, example.seed])
        return Utterance(samples)


class TextInputs(EncoderInputs):
    """The `transcripts` and dialogue `contexts` of the rows. Text is never augmented."""

    def __init__(self, transcripts: Sequence[str], contexts: Sequence[str]) -> None:
        self._utterances = [Utterance(None, text, context) for text, context in zip(transcripts, contexts, strict=True)]
        self.digests = [compute_digest([utterance.text, utterance.context]) for utterance in self._utterances]
        self.costs = [estimate_text_cost(utterance) for utterance in self._utterances]
        self.encoding_order = np.argsort(self.costs, kind="stable").tolist()

    @override
    def resolve_augmentation_id(self, augmentation_id: AugmentationId) -> AugmentationId:
        return NO_AUGMENTATION

    @override
    def load_utterance(self, example: Example) -> Utterance:
        return self._utterances[example.row]
