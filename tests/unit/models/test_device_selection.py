"""Device selection on hardware that the test machine lacks."""

import platform

import pytest
import torch
from torch._subclasses import FakeTensorMode

from speechbrain_ser import InputError
from speechbrain_ser.models.kernels.onednn import prepack_weights
from speechbrain_ser.models.runtime import Runtime


@pytest.fixture
def four_gpus(monkeypatch):
    """Answer torch's CUDA queries for four Ampere GPUs. Fake tensors have real devices, and need no driver."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    with FakeTensorMode():
        yield


@pytest.fixture(autouse=True)
def _enable_tf32():
    """Enable both TF32 flags during the test. `monkeypatch` cannot restore these dynamic attributes."""
    original_cudnn_flag = torch.backends.cudnn.allow_tf32
    original_matmul_flag = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = True
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cudnn.allow_tf32 = original_cudnn_flag
    torch.backends.cuda.matmul.allow_tf32 = original_matmul_flag


@pytest.mark.parametrize("variable", ["LOCAL_RANK", "SLURM_LOCALID"])
@pytest.mark.parametrize(("device", "expected_index"), [("cuda", 2), ("cuda:1", 1)])
def test_local_rank_selects_default_gpu(four_gpus, monkeypatch, variable, device, expected_index):
    monkeypatch.setenv(variable, "2")
    assert Runtime.select(device, "fp32").device == torch.device("cuda", expected_index)


@pytest.mark.parametrize("variable", ["LOCAL_RANK", "SLURM_LOCALID"])
def test_unsupported_gpu_error_names_install_command(four_gpus, monkeypatch, variable):
    """The message also shows that `auto` selects the GPU of the local rank."""
    monkeypatch.setenv(variable, "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"Tesla V100 at {device}")
    with pytest.raises(InputError, match=r"no kernels for the Tesla V100 at cuda:2.*torchaudio --index-url .*cu126"):
        Runtime.select("auto", "fp32")


def test_cuda_disables_only_cudnn_tf32(four_gpus):
    Runtime.select("cuda", "fp32")
    assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


def test_cpu_leaves_tf32_enabled():
    Runtime.select("cpu", "fp32")
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


def test_apple_silicon_never_calls_onednn(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    assert prepack_weights(torch.nn.Linear(4, 4), Runtime.select("cpu", "bf16")) == []
