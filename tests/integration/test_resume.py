"""Resuming `train` after a kill, a signal or a disk error, and sharing a run among processes."""

import errno
import os
import random
import signal
from pathlib import Path

import pytest

from speechbrain_ser import cli
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.jobs.error_reporting import EXIT_INTERRUPTED
from speechbrain_ser.training.model_trainer import ModelTrainer
from tests.support.common import PAPER_RECIPE, REPOSITORY_ROOT, build_arguments, run_cli
from tests.support.forked_python import ForkedPython, run_forked_python
from tests.support.interrupts import has_same_predictions, interrupt_at

# Runs the CLI, which sends SIGKILL to itself just before the nth rename onto a path that contains a pattern.
KILL_BEFORE_WRITE_SCRIPT = """
import itertools, os, signal, sys
from speechbrain_ser.cli import main

pattern, fatal_write_number, *arguments = sys.argv[1:]
write_numbers = itertools.count(1)
replace = os.replace

def replace_or_kill(source, destination):
    if pattern in str(destination) and next(write_numbers) == int(fatal_write_number):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, destination)

os.replace = replace_or_kill
main(arguments)
"""


@pytest.fixture
def train_arguments(tiny_overrides):
    """Return the arguments that repeat `fusion_run` in the directory "run"."""
    return build_arguments("train", PAPER_RECIPE, **tiny_overrides, output_folder="run")


@pytest.fixture
def default_sigint_handler():
    """Install Python's SIGINT handler, since a background job starts with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_kills_during_writes_change_nothing(fusion_run, train_arguments):
    arguments = [*train_arguments, "--cache_folder=cache"]
    generator = random.Random(0)
    fatal_write_numbers = {"features": generator.randint(2, 60), "CKPT": generator.randint(2, 4), "fold.json": 1}
    for pattern, write_number in fatal_write_numbers.items():
        result = run_forked_python("-c", KILL_BEFORE_WRITE_SCRIPT, pattern, write_number, *arguments)
        assert result.returncode == -signal.SIGKILL, result.stderr
    run_cli(*arguments)
    assert has_same_predictions("run", fusion_run)
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_mid_epoch_resumes_exactly(fusion_run, train_arguments, monkeypatch, capsys, signal_number):
    interrupt_at(monkeypatch, 2, 1, signal_number)
    assert cli.main(train_arguments) == EXIT_INTERRUPTED
    assert "Traceback" not in capsys.readouterr().err
    run_cli(*train_arguments)
    assert "Resuming at epoch 2, step 1" in capsys.readouterr().err
    assert has_same_predictions("run", fusion_run)


def test_corrupt_checkpoint_restarts_its_fold(fusion_run, train_arguments, monkeypatch, capsys):
    interrupt_at(monkeypatch, 2, 1)
    assert cli.main(train_arguments) == EXIT_INTERRUPTED
    (checkpoint_path,) = Path("run/fold_1/save").glob("CKPT*/brain.ckpt")
    content = bytearray(checkpoint_path.read_bytes())
    offset = len(content) // 2
    content[offset : offset + 500] = b"\x55" * 500
    checkpoint_path.write_bytes(content)
    run_cli(*train_arguments)
    assert f"{checkpoint_path.parent.name} is corrupt" in capsys.readouterr().err
    assert has_same_predictions("run", fusion_run)


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS])
def test_disk_error_keeps_finished_folds(fusion_run, train_arguments, monkeypatch, run_cli_expecting_error, error_code):
    replace = os.replace

    def replace_or_fail(source, destination):
        if "fold_2/predictions" in str(destination):
            raise OSError(error_code, os.strerror(error_code), str(destination))
        replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_or_fail)
        assert os.strerror(error_code) in run_cli_expecting_error(*train_arguments)
    assert Run(Path("run")).is_fold_finished(1)
    assert not Path("run/metrics.json").exists()
    run_cli(*train_arguments)
    assert has_same_predictions("run", fusion_run)


def test_concurrent_workers_train_each_fold_once(fusion_run, tiny_overrides):
    arguments = build_arguments(PAPER_RECIPE, **tiny_overrides, cache_folder="cache", output_folder="run")
    workers = [ForkedPython(REPOSITORY_ROOT / "train.py", *arguments) for _ in range(2)]
    results = [worker.wait() for worker in workers]
    log_text = "".join(result.stderr for result in results)
    assert [result.returncode for result in results] == [0, 0]
    assert has_same_predictions("run", fusion_run)
    assert [log_text.count(f"Fold {fold_number} of 3") for fold_number in (1, 2, 3)] == [1, 1, 1]


def test_finished_run_loads_no_model(fusion_run, tiny_overrides, monkeypatch):
    monkeypatch.setattr(ModelTrainer, "__init__", lambda *_: pytest.fail("A model was loaded."))
    modification_time = (fusion_run / "metrics.json").stat().st_mtime_ns
    run_cli("train", PAPER_RECIPE, **tiny_overrides, output_folder=fusion_run, asr_model="openai/whisper-tiny")
    assert (fusion_run / "metrics.json").stat().st_mtime_ns == modification_time
