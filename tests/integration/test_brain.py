"""The training loop: epochs, gradients, learning rates and the content of checkpoints."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

from speechbrain_ser import cli
from speechbrain_ser.jobs.error_reporting import EXIT_INTERRUPTED
from speechbrain_ser.training import EmotionBrain
from speechbrain_ser.training.checkpoint import AtomicCheckpointer
from tests.support.common import PAPER_RECIPE, build_arguments, read_metrics, run_cli
from tests.support.interrupts import interrupt_at
from tests.support.training_runs import read_probabilities

SGD = "!name:torch.optim.SGD"
SCHEDULERS = "speechbrain.nnet.schedulers"
GROUPED_OPTIMIZER_SOURCE = """
import torch

def create_optimizer(groups, lr):
    first, *others = groups[0]["params"]
    return torch.optim.SGD([{"params": [first], "lr": lr / 10}, {"params": others}], lr=lr)
"""


@pytest.fixture
def speech_overrides(tiny_overrides):
    return tiny_overrides | {"folds": 1, "modalities": "speech"}


@pytest.fixture
def recorded_rates(monkeypatch):
    """Replace SGD's step, and return the learning rates of its parameter groups at each step."""
    rates = []

    def record_rates(optimizer):
        rates.append([group["lr"] for group in optimizer.param_groups])

    monkeypatch.setattr(torch.optim.SGD, "step", record_rates)
    return rates


@pytest.fixture
def recorded_gradients(monkeypatch):
    """Replace SGD's step, and return the flattened gradient at each step."""
    gradients = []

    def record_gradient(optimizer):
        parameters = optimizer.param_groups[0]["params"]
        gradients.append(
            torch.cat([parameter.grad.flatten() for parameter in parameters if parameter.grad is not None])
        )

    monkeypatch.setattr(torch.optim.SGD, "step", record_gradient)
    return gradients


def inject_nan_loss(monkeypatch, steps):
    """Make the training loss NaN at `steps` of every epoch."""
    compute_objectives = EmotionBrain.compute_objectives

    def compute_nan_objectives(self, predictions, batch, stage):
        loss = compute_objectives(self, predictions, batch, stage)
        return loss * math.nan if self.model.training and self.step in steps else loss

    monkeypatch.setattr(EmotionBrain, "compute_objectives", compute_nan_objectives)


def test_best_epoch_is_scored(tiny_overrides):
    overrides = tiny_overrides | {"number_of_epochs": 6, "lr": 0.05, "schedule": "constant"}
    run_cli("train", PAPER_RECIPE, **overrides, output_folder="run")
    folds = read_metrics(Path("run"))["per_fold"]
    assert any(fold["choices"]["best_epoch"] < 6 for fold in folds)
    for fold in folds:
        assert fold["valid_ua"] == pytest.approx(max(epoch["valid_ua"] for epoch in fold["history"]))


def test_final_model_is_the_best_fold(tiny_overrides):
    run_cli("train", PAPER_RECIPE, **tiny_overrides, lr=0.003, output_folder="run")
    metrics = read_metrics(Path("run"))
    valid_scores = [fold["valid_ua"] for fold in metrics["per_fold"]]
    best_fold_number = 1 + np.argmax(valid_scores)
    assert len(set(valid_scores)) > 1
    assert metrics["final_model_fold"] == best_fold_number
    assert Path("run/model/trained.safetensors").samefile(f"run/fold_{best_fold_number}/model/trained.safetensors")


def test_debug_limits_the_epochs(tiny_overrides):
    overrides = tiny_overrides | {"number_of_epochs": 50}
    run_cli("train", PAPER_RECIPE, "--debug", "--device", "cpu", **overrides, folds=1, output_folder="run")
    metrics = read_metrics(Path("run"))
    assert len(metrics["per_fold"][0]["history"]) == 2
    assert "debug" in metrics["notes"][-1]


@pytest.fixture(scope="module")
def checkpoint_states(tiny_overrides, tmp_path_factory):
    """Return the Brain's state at each checkpoint of two epochs with 5 batches, in accumulation groups of 3."""
    states = []

    def record_state(checkpointer, name):
        states.append(checkpointer.recoverables["brain"].state_dict())

    overrides = tiny_overrides | {"folds": 1, "batch_size": 4, "grad_accumulation_factor": 3}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(AtomicCheckpointer, "replace_checkpoint", record_state)
        run_cli("train", PAPER_RECIPE, **overrides, output_folder=tmp_path_factory.mktemp("accumulation") / "run")
    return states


