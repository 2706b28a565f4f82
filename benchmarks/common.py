"""Shared benchmark utilities: timers, subprocess runners, EmoDB tables and Markdown output."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.corpora.prepare import prepare_dataset

PACKAGE_NAME = "speechbrain_ser"
CLI_COMMAND = [sys.executable, "-m", PACKAGE_NAME]
EMODB_RECIPE = "recipes/EmoDB/speech/recommended.yaml"
STDERR_TAIL_LENGTH = 3000
KILOBYTES_PER_GIGABYTE = 1e6


class ResourceUsage(NamedTuple):
    """The wall-clock time and the peak resident memory of a process."""

    seconds: float
    peak_memory_gb: float


class Timing[Result](NamedTuple):
    """The wall-clock time and the return value of a function."""

    seconds: float
    result: Result


def time_call[Result](function: Callable[[], Result]) -> Timing[Result]:
    """Call `function` once, and return its wall-clock time and its result."""
    start_time = time.perf_counter()
    result = function()
    return Timing(time.perf_counter() - start_time, result)


def time_interleaved[Result](
    functions: Mapping[str, Callable[[], Result]], repeat_count: int
) -> dict[str, Timing[Result]]:
    """Time functions in round-robin order, so that a drift in the machine's speed affects all of them equally.

    Arguments
    ---------
    functions : Mapping[str, Callable]
        The functions to time, by name.
    repeat_count : int
        The number of calls of each function.

    Returns
    -------
    dict[str, Timing]
        The median time and the last result of each function, by name.
    """
    durations: dict[str, list[float]] = {name: [] for name in functions}
    last_results = {}
    for _ in range(repeat_count):
        for name, function in functions.items():
            timing = time_call(function)
            durations[name].append(timing.seconds)
            last_results[name] = timing.result
    return {name: Timing(statistics.median(durations[name]), last_results[name]) for name in functions}


def format_arguments(*positionals: object, **options: object) -> list[str]:
    """Format `positionals` as strings, followed by `options` as `--key=value`."""
    arguments = [str(positional) for positional in positionals]
    arguments += [f"--{key}={value}" for key, value in options.items()]
    return arguments


def run_process(
    command: list[str],
    expected_exit_status: int = 0,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> ResourceUsage:
    """Run a process and measure it, including its start-up. Its stderr is shown only if it fails.

    Arguments
    ---------
    command : list[str]
        The program and its arguments.
    expected_exit_status : int
        Any other exit status stops the benchmark.
    cwd : Path, optional
        The working directory of the process.
    env : Mapping[str, str], optional
        The environment variables of the process.

    Returns
    -------
    ResourceUsage
        The wall-clock time and the peak memory of the process.
    """
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, cwd=cwd, env=env)
    assert process.stderr
    stderr = process.stderr.read()
    _, wait_status, usage = os.wait4(process.pid, 0)
    exit_status = os.waitstatus_to_exitcode(wait_status)
    if exit_status != expected_exit_status:
        raise SystemExit(
            f"{' '.join(command)} exited with status {exit_status}, expected {expected_exit_status}:\n"
            f"{stderr[-STDERR_TAIL_LENGTH:]}"
        )
    return ResourceUsage(time.perf_counter() - start_time, usage.ru_maxrss / KILOBYTES_PER_GIGABYTE)


def run_cli(*positionals: object, **options: object) -> ResourceUsage:
    """Run and measure `python -m speechbrain_ser` with `positionals`, and `options` as `--key=value`."""
    return run_process([*CLI_COMMAND, *format_arguments(*positionals, **options)])


def load_emodb_segments(emodb_directory: Path) -> pd.DataFrame:
    """Return the ID, wav, speaker, label, text and duration of every clip in `emodb_directory`."""
    recipe = load_recipe(EMODB_RECIPE, format_arguments(data_folder=emodb_directory))
    segments = prepare_dataset(recipe.data).segments
    return segments[["ID", "wav", "speaker", "label", "text", "duration"]]


def sample_emodb_segments(emodb_directory: Path, clip_count: int) -> pd.DataFrame:
    """Return at most `clip_count` clips of `emodb_directory`, stratified by speaker and then by class."""
    segments = load_emodb_segments(emodb_directory).sort_values(["speaker", "label", "ID"])
    sample_size = min(clip_count, len(segments))
    row_indices = np.linspace(0, len(segments) - 1, sample_size).astype(int)
    return segments.iloc[row_indices].reset_index(drop=True)


def print_comparison_header() -> None:
    """Print the CPU's instruction set, the thread count and the table header for `print_comparison_row`."""
    import torch

    bf16_suffix = " with bf16" if torch.cpu._is_avx512_bf16_supported() else ""
    print(f"{torch.backends.cpu.get_cpu_capability()}{bf16_suffix}, {torch.get_num_threads()} threads\n")
    print("| Workload | Baseline | Baseline time | speechbrain_ser time | Speedup | Agreement |")
    print("|---|---|---|---|---|---|", flush=True)


def print_comparison_row(
    workload: str, baseline_name: str, baseline_seconds: float, package_seconds: float, agreement: str = ""
) -> None:
    """Print a Markdown table row that compares this package with a baseline.

    Arguments
    ---------
    workload : str
        The description of what was timed.
    baseline_name : str
        The name of the implementation that this package is compared with.
    baseline_seconds : float
        The baseline's time.
    package_seconds : float
        This package's time.
    agreement : str
        The description of how closely the two outputs match.
    """
    speedup = baseline_seconds / package_seconds
    print(
        f"| {workload} | {baseline_name} | {baseline_seconds:.2f} s | {package_seconds:.2f} s "
        f"| {speedup:.2f}x | {agreement} |",
        flush=True,
    )


def check_condition(condition: bool, description: str) -> None:
    """Print `description` if `condition` is true, and otherwise exit with it as the error message."""
    if not condition:
        raise SystemExit(f"FAILED: {description}")
    print(description, flush=True)
