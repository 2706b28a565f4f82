"""Queries of the instructions and kernels that a device supports."""

import os
import platform

import torch

BF16_ISA_NAMES = ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10")  # substrings of ONEDNN_MAX_CPU_ISA


def has_onednn(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU on which torch can use oneDNN."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def has_onednn_bf16() -> bool:
    """Return whether oneDNN has bf16 kernels, native or emulated, for this CPU."""
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` computes in bf16 without emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    is_allowed = any(name in max_isa for name in BF16_ISA_NAMES)
    return device.type == "cpu" and is_allowed and torch.cpu._is_avx512_bf16_supported()
