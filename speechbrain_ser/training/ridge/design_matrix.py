"""The design matrix of a ridge head. It is memory-mapped, so the operating system pages it as memory allows."""

import itertools
import tempfile
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from speechbrain_ser.models.batching import make_batches
from speechbrain_ser.models.component import compute_weights_digest
from speechbrain_ser.storage.cache import create_private_directory
from speechbrain_ser.training.encoder_inputs import Example
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.ridge.solvers import CHUNK_ROW_COUNT


def list_examples(feature_store: FeatureStore, rows: Iterable[int]) -> list[Example]:
    """Return each of `rows` with each training augmentation of `feature_store`, the unaugmented example first."""
    pairs = itertools.product(rows, feature_store.training_augmentation_ids)
    return [Example(row, augmentation_id) for row, augmentation_id in pairs]


def compute_design_matrix(feature_store: FeatureStore, examples: Sequence[Example]) -> Tensor:
    """Return the embeddings of `examples` from the model of `feature_store`: (example_count, embedding_size)."""
    model = feature_store.model
    has_frame_features = any(branch.pooling.layer is not None or not branch.frozen for branch in model.branches)
    batches: Iterable[Sequence[Example]]
    if has_frame_features:
        batches = make_batches(examples, lambda example: feature_store.costs[example.row])
    else:
        batches = itertools.batched(examples, CHUNK_ROW_COUNT, strict=False)
    with feature_store.runtime.autocast():
        embeddings = (model(feature_store.load_features(batch)).embeddings for batch in batches)
        return _write_memory_map(feature_store, embeddings)


def _write_memory_map(feature_store: FeatureStore, chunks: Iterable[Tensor]) -> Tensor:
    """Concatenate `chunks` of embeddings in a temporary file in the cache, and map that file."""
    directory = create_private_directory(feature_store.cache_directory, "scratch")
    with tempfile.TemporaryFile(dir=directory) as temporary_file:
        for chunk in chunks:
            temporary_file.write(chunk.cpu().numpy().data)
        temporary_file.flush()
        values = np.memmap(temporary_file, np.float32, "r+")
        return torch.from_numpy(values.reshape(-1, feature_store.model.width))


class DesignMatrixCache:
    """Share one pass through the encoders among all the fits that start from the same weights."""

    def __init__(self) -> None:
        self._weights_digest: str | None = None
        self._matrix = torch.empty(0)
        self._indices_by_example: dict[Example, int] = {}

    def load_design_matrix(self, feature_store: FeatureStore, examples: Sequence[Example]) -> Tensor:
        """Return a writable design matrix for `examples`, recomputed only if the weights in `feature_store` changed."""
        model = feature_store.model
        weights = [*model.branches.state_dict().values(), *model.fusion.state_dict().values()]
        weights_digest = compute_weights_digest(weights)
        if weights_digest != self._weights_digest:
            # Embed every row, so that the batches and their rounding do not depend on which fold runs first.
            all_examples = list_examples(feature_store, range(len(feature_store.dataset.segments)))
            self._matrix = compute_design_matrix(feature_store, all_examples)
            self._weights_digest = weights_digest
            self._indices_by_example = {example: index for index, example in enumerate(all_examples)}
        indices = torch.tensor([self._indices_by_example[example] for example in examples])
        chunks = (self._matrix[chunk_indices] for chunk_indices in indices.split(CHUNK_ROW_COUNT))
        return _write_memory_map(feature_store, chunks)
