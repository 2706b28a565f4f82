"""A work queue in a shared directory: any process may compute an item, and one process collects the results."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import atomic_write

LOCK_POLL_SECONDS = 0.02


class WorkQueue:
    """Distribute items among the processes that open the same directory.

    An item is locked only while its process is alive, so a killed process loses no item.

    Arguments
    ---------
    directory : Path
        Holds the locks and the results. It is created if necessary.
    keys : Iterable[str]
        One file name for each item, in processing order.
    process_item : Callable[[str, Path], None]
        Writes the result for a key into an empty directory.
    """

    def __init__(self, directory: Path, keys: Iterable[str], process_item: Callable[[str, Path], None]) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory = directory
        self._remaining_keys = iter(keys)
        self._process_item = process_item

    def process_next(self) -> bool:
        """Process the next item that is neither locked nor already attempted, and return whether there was one.

        An InputError is suppressed here, because `claim_result` raises it again in the process that reports it.
        """
        for key in self._remaining_keys:
            attempt_marker = self._get_attempt_marker(key)
            if attempt_marker.exists():
                continue
            with suppress(Timeout, InputError), self._create_lock(key).acquire(blocking=False):
                if not attempt_marker.exists():
                    self._write_result(key)
                    return True
        return False

    def process_all(self) -> None:
        """Process items until every one is locked or attempted."""
        while self.process_next():
            pass

    @contextmanager
    def claim_result(self, key: str) -> Iterator[Path]:
        """Yield the result directory of `key`, computing it if necessary, and delete it on exit.

        While another process holds the item's lock, this process computes later items.
        """
        lock = self._create_lock(key)
        should_block = False
        while not lock.is_locked:
            try:
                lock.acquire(blocking=should_block)
            except Timeout:
                should_block = not self.process_next()
        try:
            self._write_result(key)
        finally:
            lock.release()
        result_directory = self._directory / key
        yield result_directory
        shutil.rmtree(result_directory)

    def _create_lock(self, key: str) -> FileLock:
        return FileLock(self._directory / f"{key}.lock", poll_interval=LOCK_POLL_SECONDS)

    def _get_attempt_marker(self, key: str) -> Path:
        """Return the path of the file that exists once `key` has succeeded or raised InputError."""
        return self._directory / f"{key}.tried"

    def _write_result(self, key: str) -> None:
        """Compute the result of `key` unless it exists. The caller holds its lock."""
        result_directory = self._directory / key
        if not result_directory.exists():
            try:
                with atomic_write(result_directory) as temporary_directory:
                    temporary_directory.mkdir()
                    self._process_item(key, temporary_directory)
            except InputError:
                self._get_attempt_marker(key).touch()
                raise
        self._get_attempt_marker(key).touch()
