"""Atomic writes, versioned JSON files, and content digests."""

import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speechbrain_ser.errors import InputError

DIGEST_LENGTH = 32  # hexadecimal digits of SHA-256
CHECKSUM_BLOCK_BYTES = 16 << 20


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    backup_path = temporary_path.with_suffix(".old.partial")
    try:
        yield temporary_path
        if temporary_path.is_dir() and target.is_dir():  # os.replace fails on a non-empty directory
            target.rename(backup_path)
        os.replace(temporary_path, target)
    finally:
        _remove_path(temporary_path)
        _remove_path(backup_path)


def remove_partial_writes(directory: Path) -> None:
    """Delete the temporary paths that a killed process left in `directory`. The caller must hold its lock."""
    for temporary_path in directory.glob(".*.partial"):
        _remove_path(temporary_path)


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def replace_surrogates(text: str) -> str:
    """Decode as Latin-1 the surrogate escapes in `text`, which come from file names that are not UTF-8."""
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), text)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 without newline translation."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(replace_surrogates(text), encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path, max_format_version: int | None = None) -> Any:
    """Read the JSON file `path`. With `max_format_version`, its `format_version` must be from 1 to that value."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        format_version = content["format_version"] if max_format_version else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error
    if max_format_version and format_version not in range(1, max_format_version + 1):
        raise InputError(
            f"{path} has format version {format_version}, and this release reads up to "
            f"{max_format_version}. Upgrade speechbrain_ser."
        )
    return content


def compute_digest(content: Any) -> str:
    """Return the hexadecimal digest of `content`, which is bytes or a JSON-serializable value."""
    if not isinstance(content, bytes):
        content = json.dumps(content, sort_keys=True, default=str).encode()
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of the file `path`. It detects corruption, and is fast enough to run while weights load."""
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def compute_file_digest(path: str | Path) -> str:
    """Return the hexadecimal digest of the content of the file `path`."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
