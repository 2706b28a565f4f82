"""Atomic, verified SpeechBrain checkpoints, and interrupts that wait until a checkpoint can be written."""

import logging
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import torch
from speechbrain.utils import checkpoints
from speechbrain.utils.distributed import MainProcessContext

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import atomic_write, compute_checksum, read_json, write_json

logger = logging.getLogger(__name__)

CHECKSUM_FILE = "checksums.json"


def _compute_checksums(directory: Path) -> dict[str, int]:
    return {path.name: compute_checksum(path) for path in directory.iterdir() if path.suffix != ".json"}


def _has_state(recoverable: object) -> bool:
    """Return whether `recoverable` needs saving. A scheduler without hooks has no state, nor has a disabled scaler."""
    if isinstance(recoverable, torch.GradScaler):
        return recoverable.is_enabled()
    return checkpoints.get_default_hook(recoverable, checkpoints.DEFAULT_SAVE_HOOKS) is not None


class AtomicCheckpointer(checkpoints.Checkpointer):
    """Keep only the latest checkpoint, write it atomically, and verify its checksums before loading it.

    SpeechBrain's own `Checkpointer` writes into the final directory, marker file first, and loads without verification.

    Arguments
    ---------
    directory : Path
        The parent of the `CKPT+*` directories.
    recoverables : Mapping[str, object]
        The objects to save, by name. The one named "brain" is saved through its `state_dict`.
    """

    def __init__(self, directory: Path, recoverables: Mapping[str, object]) -> None:
        super().__init__(
            directory,
            {name: recoverable for name, recoverable in recoverables.items() if _has_state(recoverable)},
            custom_load_hooks={"brain": checkpoints.torch_recovery},
            custom_save_hooks={"brain": checkpoints.torch_save},
        )
        self.directory = directory

    def replace_checkpoint(self, name: str) -> None:
        """Write the checkpoint `CKPT+{name}`, and then delete the older ones. Later names must sort higher."""
        checkpoint_directory = self.directory / f"CKPT+{name}"
        with MainProcessContext(), atomic_write(checkpoint_directory) as temporary_directory:
            self.checkpoints_dir = temporary_directory.with_name(".partial")
            shutil.rmtree(self.checkpoints_dir, ignore_errors=True)
            try:
                self.save_checkpoint(name=name).path.rename(temporary_directory)
            except RuntimeError as error:
                raise OSError(f"Cannot write the checkpoint {checkpoint_directory}. Is the disk full?") from error
            write_json(temporary_directory / CHECKSUM_FILE, _compute_checksums(temporary_directory))
        for path in list(self.directory.iterdir()):
            if path != checkpoint_directory:
                shutil.rmtree(path)

    def load_latest_checkpoint(self) -> None:
        """Load the latest checkpoint if there is one. Log a warning instead if it is corrupt."""
        checkpoint_directory = max(self.directory.glob("CKPT+*"), default=None)
        if checkpoint_directory is None:
            return
        with suppress(OSError, InputError):
            if read_json(checkpoint_directory / CHECKSUM_FILE) == _compute_checksums(checkpoint_directory):
                (checkpoint,) = self._construct_checkpoint_objects([checkpoint_directory])
                self.load_checkpoint(checkpoint)
                return
        logger.warning("The checkpoint %s is corrupt, so this fold restarts at epoch 1.", checkpoint_directory)


def _is_signal_ignored(signal_number: int) -> bool:
    """Slurm sends SIGTERM on preemption. submitit's handler ignores it, so that SIGUSR2 can requeue the job."""
    handler = signal.getsignal(signal_number)
    return handler == signal.SIG_IGN or getattr(handler, "__module__", "").startswith("submitit.")


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT or SIGTERM sets, so that training can stop between two steps.

    A second signal raises KeyboardInterrupt, except under torchrun, which repeats the signal by itself.
    """
    stop_requested = threading.Event()

    def request_stop(signal_number: int, frame: FrameType | None) -> None:
        if stop_requested.is_set() and not torch.distributed.is_initialized():
            raise KeyboardInterrupt
        stop_requested.set()

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if not _is_signal_ignored(signal_number):
                previous_handlers[signal_number] = signal.signal(signal_number, request_stop)
    try:
        yield stop_requested
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
