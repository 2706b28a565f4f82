"""How training and the Python API depend on, and change, the state of their process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from speechbrain_ser.training.ridge import search
from tests.support.common import PAPER_RECIPE, SAMPLE_DIRECTORY, run_cli

SCRIPT = """
import ctypes, json, logging, os, sys, torch, transformers

def read_state():
    return {
        "environment": dict(os.environ),
        "thread_count": torch.get_num_threads(),
        "path": list(sys.path),
        "matmul_tf32": torch.backends.cuda.matmul.allow_tf32,
        "cudnn_tf32": torch.backends.cudnn.allow_tf32,
        "verbosity": transformers.logging.get_verbosity(),
        "progress_bars": transformers.logging.is_progress_bar_enabled(),
        "handler_count": len(logging.root.handlers),
    }

def record_library(self, name, *arguments, **options):
    library_names.append(name)
    original_init(self, name, *arguments, **options)

transformers.Wav2Vec2Model, transformers.FlaubertModel  # trigger the lazy imports
state_before = read_state()
library_names = []
original_init = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = record_library

from speechbrain_ser import EmotionClassifier

EmotionClassifier(sys.argv[1], device="cpu").classify_file(sys.argv[2], start=2.6, stop=4.3, channel=0)
print(json.dumps({"before": state_before, "after": read_state(), "opened_libc": None in library_names}))
"""


def test_srun_rank_does_not_shard_data(tiny_overrides, fusion_run, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "3")
    run_cli("train", PAPER_RECIPE, **tiny_overrides, folds=1, output_folder="run")
    assert Path("run/predictions.csv").read_bytes() == (fusion_run / "fold_1/predictions.csv").read_bytes()


def test_ridge_fit_disables_tf32(tiny_overrides, monkeypatch):
    tf32_flags = set()
    create_solver = search.create_solver

    def record_tf32_flags(*arguments):
        tf32_flags.add((torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32))
        return create_solver(*arguments)

    monkeypatch.setattr(search, "create_solver", record_tf32_flags)
    torch.backends.cuda.matmul.allow_tf32 = True  # as importing SpeechBrain sets them
    torch.backends.cudnn.allow_tf32 = True
    run_cli("train", "recipes/custom/speech/recommended.yaml", **tiny_overrides, folds=1)
    assert tf32_flags == {(False, False)}


def test_cpu_inference_keeps_process_state(tiny_overrides):
    run_cli(
        "train",
        PAPER_RECIPE,
        **tiny_overrides,
        speech_pooling="!new:speechbrain.nnet.pooling.StatisticsPooling",
        folds=1,
        asr_model="openai/whisper-tiny",
        output_folder="run",
    )
    environment = {name: value for name, value in os.environ.items() if name != "SB_DISABLE_QUIRKS"}
    command = [sys.executable, "-c", SCRIPT, "run/model", SAMPLE_DIRECTORY / "synthetic_01.flac"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout)
    assert result["after"] == result["before"]
    assert not result["opened_libc"]
