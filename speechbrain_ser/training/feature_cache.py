"""The outputs of a model's frozen layers, computed once and read back from the disk cache.

The cache's name includes a digest of this module and of every module that it imports. It must not import the Brain or
the trainers, or an edit to the training loop would discard the cached features.
"""

import importlib.metadata
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from tqdm import tqdm

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.augment.apply import build_augmentation
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.models.batching import make_batches
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.kernels.onednn import use_prepacked_weights
from speechbrain_ser.models.model import EmotionModel, Features
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.storage.atomic import compute_digest
from speechbrain_ser.storage.cache import Cache
from speechbrain_ser.training.encoder_inputs import (
    NO_AUGMENTATION,
    AugmentationId,
    Augmentations,
    EncoderInputs,
    Example,
    SpeechInputs,
    TextInputs,
    build_training_augmentations,
)

FEATURE_LIBRARIES = ("torch", "transformers", "av", "soxr")  # another version of these may compute other features


def _open_cache(branch: Branch, runtime: Runtime, cache_directory: Path | None) -> Cache:
    """Open the cache whose name identifies everything that the features of `branch` depend on, except the input."""
    encoder = branch.encoder
    readable_name = re.sub(r"[^\w.-]+", "_", f"{encoder.source}-{branch.cache_key}-{runtime.precision}")
    library_versions = [importlib.metadata.version(library) for library in FEATURE_LIBRARIES]
    settings_digest = compute_digest([encoder.fingerprint, branch.cache_key, runtime.device.type, *library_versions])
    module_names = [__name__, *(type(module).__module__ for module in branch.modules())]
    return Cache(cache_directory, "features", f"{readable_name}-{settings_digest[:16]}", module_names)


class BranchFeatureCache:
    """The results of `Branch.precompute` for one branch, keyed by the content of the input.

    Arguments
    ---------
    branch : Branch
        An encoder and its pooling.
    inputs : EncoderInputs
        The dataset's inputs for the encoder's modality.
    runtime : Runtime
        The device and the precision of the model.
    cache_directory : Path or None
        The `cache_folder` key, or None for the default location.
    """

    def __init__(self, branch: Branch, inputs: EncoderInputs, runtime: Runtime, cache_directory: Path | None) -> None:
        self.branch = branch
        self.inputs = inputs
        self._model_runtime = runtime
        self._encoder_runtime = branch.encoder.select_runtime(runtime) if branch.frozen else runtime.float_runtime
        self._cache = _open_cache(branch, self._encoder_runtime, cache_directory)
        # Rounding can depend on the batch, so a resumed run must form the same batches as an uninterrupted one.
        rows_by_digest = {inputs.digests[row]: row for row in inputs.encoding_order}
        self._batches = list(make_batches(list(rows_by_digest.values()), inputs.costs.__getitem__))
        self._batches_by_digest = {inputs.digests[row]: batch for batch in self._batches for row in batch}
        # The digests of the samples that the modules of `wav_augment` returned, by input digest and module index.
        self._augmented_digests: dict[tuple[str, int], str] = {}

    def fill_cache(self, augmentation_ids: Sequence[AugmentationId], show_progress: bool) -> None:
        """Compute the missing features for all `augmentation_ids`, with a progress bar if `show_progress` is true."""
        missing_batches = []
        for augmentation_id in dict.fromkeys(map(self.inputs.resolve_augmentation_id, augmentation_ids)):
            if self._is_augmented_online(augmentation_id):
                continue
            for rows in self._batches:
                if not self._is_cached(rows, augmentation_id):
                    missing_batches.append((rows, augmentation_id))
        if not missing_batches:
            return
        description = f"Encoding with {self.branch.encoder.source}"
        with self._use_prepacked_weights():
            progress_bar = tqdm(missing_batches, description, unit="batch", mininterval=1, disable=not show_progress)
            for rows, augmentation_id in progress_bar:
                self._compute_batch(rows, augmentation_id)

    def load_features(self, example: Example) -> Tensor:
        """Return the features of `example` on the model's device. A missing or corrupt entry is recomputed."""
        augmentation_id = self.inputs.resolve_augmentation_id(example.augmentation_id)
        if self._is_augmented_online(augmentation_id):
            return self._encode_utterances([self.inputs.load_utterance(example)])[0]
        entry = self._read_entry(example.row, augmentation_id)
        while not entry:
            rows = self._batches_by_digest[self.inputs.digests[example.row]]
            with self._use_prepacked_weights():
                self._compute_batch(rows, augmentation_id, overwrite=True)
            entry = self._read_entry(example.row, augmentation_id)
        return safetensors.torch.load(entry)["features"].to(self._model_runtime.device)

    def _is_augmented_online(self, augmentation_id: AugmentationId) -> bool:
        """Return whether the cache is bypassed: a trainable encoder gets a new `wav_augment` draw in each epoch."""
        return isinstance(augmentation_id, int) and not self.branch.frozen

    def _get_key(self, row: int, augmentation_id: AugmentationId) -> str | None:
        """Return the key of an entry, or None if it is not known yet.

        A module of `wav_augment` can depend on anything, such as a noise file, so only its output identifies it.
        """
        digest = self.inputs.digests[row]
        if isinstance(augmentation_id, int):
            return self._augmented_digests.get((digest, augmentation_id))
        if augmentation_id == NO_AUGMENTATION:
            return digest
        return f"{digest}-{augmentation_id}"

    def _read_entry(self, row: int, augmentation_id: AugmentationId) -> bytes | None:
        key = self._get_key(row, augmentation_id)
        return None if key is None else self._cache.get(key)

    def _is_cached(self, rows: Sequence[int], augmentation_id: AugmentationId) -> bool:
        keys = (self._get_key(row, augmentation_id) for row in rows)
        return all(key is not None and key in self._cache for key in keys)

    def _compute_batch(self, rows: Sequence[int], augmentation_id: AugmentationId, overwrite: bool = False) -> None:
        utterances = [self.inputs.load_utterance(Example(row, augmentation_id)) for row in rows]
        for row, utterance in zip(rows, utterances, strict=True):
            if isinstance(augmentation_id, int) and utterance.samples is not None:
                augmented_digest = compute_digest(utterance.samples.tobytes())
                self._augmented_digests[self.inputs.digests[row], augmentation_id] = augmented_digest
        if not overwrite and self._is_cached(rows, augmentation_id):
            return  # another run that shares the cache has written these entries
        for row, features in zip(rows, self._encode_utterances(utterances), strict=True):
            key = self._get_key(row, augmentation_id)
            assert key is not None
            self._cache.put(key, safetensors.torch.save({"features": features.cpu().contiguous()}))

    def _encode_utterances(self, utterances: Sequence[Utterance]) -> list[Tensor]:
        was_training = self.branch.training
        with torch.no_grad(), self._model_runtime.autocast():
            features = self.branch.eval().precompute_utterances(utterances)
        self.branch.train(was_training)
        return features

    def _use_prepacked_weights(self) -> AbstractContextManager[object]:
        if self.branch.frozen:
            return use_prepacked_weights(self.branch.encoder, self._encoder_runtime)
        return nullcontext()


