"""Class weights and soft labels in the classification loss, against manual calculations."""

import numpy as np
import pandas as pd
import pytest
import torch

from speechbrain_ser.config.settings import TaskSettings
from speechbrain_ser.tasks import ClassificationTask


def test_balanced_weights_use_training_rows():
    task = ClassificationTask(["a", "b"], TaskSettings(class_balanced=True))
    weights = task.compute_sample_weights(pd.DataFrame({"label": list("aaabb")}), slice(4))
    assert weights.tolist() == pytest.approx([2 / 3] * 3 + [2, 2])


def test_loss_applies_sample_weights():
    task = ClassificationTask(["a", "b"], TaskSettings(class_balanced=True))
    logits = torch.tensor([[0.5, 0.5], [0.5, 0.5], [0.75, 0.25]]).log()
    targets = torch.eye(2)[[0, 0, 1]]
    loss = task.compute_loss(torch.nn.functional.nll_loss, logits, targets, torch.tensor([0.5, 0.5, 2]))
    assert loss.item() == pytest.approx((np.log(2) + 2 * np.log(4)) / 3)


def test_loss_uses_vote_fractions_as_targets():
    task = ClassificationTask(["a", "b"])
    segments = pd.DataFrame({"label": ["", "b"], "votes": ['{"a": 3, "b": 1}', ""]})
    targets = torch.tensor(task.encode_targets(segments))
    assert targets.tolist() == [[0.75, 0.25], [0, 1]]
    logits = torch.tensor([[0.5, 0.5], [0.75, 0.25]]).log()
    loss = task.compute_loss(torch.nn.functional.nll_loss, logits, targets, torch.ones(2))
    assert loss.item() == pytest.approx((np.log(2) + np.log(4)) / 2)
