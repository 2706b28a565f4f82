"""Kill training runs at random times, and check that they resume to the predictions of an uninterrupted run."""

import argparse
import random
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.common import CLI_COMMAND, check_condition, format_arguments, run_process
from tests.support import tiny_encoders

MAX_DELAY_FRACTION = 0.6  # the longest delay before a kill, relative to the duration of an uninterrupted run


def build_train_command(trial_directory: Path, encoder_paths: Mapping[str, str]) -> list[str]:
    """Return a command that trains the tiny `encoder_paths`, with its cache and outputs in `trial_directory`."""
    return CLI_COMMAND + format_arguments(
        "train",
        "hparams/w2v2_flaubert_model_fusion.yaml",
        speech_encoder=encoder_paths["w2v2_layer"],
        text_encoder=encoder_paths["flaubert"],
        cache_folder=trial_directory / "cache",
        output_folder=trial_directory / "run",
        number_of_epochs=3,
        ckpt_interval_steps=4,
    )


def describe_progress(trial_directory: Path) -> str:
    """Describe the cache entries, finished folds and checkpoints in `trial_directory`."""
    cache_entry_count = len(list(trial_directory.glob("cache/*/features*/*/*")))
    finished_fold_count = len(list(trial_directory.glob("run/fold_*/fold.json")))
    has_checkpoint = any(trial_directory.glob("run/*/save/CKPT*"))
    checkpoint_status = "with a checkpoint" if has_checkpoint else "without a checkpoint"
    return f"{cache_entry_count} cache entries, {finished_fold_count} folds finished, {checkpoint_status}"


def run_with_timeout(command: list[str], timeout_seconds: float) -> int | None:
    """Return the exit status of `command`, or kill it and return None if it outlasts `timeout_seconds`."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(timeout_seconds)
    exit_status = process.poll()
    if exit_status is None:
        process.kill()
        process.wait()
    return exit_status


def read_prediction_bytes(trial_directory: Path) -> bytes:
    """Return the content of predictions.csv of the run in `trial_directory`."""
    return (trial_directory / "run/predictions.csv").read_bytes()


def run_trials(working_directory: Path, min_kill_count: int, rng: random.Random) -> None:
    """Complete runs in `working_directory`, with kill times from `rng`, until there were `min_kill_count` kills."""
    encoder_paths = tiny_encoders.save_all_encoders(working_directory)
    reference_directory = working_directory / "uninterrupted"
    reference_seconds = run_process(build_train_command(reference_directory, encoder_paths)).seconds
    expected_predictions = read_prediction_bytes(reference_directory)
    kill_count = 0
    trial_count = 0
    while kill_count < min_kill_count:
        trial_directory = working_directory / f"killed_{trial_count}"
        trial_count += 1
        command = build_train_command(trial_directory, encoder_paths)
        while True:
            exit_status = run_with_timeout(command, rng.uniform(0, MAX_DELAY_FRACTION * reference_seconds))
            if exit_status is not None:
                break
            kill_count += 1
            print(f"Kill {kill_count}: {describe_progress(trial_directory)}", flush=True)
        is_identical = exit_status == 0 and read_prediction_bytes(trial_directory) == expected_predictions
        check_condition(is_identical, f"Run {trial_count} finished with identical predictions.")


def main() -> None:
    """Run the trials in a temporary directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="the minimum total number of kills")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the kill times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_trials(Path(temporary_directory), options.kills, random.Random(options.seed))


if __name__ == "__main__":
    main()
