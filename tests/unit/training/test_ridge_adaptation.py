"""Adapting a linear layer, on Gaussian classes whose first three features are the start's logits."""

import numpy as np
import pytest
import torch

from speechbrain_ser.training.ridge.adaptation import LinearLayer, adapt_layer

FEATURE_COUNT = 40
START = LinearLayer(torch.eye(3, FEATURE_COUNT), torch.zeros(3))


def generate_rows(labels, offset=0.0, seed=0):
    """Return features that are 3 higher at the index of their label, and `offset` higher at index 0."""
    features = np.random.default_rng(seed).normal(size=(len(labels), FEATURE_COUNT))
    features[np.arange(len(labels)), labels] += 3
    features[:, 0] += offset
    return torch.tensor(features).float()


def adapt(features, labels, group_count):
    groups = np.arange(len(labels)) // 3 % group_count
    return adapt_layer(START, features, np.eye(3)[labels], np.ones(len(labels)), groups)


def compute_accuracy(layer, features, labels):
    return (layer.compute_logits(features).argmax(1).numpy() == labels).mean()


@pytest.mark.parametrize("group_count", [1, 4])
def test_twelve_labels_remove_an_offset(group_count):
    labels = np.arange(12) % 3
    test_labels = np.arange(600) % 3
    test_features = generate_rows(test_labels, offset=6, seed=1)
    assert compute_accuracy(START, test_features, test_labels) < 0.4
    layer = adapt(generate_rows(labels, offset=6), labels, group_count).layer
    assert compute_accuracy(layer, test_features, test_labels) > 0.9


def test_class_without_labels_is_still_predicted():
    labels = np.arange(12) % 2
    test_labels = np.full(200, 2)
    layer = adapt(generate_rows(labels), labels, 4).layer
    assert compute_accuracy(layer, generate_rows(test_labels, seed=1), test_labels) > 0.5


def test_held_out_loss_lowers_the_weight_of_a_wrong_start():
    labels = np.arange(150) % 3
    features = generate_rows(labels)
    rotated_labels = (labels + 1) % 3
    right_start = adapt(features, labels, 5)
    wrong_start = adapt(features, rotated_labels, 5)
    assert wrong_start.hyperparameters["start_weight"] < right_start.hyperparameters["start_weight"]
    assert compute_accuracy(wrong_start.layer, generate_rows(labels, seed=1), rotated_labels) > 0.9
