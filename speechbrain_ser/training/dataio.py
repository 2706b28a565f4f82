"""The data pipeline of `EmotionBrain`: the sampler, and the dataset of cached features."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from speechbrain_ser.arrays import Floats
from speechbrain_ser.config.settings import TrainingSettings
from speechbrain_ser.tasks import Task
from speechbrain_ser.training.batch import EmotionBatch, ManifestColumns
from speechbrain_ser.training.distributed import get_rank, get_world_size
from speechbrain_ser.training.encoder_inputs import AugmentationId, Example
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.fold_split import FoldSplit

BATCHES_PER_BUCKET = 20


class FeatureItem(NamedTuple):
    """The `features` of one `row` of the dataset: one tensor for each branch."""

    row: int
    features: list[Tensor]


class FeatureDataset(torch.utils.data.Dataset[FeatureItem]):
    """Map an `Example` to its features, and collate features into an `EmotionBatch`.

    Arguments
    ---------
    feature_store : FeatureStore
        Provides the segments and their features.
    task : Task
        Encodes the targets and computes the sample weights.
    split : FoldSplit
        Its training rows normalize the sample weights.
    columns : ManifestColumns
        The columns that each batch exposes.
    """

    def __init__(self, feature_store: FeatureStore, task: Task, split: FoldSplit, columns: ManifestColumns) -> None:
        segments = feature_store.dataset.segments
        self._feature_store = feature_store
        self._columns = columns
        self._targets = torch.tensor(task.encode_targets(segments), dtype=torch.float32)
        self._weights = torch.tensor(task.compute_sample_weights(segments, split.train), dtype=torch.float32)

    @override
    def __getitem__(self, example: Example) -> FeatureItem:
        features = self._feature_store.load_features([example])
        return FeatureItem(example.row, [branch_features[0] for branch_features in features])

    def collate_items(self, items: Sequence[FeatureItem]) -> EmotionBatch:
        """Group the features of `items` by branch, and add their targets and weights."""
        rows = [item.row for item in items]
        features = list(zip(*(item.features for item in items), strict=True))
        return EmotionBatch(rows, features, self._targets[rows], self._weights[rows], self._columns)

    def create_loader(self, batch_sampler: Iterable[list[Example]]) -> DataLoader[FeatureItem]:
        """Create a loader that yields one `EmotionBatch` for each list of examples in `batch_sampler`."""
        # No worker processes: an item is a read from the cache, or a pass through the model's own frozen layers.
        return DataLoader(self, batch_sampler=batch_sampler, collate_fn=self.collate_items)


class EpochSampler:
    """A batch sampler that shuffles the training rows and draws one augmentation for each of them in every epoch.

    Under data-parallel training, each process gets a slice of every batch.

    Arguments
    ---------
    split : FoldSplit
        The training rows, and the fold that seeds the shuffle.
    settings : TrainingSettings
        Sets `seed`, `batch_size` and `grad_accumulation_factor`.
    augmentation_ids : Sequence[AugmentationId]
        The augmentations to draw from, with equal probability.
    costs : Floats or None
        The cost of each row of the dataset, to batch clips of similar length together. None disables that bucketing.
    """

    def __init__(
        self,
        split: FoldSplit,
        settings: TrainingSettings,
        augmentation_ids: Sequence[AugmentationId],
        costs: Floats | None,
    ) -> None:
        self._split = split
        self._settings = settings
        self._augmentation_ids = augmentation_ids
        self._costs = costs
        self._epoch = 1
        self._first_batch_index = 0
        self._batch_sizes: list[int] = []  # of the current epoch, over all processes

    def set_position(self, epoch: int, first_batch_index: int) -> None:
        """Make the next iteration yield the batches of `epoch`, from `first_batch_index` on."""
        self._epoch = epoch
        self._first_batch_index = first_batch_index

    def __len__(self) -> int:
        return math.ceil(len(self._split.train) / self._settings.batch_size)

    def __iter__(self) -> Iterator[list[Example]]:
        batches = self._draw_batches()
        self._batch_sizes = [len(batch) for batch in batches]
        for batch in batches[self._first_batch_index :]:
            local_batch = batch[get_rank() :: get_world_size()]
            # Each process needs a clip at each step, so a short last batch repeats one, with a loss weight of 0.
            yield local_batch or batch[:1]

    def _draw_batches(self) -> list[list[Example]]:
        batch_size = self._settings.batch_size
        seed = self._split.derive_seed(self._settings.seed, self._epoch)
        generator = np.random.default_rng(seed)
        rows = generator.permutation(self._split.train)
        if self._costs is not None:
            bucket_indices = np.arange(len(rows)) // (BATCHES_PER_BUCKET * batch_size)
            rows = rows[np.lexsort((self._costs[rows], bucket_indices))]
        examples = []
        for row in rows.tolist():
            augmentation_index = int(generator.integers(len(self._augmentation_ids)))
            examples.append(Example(row, self._augmentation_ids[augmentation_index], seed))
        batch_starts = batch_size * generator.permutation(len(self))
        return [examples[start : start + batch_size] for start in batch_starts]

    def get_loss_weight(self, batch_index: int) -> float:
        """Compute the factor that makes accumulated gradients equal to the gradient of one large batch.

        Arguments
        ---------
        batch_index : int
            The index of the batch in the current epoch, from 0.

        Returns
        -------
        float
            This process's fraction of the clips in the batch's accumulation group, times the number of processes,
            since data-parallel training averages gradients over them.
        """
        accumulation_factor = self._settings.grad_accumulation_factor
        group_start = batch_index - batch_index % accumulation_factor
        group_clip_count = sum(self._batch_sizes[group_start : group_start + accumulation_factor])
        world_size = get_world_size()
        local_clip_count = len(range(get_rank(), self._batch_sizes[batch_index], world_size))
        return local_clip_count * world_size / group_clip_count
