"""Storing frozen weights once: a new model hard-links the file of an earlier model that has the same tensors.

The cache holds only an index of run directories. Every model directory has its own link to the file, so deleting a run
or the cache affects no other run, and deleting the last run frees the space.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from speechbrain_ser.storage.atomic import atomic_write, compute_digest
from speechbrain_ser.storage.cache import create_private_directory

FROZEN_WEIGHTS_FILE = "frozen.safetensors"
CACHE_CATEGORY = "frozen_weights"


class FrozenWeightsIndex:
    """The runs whose models have the same frozen weights. Any number of processes may share it.

    Arguments
    ---------
    cache_directory : Path or None
        The `cache_folder` setting; None selects the default.
    fingerprint : str
        The frozen weights' fingerprint.
    """

    def __init__(self, cache_directory: Path | None, fingerprint: str) -> None:
        self.directory = create_private_directory(cache_directory, CACHE_CATEGORY) / fingerprint
        self.directory.mkdir(mode=0o700, exist_ok=True)

    def add_run(self, run_directory: Path) -> None:
        """Record that the models of `run_directory` have these weights."""
        encoded_path = os.fsencode(run_directory.resolve())
        with atomic_write(self.directory / compute_digest(encoded_path)) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(encoded_path)

    def iterate_weight_files(self) -> Iterator[Path]:
        """Yield the frozen weight files of the recorded runs. They may have changed, so the caller must verify them."""
        for entry_path in sorted(self.directory.glob("[!.]*")):
            with suppress(OSError, ValueError):  # a deleted or corrupted entry
                run_directory = Path(os.fsdecode(entry_path.read_bytes()))
                yield from sorted(run_directory.glob(f"fold_*/model/{FROZEN_WEIGHTS_FILE}"))
                yield from run_directory.glob(f"model/{FROZEN_WEIGHTS_FILE}")


def _has_weights(path: Path, expected_weights: Mapping[str, Tensor]) -> bool:
    """Check whether the safetensors file `path` contains exactly `expected_weights`."""
    with safe_open(path, "pt") as file:
        if set(file.keys()) != expected_weights.keys():
            return False
        for name, expected_tensor in expected_weights.items():
            tensor = file.get_tensor(name)
            if tensor.dtype != expected_tensor.dtype or not torch.equal(tensor, expected_tensor.cpu()):
                return False
    return True


def link_equal_weights(weights: Mapping[str, Tensor], candidate_paths: Iterable[Path], destination: Path) -> bool:
    """Create `destination` as a hard link to the first candidate that contains `weights`.

    The tensors are compared instead of a stored checksum, so that a damaged or replaced file is never linked.

    Arguments
    ---------
    weights : Mapping[str, Tensor]
        The expected tensors.
    candidate_paths : Iterable[Path]
        Weight files. One that is missing, damaged or on another file system is skipped.
    destination : Path
        The file to create.

    Returns
    -------
    bool
        Whether `destination` was created.
    """
    compared_inodes = set()
    for candidate_path in candidate_paths:
        with suppress(OSError, SafetensorError):
            destination.hardlink_to(candidate_path)  # before the comparison, since another process may replace it
            inode = destination.stat().st_ino
            if inode not in compared_inodes:
                compared_inodes.add(inode)
                if _has_weights(destination, weights):
                    return True
        destination.unlink(missing_ok=True)
    return False
