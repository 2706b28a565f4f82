"""When a model uses int8, and which libraries `predict` imports."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.models.kernels.capabilities import has_onednn
from tests.support.common import read_metrics, run_cli

LIST_IMPORTS_PROGRAM = """
import sys
from speechbrain_ser.cli import main
exit_status = main()
print(*sys.modules)
sys.exit(exit_status)
"""


@pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="int8 needs an x86 CPU")
@pytest.mark.parametrize(
    ("recipe_group", "encoder_name", "case_overrides", "expect_int8"),
    [
        ("fusion", "whisper", {}, True),
        ("fusion", "whisper", {"late_fusion": True}, True),
        ("speech", "whisper", {"precision": "fp32"}, False),
        ("speech", "whisper", {"speech_mode": "conv_frozen"}, False),
        ("speech", "hubert", {}, False),
        ("speech", "hubert", {"precision": "int8"}, True),
    ],
)
def test_inference_uses_int8_if_training_did(
    tiny_overrides, encoders, recipe_group, encoder_name, case_overrides, expect_int8
):
    overrides = tiny_overrides | {"speech_encoder": encoders[encoder_name], "precision": "auto", "device": "cpu"}
    overrides |= case_overrides
    run_cli("train", f"recipes/custom/{recipe_group}/recommended.yaml", **overrides, folds=1, output_folder="run")
    assert (read_metrics(Path("run"))["precision"] == "int8") == expect_int8
    assert (EmotionClassifier("run/fold_1/model", "cpu").runtime.precision == "int8") == expect_int8


def test_whisper_prediction_avoids_slow_imports(speech_run, table):
    arguments = ["predict", speech_run / "model", table, "--output", "predictions.csv"]
    output = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS_PROGRAM, *arguments], text=True)
    imported_modules = set(output.split())
    assert Path("predictions.csv").is_file()
    assert "torch" in imported_modules
    assert imported_modules.isdisjoint({"transformers", "speechbrain", "sympy", "sklearn"})
