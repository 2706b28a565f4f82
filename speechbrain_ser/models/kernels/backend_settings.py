"""Restoring the process-wide settings of torch that training changes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from speechbrain_ser.models.kernels.determinism import set_deterministic_algorithms


@contextmanager
def preserve_backend_settings() -> Iterator[None]:
    """Restore torch's settings for deterministic algorithms, TF32 and cuDNN's autotuner when the block ends."""
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    settings = [
        (torch.backends.cudnn, "allow_tf32"),
        (torch.backends.cudnn, "benchmark"),
        (torch.backends.cuda.matmul, "allow_tf32"),
        (torch.utils.deterministic, "fill_uninitialized_memory"),
    ]
    values = [getattr(owner, name) for owner, name in settings]
    try:
        yield
    finally:
        set_deterministic_algorithms(is_deterministic, warn_only)
        for (owner, name), value in zip(settings, values, strict=True):
            setattr(owner, name, value)
