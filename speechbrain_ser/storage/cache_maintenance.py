"""Reporting the size of the disk cache, and clearing it."""

import shutil
from pathlib import Path

from speechbrain_ser.storage.cache import get_cache_root


def _measure_entries(root: Path) -> dict[Path, list[float]]:
    """Return the size in MB of each entry under `root`, by namespace directory."""
    sizes_by_directory = {}
    for directory in sorted(root.glob("*/*/")):
        sizes_by_directory[directory] = [entry.stat().st_size / 1e6 for entry in directory.iterdir()]
    return sizes_by_directory


def print_cache_usage(cache_directory: Path | None) -> None:
    """Print the size and entry count of each namespace in `cache_directory`, and the total size."""
    root = get_cache_root(cache_directory)
    total_megabytes = 0.0
    for directory, sizes in _measure_entries(root).items():
        print(f"{sum(sizes):10,.1f} MB {len(sizes):9,} entries  {directory.relative_to(root)}")
        total_megabytes += sum(sizes)
    print(f"{total_megabytes:10,.1f} MB in {root}")


def clear_cache(cache_directory: Path | None) -> None:
    """Delete every entry in `cache_directory`, and print the size that was freed."""
    root = get_cache_root(cache_directory)
    total_megabytes = sum(sum(sizes) for sizes in _measure_entries(root).values())
    if root.exists():
        shutil.rmtree(root)
    print(f"{total_megabytes:10,.1f} MB freed in {root}")
