"""Identifying a pretrained model, from a hub name or a directory, without loading it."""

import functools
from pathlib import Path

from speechbrain_ser.storage.atomic import compute_digest, compute_file_digest

STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"
MODEL_FILE_SUFFIXES = {".json", ".safetensors", ".bin", ".model", ".txt", ".codes", ".spm"}
MAX_HUB_TIMEOUT_SECONDS = 24 * 3600


def limit_hub_timeout() -> None:
    """Cap `HF_HUB_ETAG_TIMEOUT`. Above 24 days, the hub's client raises OverflowError while it connects."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)


def split_revision(source: str) -> tuple[str, str | None]:
    """Split `source`, of the form "name@commit", into its name and its commit or None. A directory is not split."""
    if Path(source).is_dir():
        return source, None
    name, _, commit = source.partition("@")
    return name, commit or None


def get_public_name(source: str) -> str:
    """Return the hub name of `source` without a commit, or the name of a directory without its parents."""
    if Path(source).is_absolute():
        return Path(source).name
    name, _ = split_revision(source)
    return name


def get_revision(source: str) -> str:
    """Return the digest of the directory `source`, or the commit of a hub model, or "" if that is not downloaded."""
    if Path(source).is_dir():
        paths = sorted(path for path in Path(source).iterdir() if path.suffix in MODEL_FILE_SUFFIXES)
        return compute_digest([_compute_cached_file_digest(path, path.stat().st_ctime_ns) for path in paths])
    config_path = find_config_file(source)
    return config_path.parent.name if config_path else ""


def find_config_file(source: str) -> Path | None:
    """Return the `config.json` of the model `source`, or None if it is not available locally."""
    name, commit = split_revision(source)
    return find_local_file(name, "config.json", commit)


def find_local_file(name: str, filename: str, commit: str | None) -> Path | None:
    """Find a file of a pretrained model without using the network.

    Arguments
    ---------
    name : str
        A directory or a hub name.
    filename : str
        The file's name in the repository.
    commit : str or None
        The hub revision; None means `main`.

    Returns
    -------
    Path or None
        The file in the directory or in the hub cache, or None if it is not there.
    """
    if Path(name).is_dir():
        path = Path(name, filename)
        return path if path.exists() else None
    from huggingface_hub import try_to_load_from_cache

    try:
        cache_entry = try_to_load_from_cache(name, filename, revision=commit)
    except ValueError:  # neither a directory nor a hub name: loading it reports that
        return None
    return Path(cache_entry) if isinstance(cache_entry, str) else None


def is_file_known_missing(name: str, filename: str, commit: str | None) -> bool:
    """Check, without using the network, whether a pretrained model is known not to have a file.

    Arguments
    ---------
    name : str
        A directory or a hub name.
    filename : str
        The file's name in the repository.
    commit : str or None
        The hub revision; None means `main`.

    Returns
    -------
    bool
        True if the directory lacks the file, or the hub cache has recorded a 404 for it.
    """
    if Path(name).is_dir():
        return not Path(name, filename).exists()
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(name, filename, revision=commit) is _CACHED_NO_EXIST


@functools.cache
def _compute_cached_file_digest(path: Path, change_time_ns: int) -> str:
    """Digest `path`. `change_time_ns` is only part of the cache key, so that a modified file is read again."""
    return compute_file_digest(path)