class FeatureStore:
    """The precomputed features of a model on a dataset. They stay on disk, so memory does not grow with the corpus.

    Arguments
    ---------
    model : EmotionModel
        The model whose frozen layers compute the features.
    dataset : Dataset
        The segments to encode.
    recipe : Recipe
        Sets the augmentations, the test channel and the cache's location.
    runtime : Runtime
        The device and the precision.

    Attributes
    ----------
    training_augmentation_ids : list[AugmentationId]
        The augmentations that training samples from. The first is NO_AUGMENTATION.
    evaluation_augmentation_id : AugmentationId
        The `speech_test_channel` for validation and test rows, or NO_AUGMENTATION.
    """

    def __init__(self, model: EmotionModel, dataset: Dataset, recipe: Recipe, runtime: Runtime) -> None:
        self.model = model
        self.dataset = dataset
        self.runtime = runtime
        self.cache_directory = recipe.data.cache_folder
        self._show_progress = not recipe.run_options.get("noprogressbar")
        has_speech = "speech" in model.modalities
        self._augmentations: Augmentations = build_training_augmentations(recipe) if has_speech else {}
        self.training_augmentation_ids: list[AugmentationId] = [NO_AUGMENTATION, *self._augmentations]
        self.evaluation_augmentation_id: AugmentationId = NO_AUGMENTATION
        test_channel = recipe.training.speech_test_channel
        if has_speech and test_channel:
            self.evaluation_augmentation_id = test_channel
            self._augmentations[test_channel] = build_augmentation(test_channel)

    @cached_property
    def _branch_caches(self) -> list[BranchFeatureCache]:
        """One cache for each branch. They are created on first use, when automatic transcripts are available."""
        return [
            BranchFeatureCache(branch, self._create_inputs(branch), self.runtime, self.cache_directory)
            for branch in self.model.branches
        ]

    def _create_inputs(self, branch: Branch) -> EncoderInputs:
        segments = self.dataset.segments
        if branch.encoder.modality == "speech":
            return SpeechInputs(segments, self._augmentations)
        return TextInputs(self.dataset.transcripts, segments["context"].tolist())

    @cached_property
    def costs(self) -> Floats:
        """The estimated cost of each row in its most expensive branch, with shape (row_count,)."""
        return np.max([cache.inputs.costs for cache in self._branch_caches], axis=0)

    def fill_cache(self) -> None:
        """Compute the missing features of every branch, for every augmentation."""
        for cache in self._branch_caches:
            cache.fill_cache([NO_AUGMENTATION, *self._augmentations], self._show_progress)

    def load_features(self, examples: Sequence[Example]) -> Features:
        """Return the model's input for `examples`: for each branch, one tensor for each example."""
        return [[cache.load_features(example) for example in examples] for cache in self._branch_caches]

    def iterate_evaluation_batches(self, rows: Integers) -> Iterator[list[Example]]:
        """Yield `rows` in batches of similar cost, as examples with the evaluation augmentation."""
        get_cost = self.costs.__getitem__
        for batch_rows in make_batches(sorted(rows.tolist(), key=get_cost), get_cost):
            yield [Example(row, self.evaluation_augmentation_id) for row in batch_rows]

    @torch.no_grad()
    def compute_logits(self, rows: Integers) -> Floats:
        """Return the model's logits for `rows`, in that order, with shape (row_count, output_count)."""
        logits_by_row: dict[int, np.ndarray] = {}
        for examples in self.iterate_evaluation_batches(rows):
            with self.runtime.autocast():
                output = self.model.eval()(self.load_features(examples))
            for example, logits in zip(examples, output.logits.cpu().numpy(), strict=True):
                logits_by_row[example.row] = logits
        return np.stack([logits_by_row[row] for row in rows])
