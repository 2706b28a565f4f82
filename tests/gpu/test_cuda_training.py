"""Training on CUDA. With a GPU, the other tests run on it too, since `device` is `auto`.

These tests have not been run on a GPU yet. Their tolerances derive from bf16 on a CPU.
"""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from speechbrain_ser import cli
from speechbrain_ser.models.encoders import transformer
from speechbrain_ser.training.brain import EmotionBrain
from tests.support.common import PAPER_RECIPE, build_arguments, run_cli
from tests.support.interrupts import has_same_predictions, interrupt_at
from tests.support.model_kinds import MODEL_KINDS
from tests.support.models import build_test_model, compute_gradients
from tests.support.tiny_encoders import SPEECH_ENCODERS

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
# On a CPU, bf16 changes these models' probabilities by at most 0.015. The 16-bit tolerance is twice that.
PROBABILITY_TOLERANCES = {"fp32": 1e-3, "auto": 0.03, "fp16": 0.03}


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize(("precision", "tolerance"), PROBABILITY_TOLERANCES.items())
def test_cpu_reproduces_gpu_predictions(tiny_overrides, encoders, kind, precision, tolerance):
    recipe, speech_name, text_name, kind_overrides = MODEL_KINDS[kind]
    overrides = tiny_overrides | {"precision": precision, "device": "cuda", "folds": 1}
    modalities = []
    for modality, name in {"speech": speech_name, "text": text_name}.items():
        if name is not None:
            modalities.append(modality)
            overrides[f"{modality}_encoder"] = encoders[name]
    run_cli("train", recipe, **overrides | kind_overrides, modalities=modalities or "speech", output_folder="run")
    command = ["predict", "run/fold_1/model", "run/manifests/fold_1/test.csv", "--keep_non_speech"]
    run_cli(*command, device="cpu", precision="fp32", output="cpu.csv")
    expected = pd.read_csv("run/predictions.csv").filter(regex="^p_")
    actual = pd.read_csv("cpu.csv").filter(regex="^p_")
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("precision", PROBABILITY_TOLERANCES)
@pytest.mark.parametrize(
    "overrides", [{}, {"speech_mode": "full", "text_mode": "full"}, {"batch_size": 2, "grad_accumulation_factor": 2}]
)
def test_interrupted_run_resumes_exactly(tiny_overrides, monkeypatch, precision, overrides):
    overrides = tiny_overrides | overrides | {"precision": precision}
    command = build_arguments("train", PAPER_RECIPE, **overrides, device="cuda", folds=1)
    run_cli(*command, output_folder="uninterrupted")
    interrupt_at(monkeypatch, 2, 1)
    assert cli.main([*command, "--output_folder=run"]) == 130
    run_cli(*command, output_folder="run")
    assert has_same_predictions("run", Path("uninterrupted"))


@pytest.mark.parametrize("name", SPEECH_ENCODERS)
@pytest.mark.parametrize("mode", ["conv_frozen", "top_layers", "full"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 0.05)])
def test_gradients_match_cpu(encoders, name, mode, precision, tolerance):
    torch.backends.cudnn.allow_tf32 = False  # as in training
    torch.backends.cuda.matmul.allow_tf32 = False
    model = build_test_model(modalities="speech", speech_encoder=encoders[name], speech_mode=mode, speech_dropout=0.0)
    duration_batches = [[1], [0.5, 1.2], [31, 0.1, 2]]  # 31 s is two windows
    expected = compute_gradients(model, duration_batches, "cpu")
    actual = compute_gradients(model, duration_batches, "cuda", precision)
    assert (actual - expected).norm() < tolerance * expected.norm()


def test_oversized_batch_is_recomputed(encoders, monkeypatch):
    model = build_test_model(modalities="speech", speech_encoder=encoders["w2v2_layer"], speech_mode="full")
    forward_hook = mock.Mock(return_value=None)
    model.branches[0].encoder.layers[0].register_forward_pre_hook(forward_hook)
    expected = compute_gradients(model, [[1, 2]], "cuda")
    monkeypatch.setattr(transformer, "get_gpu_memory_bytes", lambda _: 1e6)
    torch.testing.assert_close(compute_gradients(model, [[1, 2]], "cuda"), expected)
    assert forward_hook.call_count == 1 + 2  # one pass without recomputation, and two with it


def test_fold_releases_its_memory(tiny_overrides, monkeypatch):
    allocated_bytes = []
    original_fit_fold = EmotionBrain.fit_fold

    def fit_fold(brain, *arguments):
        allocated_bytes.append(torch.cuda.memory_allocated())
        return original_fit_fold(brain, *arguments)

    monkeypatch.setattr(EmotionBrain, "fit_fold", fit_fold)
    run_cli("train", PAPER_RECIPE, **tiny_overrides, device="cuda")
    assert allocated_bytes[1] == allocated_bytes[2]


def test_out_of_memory_error_names_batch_size(tiny_overrides, monkeypatch, run_cli_expecting_error):
    monkeypatch.setattr(EmotionBrain, "compute_forward", lambda *_: torch.empty(1 << 40, device="cuda"))
    assert "lower batch_size" in run_cli_expecting_error("train", PAPER_RECIPE, **tiny_overrides, device="cuda")
