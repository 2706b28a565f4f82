"""Finding audio files in a directory tree, or by a name that the file system stores in another Unicode form."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from speechbrain_ser.audio.decoding import AUDIO_SUFFIXES
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import replace_surrogates

logger = logging.getLogger(__name__)

PAGE_AUDIO_DIRECTORY = "page_audio"  # holds the copies that `analyze` writes, which are never inputs
MAX_LISTED_PATHS = 10


def find_audio_files(directory: Path, log_skipped: bool = False) -> list[Path]:
    """Find the audio files in a directory tree, following each symbolic link once.

    Arguments
    ---------
    directory : Path
        The root of the tree. Hidden entries, such as macOS's `._*` files, are ignored.
    log_skipped : bool
        Whether to log a warning that lists the other files and the unreadable directories.

    Returns
    -------
    list[Path]
        The sorted paths of the files that have an extension in `AUDIO_SUFFIXES`.
    """
    audio_paths: list[Path] = []
    skipped_paths: list[Path] = []
    visited_directories = {directory.resolve()}

    def record_unreadable_directory(error: OSError) -> None:
        skipped_paths.append(Path(error.filename))

    tree = directory.walk(on_error=record_unreadable_directory, follow_symlinks=True)
    for parent, subdirectory_names, file_names in tree:
        names_by_target = {}
        for name in sorted(subdirectory_names):
            if name == PAGE_AUDIO_DIRECTORY:
                skipped_paths.append(parent / name)
            elif not name.startswith("."):
                names_by_target[(parent / name).resolve()] = name
        subdirectory_names[:] = [name for target, name in names_by_target.items() if target not in visited_directories]
        visited_directories.update(names_by_target)
        for name in file_names:
            if name.startswith("."):
                continue
            path = parent / name
            if path.suffix.lower() in AUDIO_SUFFIXES:
                audio_paths.append(path)
            else:
                skipped_paths.append(path)
    if skipped_paths and log_skipped:
        _log_skipped_paths(directory, skipped_paths)
    return sorted(audio_paths)


def _log_skipped_paths(directory: Path, paths: list[Path]) -> None:
    sorted_paths = sorted(paths, key=lambda path: (path.suffix, path))
    names = [str(path.relative_to(directory)) for path in sorted_paths[:MAX_LISTED_PATHS]]
    if len(paths) > MAX_LISTED_PATHS:
        names.append("...")
    suffixes = sorted({path.suffix.lower() or path.name for path in paths})[:MAX_LISTED_PATHS]
    logger.warning(
        "%s: skipped %d entries that are not recordings (%s): %s",
        directory,
        len(paths),
        ", ".join(suffixes),
        ", ".join(names),
    )


def resolve_audio_paths(names: Iterable[str], directory: Path) -> dict[str, str]:
    """Resolve file names to absolute paths, whether the file system stores them in NFC, NFD or Latin-1.

    Arguments
    ---------
    names : Iterable[str]
        Absolute paths, or paths relative to `directory`.
    directory : Path
        The base directory.

    Returns
    -------
    dict[str, str]
        The path for each name. An empty name maps to "".
    """

    @cache
    def list_entries_by_nfc_name(parent: str) -> dict[str, str]:
        entries = os.listdir(parent) if os.path.isdir(parent) else []
        return {unicodedata.normalize("NFC", replace_surrogates(entry)): entry for entry in entries}

    def resolve_path(path: str) -> str:
        if path.isascii() or os.path.exists(path):
            return path
        parent = resolve_path(os.path.dirname(path))
        name = os.path.basename(path)
        stored_name = list_entries_by_nfc_name(parent).get(unicodedata.normalize("NFC", name), name)
        return os.path.join(parent, stored_name)

    return {name: resolve_path(os.path.abspath(directory / name)) if name else "" for name in names}


def expand_audio_paths(paths: Sequence[Path]) -> list[Path]:
    """Replace each directory in `paths` by the audio files in its tree."""
    expanded_paths = []
    for path in paths:
        audio_paths = find_audio_files(path, log_skipped=True) if path.is_dir() else [path]
        if not audio_paths:
            raise InputError(f"{path} holds no audio files.")
        expanded_paths.extend(audio_paths)
    return expanded_paths
