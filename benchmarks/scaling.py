"""Measure the time and peak memory of whole commands, each on a small input and on one that is ten times larger.

Each `measure_*` function takes the command-line `options`, a `working_directory` for its inputs and outputs, and the
`scale` of its input.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
import soundfile

from benchmarks.common import KILOBYTES_PER_GIGABYTE, ResourceUsage, load_emodb_segments, run_cli

SCALES = (1, 10)
POLL_INTERVAL_SECONDS = 0.2
TELEPHONE_SAMPLE_RATE = 8000
# The input of `prepare` at scale 1.
PREPARE_CALL_COUNT = 100
SEGMENTS_PER_CALL = 200
SEGMENT_SECONDS = 0.25
# The input of `train` at scale 1. EmoDB has ten speakers.
CLIPS_PER_SPEAKER = 5
HIGH_AROUSAL_LABELS = ["anger", "fear", "happiness"]


def run_cli_with_workers(*positionals: object, **options: object) -> ResourceUsage:
    """Call `run_cli`, and report the peak total memory of its process tree. A shared page counts once per process."""
    peak_bytes = 0
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_cli, *positionals, **options)
        while wait([future], timeout=POLL_INTERVAL_SECONDS).not_done:
            with suppress(psutil.NoSuchProcess):
                processes = psutil.Process().children(recursive=True)
                total_bytes = sum(process.memory_info().rss for process in processes)
                peak_bytes = max(peak_bytes, total_bytes)
    usage = future.result()
    total_peak_gb = peak_bytes / 1024 / KILOBYTES_PER_GIGABYTE  # the same unit as `run_process` reports
    return ResourceUsage(usage.seconds, max(usage.peak_memory_gb, total_peak_gb))


def write_call_copies(options: argparse.Namespace, output_directory: Path, copy_count: int) -> pd.DataFrame:
    """Write `copy_count` copies of the first `options.count` calls to `output_directory`, and return their segments."""
    segments = pd.read_csv(options.calls / "segments.csv")
    output_directory.mkdir()
    segment_tables = []
    for call_path in sorted(options.calls.glob("*.wav"))[: options.count]:
        samples, sample_rate = soundfile.read(call_path)
        call_segments = segments[segments["wav"] == call_path.name]
        for copy_index in range(copy_count):
            copy_path = output_directory / f"{copy_index}_{call_path.name}"
            gain = 1 - copy_index / 100  # distinct samples prevent cache hits
            soundfile.write(copy_path, samples * gain, sample_rate)
            segment_tables.append(call_segments.assign(wav=copy_path))
    return pd.concat(segment_tables)


def measure_analyze(
    options: argparse.Namespace, working_directory: Path, scale: int, job_count: int = 1
) -> ResourceUsage:
    """Measure `analyze` with `job_count` processes on `scale` copies of the calls."""
    calls_directory = working_directory / "calls"
    write_call_copies(options, calls_directory, scale)
    return run_cli_with_workers(
        "analyze", options.model, calls_directory, output_folder=working_directory / "analysis", jobs=job_count
    )


def measure_transcribe(
    options: argparse.Namespace, working_directory: Path, scale: int, job_count: int = 1
) -> ResourceUsage:
    """Measure `transcribe` with `job_count` processes on the segments of `scale` copies of the calls."""
    segments = write_call_copies(options, working_directory / "calls", scale)
    table_path = working_directory / "table.csv"
    segments.to_csv(table_path, index=False)
    return run_cli_with_workers(
        "transcribe",
        table_path,
        output=working_directory / "transcripts.csv",
        model=options.asr_model,
        language="en",
        cache_folder=working_directory / "cache",
        jobs=job_count,
    )


def measure_long_call(options: argparse.Namespace, working_directory: Path, scale: int) -> ResourceUsage:
    """Measure `analyze` on one stereo call of `scale` times `options.minutes`."""
    source_paths = sorted(options.calls.glob("*.wav"))
    samples = np.concatenate([soundfile.read(source_path, dtype="int16")[0] for source_path in source_paths])
    block_shape = (round(options.minutes * 60 * TELEPHONE_SAMPLE_RATE), 2)
    call_path = working_directory / "call.wav"
    with soundfile.SoundFile(call_path, "w", TELEPHONE_SAMPLE_RATE, channels=2, subtype="ULAW") as call_file:
        for _ in range(scale):
            call_file.write(np.resize(samples, block_shape))
    return run_cli("analyze", options.model, call_path, output_folder=working_directory / "analysis")


def measure_prepare(options: argparse.Namespace, working_directory: Path, scale: int) -> ResourceUsage:
    """Measure `prepare` on `scale` times 20,000 segments of synthetic calls."""
    rng = np.random.default_rng(0)
    sample_count = round(SEGMENTS_PER_CALL * SEGMENT_SECONDS * TELEPHONE_SAMPLE_RATE)
    starts = np.arange(SEGMENTS_PER_CALL) * SEGMENT_SECONDS
    segment_tables = []
    for call_index in range(PREPARE_CALL_COUNT * scale):
        wav_name = f"{call_index}.wav"
        noise = rng.uniform(-0.5, 0.5, sample_count)
        soundfile.write(working_directory / wav_name, noise, TELEPHONE_SAMPLE_RATE, "ULAW")
        columns = {
            "wav": wav_name,
            "start": starts,
            "stop": starts + SEGMENT_SECONDS,
            "label": rng.choice(["anger", "fear", "neutral"], SEGMENTS_PER_CALL),
            "speaker": [f"{call_index}_{segment_index % 2}" for segment_index in range(SEGMENTS_PER_CALL)],
            "text": "oui",
        }
        segment_tables.append(pd.DataFrame(columns))

    table_path = working_directory / "table.csv"
    pd.concat(segment_tables).to_csv(table_path, index=False)
    return run_cli(
        "prepare",
        "recipes/custom/speech/recommended.yaml",
        table=table_path,
        cache_folder=working_directory / "cache",
        output_folder=working_directory / "run",
    )


def measure_train(
    options: argparse.Namespace, working_directory: Path, scale: int, recipe: str, **overrides: object
) -> ResourceUsage:
    """Measure `train` for `recipe` with the YAML `overrides`, on `scale` times 50 EmoDB clips in two classes."""
    segments = load_emodb_segments(options.emodb).groupby("speaker").head(CLIPS_PER_SPEAKER * scale)
    labels = np.where(segments["label"].isin(HIGH_AROUSAL_LABELS), "aroused", "calm")
    unique_texts = segments["text"] + " " + segments["ID"]
    table_path = working_directory / "table.csv"
    segments.assign(label=labels, text=unique_texts).to_csv(table_path, index=False)
    return run_cli(
        "train",
        recipe,
        **overrides,
        corpus="custom",
        table=table_path,
        cache_folder=working_directory / "cache",
        output_folder=working_directory / "run",
    )


class Benchmark(NamedTuple):
    """A table row: its title, with placeholders for command-line options, and its `measure_*` function."""

    title_template: str
    measure_usage: Callable[[argparse.Namespace, Path, int], ResourceUsage]
    requires_emodb: bool = False


BENCHMARKS = {
    "analyze": Benchmark("`analyze`, {count} calls", measure_analyze),
    "analyze_jobs": Benchmark("`analyze --jobs 2`, {count} calls", partial(measure_analyze, job_count=2)),
    "transcribe": Benchmark("`transcribe`, the segments of {count} calls", measure_transcribe),
    "transcribe_jobs": Benchmark(
        "`transcribe --jobs 2`, the segments of {count} calls", partial(measure_transcribe, job_count=2)
    ),
    "long_call": Benchmark("`analyze`, a {minutes:g}-minute stereo call", measure_long_call),
    "prepare": Benchmark("`prepare`, 20,000 segments of calls", measure_prepare),
    "text": Benchmark(
        "Recommended text recipe, 50 segments, five folds and report",
        partial(measure_train, recipe="recipes/custom/text/recommended.yaml"),
        requires_emodb=True,
    ),
    "fusion": Benchmark(
        "The quick start's fusion, 50 segments, five folds and report",
        partial(measure_train, recipe="hparams/quickstart.yaml"),
        requires_emodb=True,
    ),
    "baseline": Benchmark(
        "CNN-BiLSTM, 50 segments, one fold of two epochs",
        partial(measure_train, recipe="hparams/cnn_bilstm.yaml", folds=1, number_of_epochs=2),
        requires_emodb=True,
    ),
}


def parse_arguments() -> argparse.Namespace:
    """Parse and validate the command line."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--calls", type=Path, required=True, help="a directory of 8 kHz stereo WAV files and their segments.csv"
    )
    parser.add_argument("--emodb", type=Path, help="the EmoDB directory, for the training benchmarks")
    parser.add_argument("--model", default="starter", help="the model for `analyze`")
    parser.add_argument("--asr_model", default="openai/whisper-base", help="the model for `transcribe`")
    parser.add_argument("--count", type=int, default=2, help="the number of calls in the small input")
    parser.add_argument("--minutes", type=float, default=12, help="the duration of the small input of long_call")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS), help="the benchmarks to run")
    options = parser.parse_args()
    training_names = [name for name in options.only if BENCHMARKS[name].requires_emodb]
    if training_names and not options.emodb:
        parser.error(f"--emodb is required for these benchmarks: {', '.join(training_names)}")
    return options


def main() -> None:
    """Print one table row for each selected benchmark."""
    options = parse_arguments()
    print("| Workload | Small | Ten times larger | Time | Memory |\n|---|---|---|---|---|")
    for name in options.only:
        benchmark = BENCHMARKS[name]
        usages = []
        for scale in SCALES:
            with tempfile.TemporaryDirectory() as temporary_directory:
                usages.append(benchmark.measure_usage(options, Path(temporary_directory), scale))

        small_usage, large_usage = usages
        cells = [benchmark.title_template.format_map(vars(options))]
        cells += [f"{usage.seconds:.1f} s, {usage.peak_memory_gb:.2f} GB" for usage in usages]
        cells.append(f"{large_usage.seconds / small_usage.seconds:.2f}x")
        cells.append(f"{large_usage.peak_memory_gb / small_usage.peak_memory_gb:.2f}x")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
