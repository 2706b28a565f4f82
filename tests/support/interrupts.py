"""Interrupting a training run, and comparing its results with those of another."""

import signal
from pathlib import Path

from speechbrain_ser.training import EmotionBrain


def has_same_predictions(run_directory, other_run_directory):
    """Return whether predictions.csv is byte-identical in `run_directory` and `other_run_directory`."""
    predictions = Path(run_directory, "predictions.csv").read_bytes()
    return predictions == Path(other_run_directory, "predictions.csv").read_bytes()


def interrupt_at(monkeypatch, epoch, step, signal_number=signal.SIGTERM):
    """Raise `signal_number` once, in the forward pass of the training batch `step` of `epoch`.

    The default is SIGTERM because a background shell ignores SIGINT.
    """
    compute_forward = EmotionBrain.compute_forward

    def compute_forward_with_signal(self, batch, stage):
        if self.model.training and (self.progress.epoch, self.step) == (epoch, step):
            monkeypatch.setattr(EmotionBrain, "compute_forward", compute_forward)
            signal.raise_signal(signal_number)
        return compute_forward(self, batch, stage)

    monkeypatch.setattr(EmotionBrain, "compute_forward", compute_forward_with_signal)
