"""The precision that `auto` selects."""

from speechbrain_ser.models.runtime import Runtime


def test_cpu_without_bf16_defaults_to_fp32(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert Runtime.select("cpu").precision == "fp32"
