"""Checks of the signatures of a recipe's `brain` and `compute_cost`, before any training."""

import inspect
from collections.abc import Callable
from typing import Any

from speechbrain_ser.errors import InputError
from speechbrain_ser.training.brain import EmotionBrain


def _accepts_arguments(function: Callable[..., Any], argument_count: int) -> bool:
    """Return whether `function` can be called with `argument_count` positional arguments."""
    try:
        inspect.signature(function).bind(*range(argument_count))
    except TypeError:
        return False
    return True


def check_brain_class(brain_class: Any) -> None:
    """Raise InputError unless `brain_class` subclasses `EmotionBrain`, and its overrides accept the same arguments."""
    if not isinstance(brain_class, type) or not issubclass(brain_class, EmotionBrain):
        raise InputError(
            "brain must name a subclass of speechbrain_ser.training.EmotionBrain, without arguments. The Brain reads "
            f"its options from top-level keys, as self.hparams.KEY. Got {brain_class!r}."
        )
    for name, method in inspect.getmembers(EmotionBrain, inspect.isfunction):
        override = getattr(brain_class, name)
        parameter_names = list(inspect.signature(method).parameters)
        if override is not method and not _accepts_arguments(override, len(parameter_names)):
            raise InputError(
                f"brain: {brain_class.__name__}.{name}{inspect.signature(override)} has the wrong signature. "
                f"The expected one is {name}({', '.join(parameter_names)})."
            )


def check_cost_function(compute_cost: Any) -> None:
    """Raise InputError unless `compute_cost`, a function or a module, can be called with two arguments."""
    if inspect.isbuiltin(compute_cost):  # it has no signature to inspect
        return
    if not _accepts_arguments(getattr(compute_cost, "forward", compute_cost), 2):
        raise InputError(
            "compute_cost has the wrong signature. The expected one is compute_cost(log_probabilities, labels), which "
            "returns the mean loss. For a loss on the embeddings or on other columns, set brain."
        )
