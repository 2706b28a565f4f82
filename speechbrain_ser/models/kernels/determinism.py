"""Switching torch to deterministic algorithms without importing its compiler."""

import torch


def set_deterministic_algorithms(enabled: bool, warn_only: bool = False) -> None:
    """Do what `torch.use_deterministic_algorithms` does for eager execution, for the whole process.

    The public function also configures the compiler, whose import takes seconds. It is the fallback for a release of
    torch that lacks the private function.

    Arguments
    ---------
    enabled : bool
        Whether operators must use deterministic algorithms.
    warn_only : bool
        Whether an operator that has no deterministic algorithm warns instead of raising an error.
    """
    set_mode = getattr(torch._C, "_set_deterministic_algorithms", torch.use_deterministic_algorithms)
    set_mode(enabled, warn_only=warn_only)
