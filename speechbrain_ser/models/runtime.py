"""The device and the precision at which models run."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from speechbrain_ser.errors import InputError
from speechbrain_ser.models.kernels.capabilities import has_native_bf16, has_onednn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
M_TRIM_THRESHOLD = -1  # parameter numbers of glibc's mallopt
M_MMAP_THRESHOLD = -3


@dataclass(frozen=True)
class Runtime:
    """A device and a precision.

    Arguments
    ---------
    device : torch.device
        The device.
    precision : str
        fp32, bf16, fp16 or int8. int8 applies to the linear layers of frozen encoders; everything else then runs at
        the precision of `float_runtime`.
    """

    device: torch.device
    precision: str

    @classmethod
    def select(cls, device: str = "auto", precision: str = "auto", supports_int8: bool = False) -> Runtime:
        """Resolve and validate the settings `device` and `precision`.

        On CUDA this also disables TF32 convolutions for the whole process.

        Arguments
        ---------
        device : str
            A torch device, or "auto" for CUDA where it is available.
        precision : str
            A precision, or "auto": int8 on an x86 CPU if `supports_int8`, else bf16 where it is native, else fp32.
        supports_int8 : bool
            Whether the model keeps its accuracy in int8.

        Returns
        -------
        Runtime
            The resolved device and precision.
        """
        resolved_device = _resolve_device(device)
        if precision == "auto":
            use_int8 = supports_int8 and has_onednn(resolved_device)
            precision = "int8" if use_int8 else _select_float_precision(resolved_device)
        if not _supports_precision(resolved_device, precision):
            raise InputError(
                f"precision: '{precision}' cannot be used on {resolved_device.type}. Use auto, fp32 or bf16."
            )
        if resolved_device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # its 10-bit mantissa is too short for a spectrogram
        return cls(resolved_device, precision)

    @property
    def float_runtime(self) -> Runtime:
        """The same runtime, with int8 replaced by the device's fastest floating-point precision."""
        if self.precision == "int8":
            return Runtime(self.device, _select_float_precision(self.device))
        return self

    @property
    def dtype(self) -> torch.dtype:
        """The type of floating-point activations."""
        return DTYPES[self.float_runtime.precision]

    def autocast(self) -> torch.autocast:
        """Return a `torch.autocast` context for `dtype`, which is disabled for fp32."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


def _resolve_device(device_name: str) -> torch.device:
    if device_name == "auto":
        device_name = "cuda" if torch.cuda.is_available() else "cpu"
    if device_name == "cuda":  # each process of torchrun or srun uses a different GPU
        local_rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
        device_name = f"cuda:{local_rank % (torch.cuda.device_count() or 1)}"
    try:
        if device_name.startswith("cuda"):
            _check_cuda_kernels(device_name)
        return torch.empty(0, device=device_name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device: '{device_name}' cannot be used: {str(error).splitlines()[0]}") from error


def _check_cuda_kernels(device_name: str) -> None:
    """Raise `InputError` if the GPU is older than every architecture that torch was compiled for."""
    major, minor = torch.cuda.get_device_capability(device_name)
    compiled_capabilities = []
    for architecture in torch.cuda.get_arch_list():
        if match := re.match(r"sm_(\d+)", architecture):
            compiled_capabilities.append(int(match[1]))
    if 10 * major + minor < min(compiled_capabilities, default=0):
        raise InputError(
            f"This build of torch has no kernels for the {torch.cuda.get_device_name(device_name)}. Set --device cpu, "
            "or run: pip install --force-reinstall torch torchaudio --index-url https://download.pytorch.org/whl/cu126"
        )


def _supports_precision(device: torch.device, precision: str) -> bool:
    if precision == "int8":
        return has_onednn(device)
    if precision == "fp16":
        return device.type != "cpu"
    return precision in DTYPES


def _select_float_precision(device: torch.device) -> str:
    return "bf16" if has_native_bf16(device) else "fp32"


def get_gpu_memory_bytes(device: torch.device) -> float:
    """Return how many bytes of the GPU `device` this process may allocate."""
    return torch.cuda.get_device_properties(device).total_memory * torch.cuda.get_per_process_memory_fraction(device)


@contextmanager
def set_default_environment(**variables: str) -> Iterator[None]:
    """Set those environment `variables` that are unset, until exit. Some library options exist only in this form."""
    added_names = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in added_names})
    try:
        yield
    finally:
        for name in added_names:
            os.environ.pop(name, None)


def configure_allocator() -> None:
    """Make glibc reuse large freed blocks, instead of unmapping them and taking page faults again.

    This affects the whole process, so commands call it and the Python API does not.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
