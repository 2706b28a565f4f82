"""`SchedulerAdapter` with each of SpeechBrain's schedulers."""

import pytest
import torch
from speechbrain.nnet import schedulers

from speechbrain_ser import InputError
from speechbrain_ser.training.checkpoint import AtomicCheckpointer
from speechbrain_ser.training.scheduler import SchedulerAdapter

# For each scheduler: its arguments, and its rate at four steps when an epoch has one step and the loss always rises.
SCHEDULES = {
    "LinearWarmupScheduler": ((0.1, 2, 6), [0.05, 0.1, 0.075, 0.05]),
    "WarmAndExpDecayLRSchedule": ((0.1, 2, 3), [0, 0.05, 0.1, 0.01]),
    "NoamScheduler": ((0.1, 1), [0.1, 0.1 / 2**0.5, 0.1 / 3**0.5, 0.05]),
    "NoamIntervalScheduler": ((0.1, 1, [3], [0.5]), [0.1, 0.1 / 2**0.5, 0.1 / 3**0.5, 0.025]),
    "LinearNoamScheduler": ((0.1, 2, 1), [0.05, 0.1, 0.1, 0.2 / 3]),
    "CyclicCosineScheduler": ((1, None, 3), [0.1, 0.075, 0.01875, 0]),
    "CyclicLRScheduler": ((0.1, 0.3, 2), [0.2, 0.3, 0.2, 0.1]),
    "IntervalScheduler": (([{"steps": 2, "lr": 0.02}],), [0.1, 0.02, 0.02, 0.02]),
    "InverseSquareRootScheduler": ((1,), [1, 2**-0.5, 3**-0.5, 0.5]),
    "WarmCoolDecayLRSchedule": ((0.1, 2, 1, 9, 0.5, 1), [0.05, 0.1, 0.05, 0.025]),
    "TriStageLRSchedule": ((0.1, 2, 1, 1, 4, 0, 0.5), [0.05, 0.1, 0.1, 0.05]),
    "NewBobScheduler": ((0.1,), [0.1, 0.1, 0.05, 0.025]),
    "LinearScheduler": ((0.1, 0.04, 4), [0.1, 0.08, 0.06, 0.04]),
    "StepScheduler": ((0.1,), [0.1, 0.05, 0.05, 0.025]),
    "ReduceLROnPlateau": ((0, 0.5, 0, 1), [0.1, 0.1, 0.05, 0.025]),
}


def create_adapter(scheduler, initial_rates):
    groups = [{"params": [torch.nn.Parameter(torch.zeros(1))], "lr": rate} for rate in initial_rates]
    return SchedulerAdapter(scheduler, torch.optim.SGD(groups), step_count=4, warmup_fraction=0, base_lr=0.1)


def get_rates(adapter):
    return [group["lr"] for group in adapter.optimizer.param_groups]


@pytest.mark.parametrize("resumes_each_step", [False, True])
@pytest.mark.parametrize("class_name", SCHEDULES)
def test_scheduler_keeps_lr_ratios(class_name, resumes_each_step, tmp_path):
    scheduler_arguments, expected_rates = SCHEDULES[class_name]
    for step, expected_rate in enumerate(expected_rates, start=1):
        if step == 1 or resumes_each_step:
            scheduler = getattr(schedulers, class_name)(*scheduler_arguments)
            adapter = create_adapter(scheduler, [0.01, 0.1, 0.3, 0])
            recoverables = {"optimizer": adapter.optimizer, "lr_annealing": scheduler}
            checkpointer = AtomicCheckpointer(tmp_path / "save", recoverables)
            checkpointer.load_latest_checkpoint()
        adapter.update_before_step(step)
        assert get_rates(adapter) == pytest.approx([expected_rate / 10, expected_rate, 3 * expected_rate, 0])
        adapter.update_after_epoch(step, loss=step)
        checkpointer.replace_checkpoint(str(step))


def test_largest_rate_replaces_unused_base_lr():
    adapter = create_adapter(schedulers.LinearWarmupScheduler(0.4, 2, 6), [0.04, 0.4])
    adapter.update_before_step(1)
    assert get_rates(adapter) == pytest.approx([0.02, 0.2])


def test_custom_scheduler_sets_each_group():
    def set_rates(opt):
        opt.param_groups[0]["lr"] = 0.002
        opt.param_groups[1]["lr"] = 0.05

    adapter = create_adapter(set_rates, [0.01, 0.1])
    adapter.update_before_step(1)
    assert get_rates(adapter) == [0.002, 0.05]


def test_non_callable_scheduler_is_rejected():
    with pytest.raises(InputError, match=r"lr_annealing.*'cosine'"):
        create_adapter("cosine", [0.1])
