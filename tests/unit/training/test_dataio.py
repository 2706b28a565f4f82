"""`EpochSampler`: its batches and its loss weights."""

from pathlib import Path

import numpy as np
import pytest

from speechbrain_ser.config.settings import TrainingSettings
from speechbrain_ser.training import dataio
from speechbrain_ser.training.encoder_inputs import NO_AUGMENTATION
from speechbrain_ser.training.fold_split import FoldSplit

CLIP_COUNT = 17  # four batches of 4 and one of 1, which some processes repeat


def create_sampler():
    split = FoldSplit(1, train=np.arange(CLIP_COUNT), valid=np.arange(0), directory=Path())
    settings = TrainingSettings(batch_size=4, grad_accumulation_factor=3)
    return dataio.EpochSampler(split, settings, [NO_AUGMENTATION, "noise"], costs=None)


def test_resumed_epoch_yields_remaining_batches():
    sampler = create_sampler()
    sampler.set_position(epoch=2, first_batch_index=0)
    all_batches = list(sampler)
    sampler.set_position(epoch=2, first_batch_index=3)
    assert list(sampler) == all_batches[3:]


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_accumulated_clips_have_equal_weights(monkeypatch, world_size):
    monkeypatch.setattr(dataio, "get_world_size", lambda: world_size)
    clip_weights = np.zeros((2, CLIP_COUNT))  # for each accumulation group
    for rank in range(world_size):
        monkeypatch.setattr(dataio, "get_rank", lambda rank=rank: rank)
        sampler = create_sampler()
        for batch_index, examples in enumerate(sampler):
            rows = [example.row for example in examples]
            clip_weights[batch_index // 3, rows] += sampler.get_loss_weight(batch_index) / len(rows) / world_size
    assert np.count_nonzero(clip_weights) == CLIP_COUNT
    for group_weights in clip_weights:
        np.testing.assert_allclose(group_weights[group_weights > 0], 1 / np.count_nonzero(group_weights))
