"""The content-addressed disk cache of audio checks, encoder outputs and transcripts."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

from speechbrain_ser.storage.atomic import atomic_write
from speechbrain_ser.storage.source_code import compute_source_digest

# `cache clear` deletes this subdirectory, so its name must not collide with a user's directory.
ENTRIES_DIRECTORY = "speechbrain_ser.entries"
CHECKSUM_BYTES = 4


def get_cache_root(cache_directory: Path | None = None) -> Path:
    """Return the root of all entries: in `cache_directory`, or `$SPEECHBRAIN_SER_CACHE`, or the XDG cache."""
    if cache_directory is None:
        xdg_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        cache_directory = Path(os.environ.get("SPEECHBRAIN_SER_CACHE") or xdg_directory / "speechbrain_ser")
    return cache_directory / ENTRIES_DIRECTORY


def create_private_directory(cache_directory: Path | None, category: str) -> Path:
    """Create and return the directory for entries of `category` under `cache_directory`, with mode 0700."""
    root = get_cache_root(cache_directory)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory = root / category
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


class Cache:
    """A store of bytes by key, which any number of processes may share. A corrupted entry is a cache miss.

    Arguments
    ---------
    cache_directory : Path or None
        The `cache_folder` setting; None selects the default.
    category : str
        The type of the entries, such as "transcripts".
    name : str
        The namespace within the category, such as a model's fingerprint.
    modules : Sequence[str]
        The dotted names of the modules that compute the entries. An edit to them, or to a module that they import,
        invalidates the cache.
    """

    def __init__(self, cache_directory: Path | None, category: str, name: str, modules: Sequence[str]) -> None:
        source_digest = compute_source_digest(*modules)
        self.directory = create_private_directory(cache_directory, category) / f"{name}-{source_digest[:16]}"
        self.directory.mkdir(mode=0o700, exist_ok=True)

    def __contains__(self, key: str) -> bool:
        return (self.directory / key).exists()

    def get(self, key: str) -> bytes | None:
        """Return the content stored under `key`, or None if it is missing or corrupted."""
        try:
            entry = (self.directory / key).read_bytes()
        except FileNotFoundError:
            return None
        content = entry[CHECKSUM_BYTES:]
        if entry[:CHECKSUM_BYTES] != _compute_entry_checksum(key, content):
            return None
        return content

    def put(self, key: str, content: bytes) -> None:
        """Store `content` under `key` atomically, with mode 0600."""
        with atomic_write(self.directory / key) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(_compute_entry_checksum(key, content) + content)


def _compute_entry_checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES)
