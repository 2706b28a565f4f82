"""The exit status and the error messages of jobs in other processes."""

import os
from functools import partial

import pytest

from speechbrain_ser.jobs.launch import FinalizerJob
from speechbrain_ser.jobs.processes import run_on_local_gpus

EXHAUST_MEMORY = partial(bytearray, 1 << 60)  # picklable; raises MemoryError without allocating


def test_local_job_gives_the_command_advice(capfd):
    assert not run_on_local_gpus([EXHAUST_MEMORY], command="transcribe")
    assert "--beams" in capfd.readouterr().err


def test_finalizer_gives_the_command_advice(capsys):
    with pytest.raises(SystemExit) as exit_info:
        FinalizerJob(EXHAUST_MEMORY, command="transcribe")()
    assert exit_info.value.code == 1
    assert "--beams" in capsys.readouterr().err


def test_failed_job_does_not_cancel_the_next(tmp_path):
    jobs = [partial(os.rmdir, tmp_path / "missing"), partial(os.mkdir, tmp_path / "created")]
    assert not run_on_local_gpus(jobs, command="train")
    assert (tmp_path / "created").is_dir()
