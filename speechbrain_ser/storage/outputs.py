"""Overwrite protection: a command replaces only unmodified files that it wrote, and never an input."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import atomic_write, compute_digest, compute_file_digest, write_text

RECORDS_DIRECTORY = ".speechbrain_ser"  # in an output directory; holds a record of each output
MAX_DIGESTED_BYTES = 64 << 20  # larger files, such as weights and long recordings, are identified by size


def _list_files(path: Path) -> list[Path]:
    """Return the non-hidden files and symbolic links in the directory `path`, or `path` itself if it is one."""
    candidates = path.rglob("[!.]*") if path.is_dir() else [path]
    return [candidate for candidate in candidates if candidate.is_file() or candidate.is_symlink()]


def _compute_fingerprint(path: Path) -> str:
    """Return the digest of the file `path`, or its size if that exceeds `MAX_DIGESTED_BYTES`."""
    try:
        file_size = path.stat().st_size
        return str(file_size) if file_size > MAX_DIGESTED_BYTES else compute_file_digest(path)
    except OSError:
        return "unreadable"


@dataclass(frozen=True)
class OutputDirectory:
    """The outputs of one command in one directory. Methods take an output's name relative to that directory.

    Attributes
    ----------
    command : str
        The subcommand that owns the outputs.
    path : Path
        The directory.
    inputs : Collection[Path]
        The command's inputs, which are never overwritten.
    overwrite_unrecorded : bool
        Whether an existing file without a record may be replaced, because the caller knows that the command wrote it.
    """

    command: str
    path: Path
    inputs: Collection[Path] = ()
    overwrite_unrecorded: bool = False

    def _get_record_path(self, output_path: Path) -> Path:
        name = output_path.relative_to(self.path).as_posix()
        return self.path / RECORDS_DIRECTORY / compute_digest([self.command, name])

    def _read_record(self, output_path: Path) -> list[str]:
        """Return the recorded fingerprints of a file, or the recorded file names of a directory."""
        try:
            return self._get_record_path(output_path).read_text("utf-8").splitlines()
        except FileNotFoundError:
            return []

    def _write_records(self, temporary_path: Path, target: Path) -> None:
        """Record the files of `temporary_path`, which is about to be renamed to `target`."""
        relative_paths = [path.relative_to(temporary_path) for path in _list_files(temporary_path)]
        for relative_path in relative_paths:
            output_path = target / relative_path
            fingerprints = []
            if output_path.exists():  # the previous content stays valid, in case this process dies before the rename
                fingerprints.append(_compute_fingerprint(output_path))
            fingerprints.append(_compute_fingerprint(temporary_path / relative_path))
            write_text(self._get_record_path(output_path), "\n".join(fingerprints))
        if temporary_path.is_dir():
            write_text(self._get_record_path(target), "\n".join(map(str, relative_paths)))

    def _is_file_modified(self, path: Path) -> bool:
        fingerprints = self._read_record(path)
        return bool(fingerprints) and _compute_fingerprint(path) not in fingerprints

    def has_written(self, name: str) -> bool:
        """Check whether the output `name` has a record."""
        return bool(self._read_record(self.path / name))

    def is_missing(self, name: str) -> bool:
        """Check whether the output `name` does not exist, or is a directory that lacks a recorded file."""
        path = self.path / name
        if path.is_dir():
            return not all((path / file_name).exists() for file_name in self._read_record(path))
        return not path.exists()

    def is_edited(self, name: str) -> bool:
        """Check whether a recorded file of the output `name` was modified after the command wrote it."""
        return any(self._is_file_modified(path) for path in _list_files(self.path / name))

    def check_writable(self, *names: str) -> None:
        """Raise the `InputError` that `open_output` would raise for any of `names`, before the computation starts."""
        ancestors = (self.path, *self.path.absolute().parents)
        existing_ancestor = next(path for path in ancestors if path.exists())
        if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
            raise InputError(f"Cannot write to {self.path}: {existing_ancestor} is read-only, or is not a directory.")
        for name in names:
            if os.path.lexists(self.path / name):
                self._check_replaceable(self.path / name)

    def _check_replaceable(self, output_path: Path) -> None:
        if any(input_path.resolve().is_relative_to(output_path.resolve()) for input_path in self.inputs):
            raise InputError(f"Writing {output_path} would overwrite an input. Choose another output.")
        advice = "so it is not overwritten. Move it, or choose another output."
        for path in _list_files(output_path):
            if self._is_file_modified(path):
                raise InputError(f"{path} was changed after `{self.command}` wrote it, {advice}")
            if not self.overwrite_unrecorded and not self._read_record(path):
                raise InputError(f"{path} is not from `{self.command}`, {advice}")

    @contextmanager
    def open_output(self, name: str) -> Iterator[Path]:
        """Yield a temporary path for a file or directory, which becomes the output `name` if the block succeeds."""
        target = self.path / name
        with atomic_write(target) as temporary_path:
            yield temporary_path
            self.check_writable(name)
            self._write_records(temporary_path, target)

    @contextmanager
    def open_outputs(self) -> Iterator[Path]:
        """Yield a temporary directory, each entry of which becomes an output if the block succeeds.

        JSON files are moved last, because their presence marks the outputs as complete.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(suffix=".partial", prefix=".", dir=self.path) as directory_name:
            temporary_directory = Path(directory_name)
            yield temporary_directory
            for entry in sorted(temporary_directory.iterdir(), key=lambda path: path.suffix == ".json"):
                with self.open_output(entry.name) as temporary_path:
                    entry.rename(temporary_path)
