"""Training in several processes: torchrun, the local launcher, and the jobs submitted to Slurm."""

import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.common import PAPER_RECIPE, REPOSITORY_ROOT, build_arguments, run_cli
from tests.support.forked_python import FORK_SERVER_CONTEXT, ForkedPython
from tests.support.interrupts import has_same_predictions
from tests.support.training_runs import SPEECH_RECIPE

TRAIN_SCRIPT = REPOSITORY_ROOT / "train.py"
# Runs the CLI, whose jobs use the start method in the first argument.
START_METHOD_SCRIPT = """
import multiprocessing, sys
from speechbrain_ser.cli import main

context = multiprocessing.get_context(sys.argv[1])
multiprocessing.get_context = lambda _: context
sys.exit(main(sys.argv[2:]))
"""


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def parse_dependency(script):
    """Return the value of `--dependency` in an sbatch `script`, or "" if it has none."""
    return "".join(re.findall(r"after\w+:\S+", script))


def run_torchrun(arguments):
    """Run `python *arguments` as two ranks, and return a list with torchrun's result."""
    torchrun_options = {"nproc_per_node": 2, "master_addr": "127.0.0.1", "master_port": find_free_port()}
    command = build_arguments(sys.executable, "-m", "torch.distributed.run", **torchrun_options) + arguments
    return [subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})]


def run_forked_ranks(arguments):
    """Run `python *arguments` as two ranks with torchrun's environment variables, and return their results."""
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    with (
        ForkedPython(*arguments, **environment, RANK=0, LOCAL_RANK=0) as first_rank,
        ForkedPython(*arguments, **environment, RANK=1, LOCAL_RANK=1) as second_rank,
    ):
        return [first_rank.wait(timeout=300), second_rank.wait(timeout=60)]


@pytest.mark.parametrize(
    ("run_ranks", "recipe_arguments"),
    [(run_torchrun, [PAPER_RECIPE]), (run_forked_ranks, ["hparams/fine_tuning.yaml", "--speech_depth_tolerance=99"])],
)
def test_torchrun_scores_each_segment_once(tiny_overrides, fusion_run, run_ranks, recipe_arguments):
    arguments = build_arguments(TRAIN_SCRIPT, *recipe_arguments, **tiny_overrides, device="cpu", output_folder="run")
    results = run_ranks(arguments)
    for result in results:
        assert result.returncode == 0, result.stderr
    assert sum(result.stdout.count("Report: ") for result in results) == 1
    assert sum(result.stderr.count("Fold 3: validation") for result in results) == 1
    assert pd.read_csv("run/predictions.csv")["ID"].equals(pd.read_csv(fusion_run / "predictions.csv")["ID"])


def test_local_launcher_equals_one_process(tiny_overrides, encoders, speech_run, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: FORK_SERVER_CONTEXT)
    overrides = tiny_overrides | {"speech_encoder": encoders["whisper"], "folds": 2}
    run_cli("train", SPEECH_RECIPE, **overrides, launcher="local", output_folder="run")
    assert has_same_predictions("run", speech_run / "fold_2")


# The launcher uses "spawn", with which every job imports the libraries again.
@pytest.mark.parametrize(("signal_number", "start_method"), [(signal.SIGTERM, "fork"), (signal.SIGKILL, "spawn")])
def test_local_jobs_stop_with_the_launcher(tiny_overrides, signal_number, start_method):
    overrides = tiny_overrides | {"number_of_epochs": 100_000, "launcher": "local", "folds": 1, "output_folder": "run"}
    arguments = build_arguments("train", PAPER_RECIPE, **overrides)
    with ForkedPython("-c", START_METHOD_SCRIPT, start_method, *arguments) as launcher:
        next(line for line in launcher.stderr if line.startswith("epoch 2"))
        os.kill(launcher.pid, signal_number)
        # The jobs inherit the pipe, so it closes only when all of them have exited.
        error_output = launcher.wait(timeout=60).stderr
    assert "Interrupted" in error_output
    assert list(Path("run/fold_1/save").glob("CKPT*"))


def test_slurm_summary_waits_for_parallel_seeds(tiny_overrides, read_submitted_scripts):
    run_cli("train", PAPER_RECIPE, **tiny_overrides, seeds=2, launcher="slurm")
    dependencies = [parse_dependency(script) for script in read_submitted_scripts()]
    assert dependencies == ["", "afterok:100", "afterok:101", "", "afterok:103", "afterok:104", "afterany:102:105"]


def test_slurm_keys_reach_every_job(tiny_overrides, read_submitted_scripts):
    slurm_keys = {"slurm_partition": "gpu", "slurm_gres": "gpu:1", "slurm_time": 90, "slurm_setup": "module load cuda"}
    run_cli("train", PAPER_RECIPE, **tiny_overrides, late_fusion=True, launcher="slurm", **slurm_keys)
    scripts = read_submitted_scripts()
    assert len(scripts) == 9
    for expected_text in ("--partition=gpu", "--gres=gpu:1", "--time=90", "\nmodule load cuda\n"):
        assert all(expected_text in script for script in scripts)


def test_slurm_fusion_waits_for_its_members(tiny_overrides, read_submitted_scripts):
    run_cli("train", PAPER_RECIPE, **tiny_overrides, late_fusion=True, launcher="slurm")
    scripts = read_submitted_scripts()
    # Each run has three stages: the cache, the folds and the aggregation.
    dependencies = [parse_dependency(script) for script in scripts]
    assert dependencies[:3] == ["", "afterok:100", "afterok:101"]  # speech
    assert dependencies[3:6] == ["", "afterok:103", "afterok:104"]  # text
    assert dependencies[6:] == ["afterok:102:105", "afterok:106", "afterok:107"]  # fusion
    assert ["--array=0-2" in script for script in scripts] == [False, True, False] * 3
