"""The `.npz` file of `predict --embeddings`."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from speechbrain_ser.arrays import Samples
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import replace_surrogates
from speechbrain_ser.storage.outputs import OutputDirectory


class EmbeddingFile:
    """An output of `predict` with the arrays `ID` and `embeddings`. The constructor checks that it can be written.

    Arguments
    ---------
    path : Path
        The `.npz` file.
    input_paths : Sequence[Path]
        The command's inputs, which must not be overwritten.
    """

    def __init__(self, path: Path, input_paths: Sequence[Path]) -> None:
        if path.suffix.lower() != ".npz" or path.is_dir():
            raise InputError(f"--embeddings must name a .npz file, not {path}.")
        self.path = path
        self._outputs = OutputDirectory("predict", path.parent, input_paths)
        self._outputs.check_writable(path.name)

    @contextmanager
    def open_array(self, segment_ids: Sequence[str], width: int) -> Iterator[Samples]:
        """Yield NaNs of shape (len(`segment_ids`), `width`) to fill in, and write the file if the block succeeds."""
        with (
            self._outputs.open_output(self.path.name) as temporary_path,
            # The array is mapped from disk, since a large table's embeddings would exhaust memory.
            tempfile.TemporaryFile(dir=self.path.parent) as backing_file,
        ):
            embeddings = np.memmap(backing_file, np.float32, "w+", shape=(len(segment_ids), width))
            embeddings[:] = np.nan
            yield embeddings
            id_array = np.array([replace_surrogates(segment_id) for segment_id in segment_ids], np.str_)
            with temporary_path.open("wb") as file:
                np.savez(file, allow_pickle=False, ID=id_array, embeddings=embeddings)
