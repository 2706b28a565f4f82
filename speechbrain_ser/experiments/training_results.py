"""What `speechbrain_ser.train` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.reporting.summary import format_summary


@dataclass(frozen=True)
class TrainingResult:
    """One run. Its properties read the run directory, and raise `InputError` while its jobs are queued on Slurm.

    Attributes
    ----------
    directory : Path
        The run directory.
    """

    directory: Path

    @property
    def model_directory(self) -> Path:
        """The final model, which `EmotionClassifier` loads."""
        return self.directory / "model"

    @property
    def report_path(self) -> Path:
        """The HTML report."""
        return self.directory / "report.html"

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`, such as `metrics["ua"]`."""
        return Run(self.directory).read_metrics()

    @property
    def predictions(self) -> pd.DataFrame:
        """The test predictions of all folds, with one row for each segment."""
        return Run(self.directory).read_predictions()

    @property
    def summary(self) -> str:
        """The scores and warnings that the command prints."""
        return format_summary(self.metrics)


@dataclass(frozen=True)
class SweepResult:
    """The runs of a recipe with `seeds` or `sweep`.

    Attributes
    ----------
    directory : Path
        The directory of `summary.md` and `runs.csv`.
    runs : list[TrainingResult]
        One result for each point of the sweep and each seed.
    """

    directory: Path
    runs: list[TrainingResult]

    @property
    def summary(self) -> str:
        """The comparison of the runs, as Markdown."""
        return (self.directory / "summary.md").read_text(encoding="utf-8")
