"""A reader for torch's checkpoint format from before version 1.6, which `torch.load(weights_only=True)` rejects.

The format is five pickles (magic number, protocol version, platform, the saved object, storage keys), followed
by each storage as a 64-bit element count and its raw bytes.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any

import torch
from torch import Tensor

ELEMENT_COUNT_BYTES = 8
STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}


def _rebuild_tensor(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Tensor:
    return torch.as_strided(storage, size, stride, offset)


def _rebuild_parameter(tensor: Tensor, *_: Any) -> Tensor:
    return tensor


ALLOWED_GLOBALS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    **{f"torch.{name}": dtype for name, dtype in STORAGE_DTYPES.items()},
}


class _TensorUnpickler(pickle.Unpickler):
    """Builds only containers and tensors. It imports nothing that the pickle names."""

    def __init__(self, file: IO[bytes], storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}"
        if qualified_name not in ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {qualified_name}, and code in a checkpoint is never run")
        return ALLOWED_GLOBALS[qualified_name]

    def persistent_load(self, persistent_id: Any) -> Tensor:
        _, dtype, key, _, element_count, view_metadata = persistent_id
        if view_metadata is not None:
            raise pickle.UnpicklingError("it contains a storage view, which is not supported")
        if key not in self.storages:
            self.storages[key] = torch.empty(element_count, dtype=dtype, device="cpu")
        return self.storages[key]


def _fill_storage(file: IO[bytes], storage: Tensor) -> None:
    element_count = int.from_bytes(file.read(ELEMENT_COUNT_BYTES), "little")
    content = file.read(storage.nbytes)
    if element_count != storage.numel() or len(content) != storage.nbytes:
        raise pickle.UnpicklingError("it is truncated or corrupt")
    storage.view(torch.uint8).numpy().data[:] = content


def read_legacy_checkpoint(file: IO[bytes]) -> Any:
    """Read a checkpoint in torch's pre-zip format, without running any code from it.

    Arguments
    ---------
    file : IO[bytes]
        The checkpoint, open for reading at its start.

    Returns
    -------
    Any
        The saved object, usually a state dict, with its tensors on the CPU.

    Raises
    ------
    pickle.UnpicklingError
        If the file is corrupt, or contains anything but containers, numbers, strings and tensors.
    """
    storages: dict[str, Tensor] = {}

    def read_pickle() -> Any:
        return _TensorUnpickler(file, storages).load()

    try:
        if read_pickle() != torch.serialization.MAGIC_NUMBER or read_pickle() != torch.serialization.PROTOCOL_VERSION:
            raise pickle.UnpicklingError("it is not a torch checkpoint")
        read_pickle()  # the platform; storages are little-endian on all of them
        checkpoint = read_pickle()
        storage_keys = read_pickle()
        if set(storage_keys) != set(storages):
            raise pickle.UnpicklingError("its storage keys do not match its tensors")
        for key in storage_keys:
            _fill_storage(file, storages[key])
    except (EOFError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise pickle.UnpicklingError(f"it is truncated or corrupt ({error})") from error
    return checkpoint
