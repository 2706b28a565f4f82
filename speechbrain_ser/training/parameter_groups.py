"""The parameter groups that the recipe's optimizer receives."""

import re
from typing import Any

from torch import nn

_ENCODER_PARAMETER_PATTERN = re.compile(r"model\.branches\.\d+\.encoder\.")


def build_parameter_groups(
    modules: nn.ModuleDict, lr_encoder: float | None, remove_vector_weight_decay: bool
) -> list[dict[str, Any]]:
    """Group the trainable parameters by their optimizer options.

    Arguments
    ---------
    modules : torch.nn.ModuleDict
        The Brain's modules.
    lr_encoder : float or None
        The learning rate of the encoders' parameters. With None, they have the optimizer's default rate.
    remove_vector_weight_decay : bool
        Whether biases and other vectors get a weight decay of 0.

    Returns
    -------
    list[dict[str, Any]]
        Each group has `params`, their `param_names` and its options. The group without options comes first.
    """
    groups_by_options: dict[tuple[tuple[str, float], ...], dict[str, Any]] = {}
    for name, parameter in modules.named_parameters():
        if not parameter.requires_grad:
            continue
        options = {}
        if lr_encoder is not None and _ENCODER_PARAMETER_PATTERN.match(name):
            options["lr"] = lr_encoder
        if remove_vector_weight_decay and parameter.ndim <= 1:
            options["weight_decay"] = 0.0
        group = groups_by_options.setdefault(tuple(options.items()), {"params": [], "param_names": [], **options})
        group["params"].append(parameter)
        group["param_names"].append(name)
    return [groups_by_options[options] for options in sorted(groups_by_options)]
