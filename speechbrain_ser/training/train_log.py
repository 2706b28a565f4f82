"""The recipe's `train_logger`, for one fit."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from speechbrain.utils.train_logger import TensorboardLogger, TrainLogger

from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.component import call_with_supported_arguments


def check_train_logger(recipe: Recipe) -> None:
    """Raise InputError if the `train_logger` of `recipe` needs TensorBoard, and TensorBoard is not installed."""
    if TensorboardLogger.__name__ in recipe.entries["train_logger"] and not importlib.util.find_spec("tensorboard"):
        raise InputError('train_logger: TensorboardLogger needs TensorBoard. Run: pip install ".[tensorboard]"')


@contextmanager
def open_train_logger(recipe: Recipe, fold_directory: Path) -> Iterator[TrainLogger | None]:
    """Yield the `train_logger` of `recipe`. One that is declared with `!name:` writes into `fold_directory`."""
    train_logger = recipe.build_objects("train_logger")["train_logger"]
    if isinstance(train_logger, partial | type):
        log_path = fold_directory / "train_log.txt"
        train_logger = call_with_supported_arguments(train_logger, save_file=log_path, save_dir=fold_directory)
    try:
        yield train_logger
    finally:
        if isinstance(train_logger, TensorboardLogger) and train_logger.writer is not None:
            train_logger.writer.close()  # SpeechBrain leaves the last events in the writer's queue


def log_epoch(
    train_logger: TrainLogger,
    epoch: int,
    lr: float,
    train_stats: dict[str, float],
    valid_stats: dict[str, float] | None,
) -> None:
    """Log `lr`, `train_stats` and `valid_stats` for `epoch`, counted from 1, with `train_logger`."""
    if isinstance(train_logger, TensorboardLogger):
        # It numbers the steps by its own calls, so a resumed fold would start again at step 1.
        train_logger.global_step["meta"] = epoch - 1
        train_logger.global_step["train"] |= dict.fromkeys(train_stats, epoch - 1)
        train_logger.global_step["valid"] |= dict.fromkeys(valid_stats or {}, epoch - 1)
    train_logger.log_stats({"epoch": epoch, "lr": lr}, train_stats=train_stats, valid_stats=valid_stats)
