"""On preemption Slurm sends SIGTERM and then SIGUSR2. A job must survive the first, so that submitit requeues it."""

import signal
from types import SimpleNamespace

import pytest
from submitit.core.job_environment import SignalHandler

from speechbrain_ser.jobs.launch import FinalizerJob
from speechbrain_ser.training.checkpoint import defer_interrupts


@pytest.fixture
def submitit_handler():
    """Install the SIGTERM handler that submitit installs in a job."""
    handler = SignalHandler(SimpleNamespace(), SimpleNamespace(), SimpleNamespace()).bypass
    previous_handler = signal.signal(signal.SIGTERM, handler)
    yield handler
    signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.usefixtures("submitit_handler")
def test_training_on_slurm_ignores_sigterm():
    with defer_interrupts() as stop_requested:
        signal.raise_signal(signal.SIGTERM)
    assert not stop_requested.is_set()


def test_local_training_stops_on_sigterm():
    with defer_interrupts() as stop_requested:
        signal.raise_signal(signal.SIGTERM)
    assert stop_requested.is_set()


def test_finalizer_on_slurm_ignores_sigterm(submitit_handler):
    completed_steps = []

    def collect_results():
        signal.raise_signal(signal.SIGTERM)
        completed_steps.append("collect")

    FinalizerJob(collect_results)()
    assert completed_steps == ["collect"]
    assert signal.getsignal(signal.SIGTERM) == submitit_handler
