"""Training one fold under its file lock, so that several processes can share a run."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import Timeout

from speechbrain_ser.storage.atomic import remove_partial_writes

if TYPE_CHECKING:  # imports torch
    from speechbrain_ser.training.trainer import Trainer

logger = logging.getLogger(__name__)


@contextmanager
def _log_to_file(fold_directory: Path) -> Iterator[None]:
    """Append the package's log records to log.txt in `fold_directory` while the context is active."""
    fold_directory.mkdir(parents=True, exist_ok=True)
    package_logger = logging.getLogger("speechbrain_ser")
    with closing(logging.FileHandler(fold_directory / "log.txt", encoding="utf-8", errors="replace")) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        package_logger.addHandler(handler)
        try:
            yield
        finally:
            package_logger.removeHandler(handler)


def run_fold_with_lock(trainer: Trainer, fold_number: int, blocking: bool = True) -> None:
    """Train and test a fold, unless it is finished.

    Arguments
    ---------
    trainer : Trainer
        The experiment's trainer.
    fold_number : int
        The fold, from 1.
    blocking : bool
        If another process holds the fold's lock, wait for it (True) or skip the fold (False).
    """
    run = trainer.run
    fold_directory = run.get_fold_directory(fold_number)
    try:
        lock = run.create_lock(f"fold_{fold_number}").acquire(blocking=blocking)
    except Timeout:
        logger.info("Fold %d is locked by another process.", fold_number)
        return
    with lock, _log_to_file(fold_directory):
        if run.is_fold_finished(fold_number):
            return
        record_path = fold_directory / "fold.json"
        if record_path.exists():  # the fold had finished, and some of its outputs were deleted
            (run.directory / "metrics.json").unlink(missing_ok=True)
            record_path.unlink()
        remove_partial_writes(fold_directory)
        logger.info("Fold %d of %d", fold_number, len(trainer.dataset.folds))
        trainer.run_fold(fold_number)
