"""Asserting that a command fails before it runs a model."""

import pytest


def forbid_inference(monkeypatch):
    """Use `monkeypatch` to fail the test if any segment or call is classified from now on."""

    def fail_test(*_arguments, **_keywords):
        pytest.fail("Inference started before the input was rejected.")

    monkeypatch.setattr("speechbrain_ser.inference.batch.classify_segments", fail_test)
    monkeypatch.setattr("speechbrain_ser.analysis.pipeline.CallPipeline.run", fail_test)