def test_partial_accumulation_group_is_applied(checkpoint_states):
    assert [state["steps"] for state in checkpoint_states] == [2, 4]


def test_checkpoint_omits_frozen_weights(checkpoint_states):
    weight_names = checkpoint_states[0]["weights"]
    assert not any("feature_extractor" in name for name in weight_names)
    assert not any(name.startswith("branches.1") for name in weight_names)


def test_one_nonfinite_step_is_skipped(tiny_overrides, monkeypatch):
    inject_nan_loss(monkeypatch, steps={2})
    run_cli("train", PAPER_RECIPE, **tiny_overrides, folds=1, output_folder="run")
    assert np.isfinite(read_probabilities("run")).all(axis=None)


def test_repeated_nonfinite_steps_stop_the_run(tiny_overrides, monkeypatch, run_cli_expecting_error):
    inject_nan_loss(monkeypatch, steps={1, 2, 3})
    assert "no longer finite" in run_cli_expecting_error("train", PAPER_RECIPE, **tiny_overrides, folds=1)


def test_out_of_memory_error_names_batch_size(tiny_overrides, monkeypatch, run_cli_expecting_error):
    monkeypatch.setattr(EmotionBrain, "compute_forward", lambda *_: torch.empty(1 << 55))
    assert "lower batch_size" in run_cli_expecting_error("train", PAPER_RECIPE, **tiny_overrides)


def test_gradients_are_clipped(tiny_overrides, recorded_gradients):
    run_cli("train", PAPER_RECIPE, **tiny_overrides, optimizer=SGD, max_grad_norm=0.01, folds=1)
    norms = [gradient.norm().item() for gradient in recorded_gradients]
    assert norms == pytest.approx([0.01] * 6, rel=1e-3)


def test_accumulation_equals_one_large_batch(speech_overrides, recorded_gradients):
    overrides = speech_overrides | {
        "speech_mode": "frozen",
        "number_of_epochs": 1,
        "dropout": 0,
        "optimizer": SGD,
        "max_grad_norm": 1e9,
    }
    run_cli("train", PAPER_RECIPE, **overrides, batch_size=18)
    # One accumulation group of 5 batches, one of which has only 2 clips.
    run_cli("train", PAPER_RECIPE, **overrides, batch_size=4, grad_accumulation_factor=8)
    expected_gradient, accumulated_gradient = recorded_gradients
    assert expected_gradient.norm() > 0.01
    torch.testing.assert_close(accumulated_gradient, expected_gradient)


@pytest.mark.parametrize(
    ("scheduler", "expected_rates"),
    [
        # 18 clips make 3 steps in each epoch. The first of the 6 steps warms up, and the others decay by fifths.
        (f"!name:{SCHEDULERS}.LinearWarmupScheduler {{initial_value: 0.1}}", [0.05, 0.1, 0.08, 0.06, 0.04, 0.02]),
        (f"!new:{SCHEDULERS}.LinearScheduler [0.1, 0.02, 2]", [0.1] * 3 + [0.02] * 3),
        (f"!new:{SCHEDULERS}.NoamScheduler [0.1, 1]", [0.1 / step**0.5 for step in range(1, 7)]),
        ("null", [0.1] * 6),
    ],
)
def test_scheduler_restarts_in_each_fold(speech_overrides, recorded_rates, scheduler, expected_rates):
    overrides = speech_overrides | {"optimizer": f"{SGD} {{lr: 0.1}}", "lr_annealing": scheduler, "folds": "[1, 2]"}
    run_cli("train", PAPER_RECIPE, **overrides)
    assert [rates[0] for rates in recorded_rates] == pytest.approx(expected_rates * 2)


def test_resumed_run_keeps_lr_ratios(speech_overrides, recorded_rates, monkeypatch):
    Path("grouped.py").write_text(GROUPED_OPTIMIZER_SOURCE)
    overrides = speech_overrides | {"lr": 0.1, "optimizer": "!name:grouped.create_optimizer {lr: 0.1}"}
    arguments = build_arguments("train", PAPER_RECIPE, **overrides, output_folder="run")
    interrupt_at(monkeypatch, 2, 1)
    assert cli.main(arguments) == EXIT_INTERRUPTED
    run_cli(*arguments)
    expected_rates = [[rate / 10, rate] for rate in (0.05, 0.1, 0.08, 0.06, 0.04, 0.02)]
    np.testing.assert_allclose(recorded_rates, expected_rates)
