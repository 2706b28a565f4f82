"""Truncating a speech encoder at the last layer that a ridge head uses, to fine-tune and predict faster.

The selected layer is encoded in the head: the weights for the features of all higher layers are zero.
"""

import bisect
from collections.abc import Callable, Sequence
from typing import cast

import torch

from speechbrain_ser.models import AllLayerStatistics, Concatenation, RidgeHead
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.model import EmotionModel


def count_features_by_layer(model: EmotionModel) -> dict[int, int]:
    """Map each layer at which `model` may be truncated to the number of speech features up to that layer.

    The result is empty unless the model is one speech encoder with `AllLayerStatistics`, `Concatenation` and a
    `RidgeHead`. The lower half of the layers always stays, since a small held-out set can be too easy to show the
    benefit of depth.
    """
    speech_branch, *other_branches = model.branches
    pooling = speech_branch.pooling
    if type(pooling) is not AllLayerStatistics or type(model.fusion) is not Concatenation:
        return {}
    if type(model.head) is not RidgeHead or speech_branch.encoder.modality != "speech":
        return {}
    if any(branch.encoder.modality == "speech" for branch in other_branches):
        return {}
    layers = pooling.state_indices
    features_per_layer = pooling.width // len(layers)
    feature_counts = {layer: features_per_layer * layer_count for layer_count, layer in enumerate(layers, start=1)}
    return {layer: feature_counts[layer] for layer in layers[len(layers) // 2 :]}


def select_min_depth(layers: Sequence[int], compute_loss: Callable[[int], float], tolerance: float) -> int:
    """Find by bisection the lowest layer whose loss is close to that of the highest layer.

    Arguments
    ---------
    layers : Sequence[int]
        The candidates, in ascending order.
    compute_loss : Callable[[int], float]
        Returns the held-out loss of a model that stops at a layer.
    tolerance : float
        The acceptable increase of the loss.

    Returns
    -------
    int
        One of `layers`.
    """
    max_loss = compute_loss(layers[-1]) + tolerance
    index = bisect.bisect_left(layers[:-1], True, key=lambda layer: compute_loss(layer) <= max_loss)
    return layers[index]


def freeze_unused_layers(model: EmotionModel) -> None:
    """Stop running and training the speech layers of `model` to which its head gives no weight.

    No tensor changes shape, so a head from a checkpoint or from another rank determines the depth by itself.
    """
    last_layer = _find_last_used_layer(model)
    if last_layer is None:
        return
    head = cast(RidgeHead, model.head)
    used_feature_count = count_features_by_layer(model)[last_layer]
    head.scale[used_feature_count : head.widths[0]] = 0  # so that the weights of these features get no gradient
    speech_branch = model.branches[0]
    if not speech_branch.frozen:
        speech_branch.pooling.required_state_count = last_layer + 1
        speech_branch.encoder.freeze_layers_above(last_layer)


def prune_unused_layers(model: EmotionModel) -> EmotionModel:
    """Return a model with the same outputs as `model` that skips the layers to which its head gives no weight."""
    last_layer = _find_last_used_layer(model)
    if last_layer is None:
        return model
    speech_branch, *other_branches = model.branches
    pooling_options = speech_branch.pooling.options | {"last": last_layer}
    pruned_branch = Branch(speech_branch.encoder, AllLayerStatistics(**pooling_options))
    head = _prune_head(cast(RidgeHead, model.head), pruned_branch.pooling.width)
    fusion = Concatenation(widths=list(head.widths))
    pruned_model = EmotionModel(model.labels, [pruned_branch, *other_branches], fusion, head)
    pruned_model.output_transform = model.output_transform
    return pruned_model


def _prune_head(head: RidgeHead, speech_feature_count: int) -> RidgeHead:
    """Copy `head` without the speech features after the first `speech_feature_count`."""
    speech_columns = torch.arange(speech_feature_count)
    other_columns = torch.arange(head.widths[0], sum(head.widths))
    columns = torch.cat([speech_columns, other_columns])
    state = head.state_dict()
    for name, tensor in state.items():
        if name != "linear.bias":
            state[name] = tensor.cpu()[..., columns]
    pruned_head = RidgeHead(widths=[speech_feature_count, *head.widths[1:]], classes=head.linear.out_features)
    pruned_head.load_state_dict(state)
    return pruned_head


def _find_last_used_layer(model: EmotionModel) -> int | None:
    """Return the lowest layer above which all of the head's weights are zero, or None if no layer can be removed."""
    head = cast(RidgeHead, model.head)
    feature_counts = count_features_by_layer(model)
    for layer in list(feature_counts)[:-1]:
        if not head.linear.weight[:, feature_counts[layer] : head.widths[0]].any():
            return layer
    return None
