"""Time the remaining commands, as whole processes, and the Python API, each on a small and a large input."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile

from benchmarks.common import run_cli, sample_emodb_segments, time_interleaved
from speechbrain_ser import EmotionClassifier
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment

type Workload = Callable[[], object]

SEGMENTS_PER_CALL = 100
SEGMENT_SECONDS = 0.25
FRAMES_PER_SECOND = 50


class WorkloadFactory:
    """Create workloads. Each `create_*_workload` method writes an input of one size and returns the function to time.

    Arguments
    ---------
    model_directory : Path
        RUN/model of a run on EmoDB.
    emodb_directory : Path
        The EmoDB corpus.
    calls_directory : Path
        Contains stereo WAV files.
    temporary_directory : Path
        Receives all inputs and outputs.
    """

    def __init__(
        self, model_directory: Path, emodb_directory: Path, calls_directory: Path, temporary_directory: Path
    ) -> None:
        self.model_directory = model_directory
        self.run_directory = model_directory.parent
        self.emodb_directory = emodb_directory.resolve()
        self.call_paths = sorted(calls_directory.resolve().glob("*.wav"))
        self.temporary_directory = temporary_directory

    def create_help_workload(self, _size: int) -> Workload:
        """Return a run of `--help`."""
        return partial(run_cli, "--help")

    def create_prepare_workload(self, clip_count: int) -> Workload:
        """Return a run of `prepare` on a table of `clip_count` clips."""
        return self._create_cli_workload(
            "prepare",
            "recipes/custom/speech/recommended.yaml",
            table=self._write_emodb_table(clip_count),
            cache_folder=self._create_directory(),
        )

    def create_evaluate_workload(self, clip_count: int) -> Workload:
        """Return a run of `evaluate` on `clip_count` test clips of fold 1, because it rejects training audio."""
        test_segments = pd.read_csv(self.run_directory / "manifests/fold_1/test.csv")
        table_path = self._create_directory() / "table.csv"
        test_segments.head(clip_count).to_csv(table_path, index=False)
        return self._create_cli_workload("evaluate", self.run_directory / "fold_1/model", table_path)

    def create_export_workload(self, _size: int) -> Workload:
        """Return a run of `export`."""
        return self._create_cli_workload("export", self.model_directory)

    def create_compare_workload(self, run_count: int) -> Workload:
        """Return a run of `compare` on `run_count` copies of the run directory."""
        run_directories = [self._create_directory() / f"run_{index}" for index in range(run_count)]
        for run_directory in run_directories:
            shutil.copytree(self.run_directory, run_directory, ignore=shutil.ignore_patterns("model"))
        return partial(run_cli, "compare", *run_directories)

    def create_alerts_workload(self, call_count: int) -> Workload:
        """Return a run of `alerts` on `call_count` calls."""
        return self._create_cli_workload("alerts", self.model_directory, *self.call_paths[:call_count], per_hour=600)

    def create_select_workload(self, segment_count: int) -> Workload:
        """Return a run of `select` that selects `segment_count` segments from the analysis of all calls."""
        return self._create_cli_workload("select", self._analysis_directory, count=segment_count)

    def create_labels_workload(self, row_count: int) -> Workload:
        """Return a run of `labels` on two annotators' tables of `row_count` rows."""
        input_directory = self._create_directory()
        for call_index in range(row_count // SEGMENTS_PER_CALL):
            shutil.copyfile(self.call_paths[0], input_directory / f"{call_index}.wav")

        call_indices, segment_indices = np.divmod(np.arange(row_count), SEGMENTS_PER_CALL)
        wav_names = [f"{call_index}.wav" for call_index in call_indices]
        starts = segment_indices * SEGMENT_SECONDS
        segments = pd.DataFrame({"wav": wav_names, "channel": 0, "start": starts, "stop": starts + SEGMENT_SECONDS})

        rng = np.random.default_rng(0)
        table_paths = [input_directory / "first.csv", input_directory / "second.csv"]
        for table_path in table_paths:
            labels = rng.choice(["neutral", "anger"], row_count, p=[0.9, 0.1])
            segments.assign(label=labels).to_csv(table_path, index=False)
        return lambda: run_cli("labels", *table_paths, output=self._create_directory() / "labelled.csv")

    def create_classify_file_workload(self, clip_count: int) -> Workload:
        """Return one call of `classify_file` for each of `clip_count` clips."""
        classifier = self._classifier
        wav_paths = sample_emodb_segments(self.emodb_directory, clip_count)["wav"]
        return lambda: [classifier.classify_file(wav_path) for wav_path in wav_paths]

    def create_classify_batch_workload(self, clip_count: int) -> Workload:
        """Return one call of `classify_batch` on `clip_count` waveforms."""
        wav_paths = sample_emodb_segments(self.emodb_directory, clip_count)["wav"]
        waveforms = [read_audio(Segment(wav_path)) for wav_path in wav_paths]
        return partial(self._classifier.classify_batch, waveforms)

    def create_stream_workload(self, duration_seconds: int) -> Workload:
        """Return a stream of `duration_seconds` of the calls' last channel, in frames of 20 ms."""
        classifier = self._classifier
        sample_rate = soundfile.info(self.call_paths[0]).samplerate
        channels = []
        for call_path in self.call_paths:
            call_samples, _ = soundfile.read(call_path, dtype="int16", always_2d=True)
            channels.append(call_samples[:, -1])
        samples = np.concatenate(channels)
        frames_shape = (FRAMES_PER_SECOND * duration_seconds, sample_rate // FRAMES_PER_SECOND)

        def stream_frames() -> None:
            stream = classifier.stream(sample_rate)
            for frame in np.resize(samples, frames_shape):
                stream.push(frame)
            stream.close()

        return stream_frames

    def _create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.temporary_directory))

    def _create_cli_workload(self, *positionals: object, **options: object) -> Workload:
        """Return a run of a command that gets a new output directory on each call."""
        return lambda: run_cli(*positionals, **options, output_folder=self._create_directory() / "output")

    def _write_emodb_table(self, clip_count: int) -> Path:
        table_path = self._create_directory() / "table.csv"
        sample_emodb_segments(self.emodb_directory, clip_count).to_csv(table_path, index=False)
        return table_path

    @cached_property
    def _classifier(self) -> EmotionClassifier:
        """The classifier, after one warm-up call."""
        classifier = EmotionClassifier(self.model_directory)
        classifier.classify_file(self.call_paths[0], start=0, stop=10, channel=0)
        return classifier

    @cached_property
    def _analysis_directory(self) -> Path:
        """The output of `analyze` for all calls."""
        analysis_directory = self._create_directory()
        run_cli("analyze", self.model_directory, *self.call_paths, output_folder=analysis_directory)
        return analysis_directory


class Benchmark(NamedTuple):
    """A method of `WorkloadFactory`, its input sizes in ascending order, and their unit, if the size matters."""

    create_workload: Callable[[WorkloadFactory, int], Workload]
    sizes: tuple[int, ...] = (1,)
    unit: str = ""


BENCHMARKS = {
    "help": Benchmark(WorkloadFactory.create_help_workload),
    "prepare": Benchmark(WorkloadFactory.create_prepare_workload, (100, 535), "clips"),
    "evaluate": Benchmark(WorkloadFactory.create_evaluate_workload, (14, 70), "clips"),
    "export": Benchmark(WorkloadFactory.create_export_workload),
    "compare": Benchmark(WorkloadFactory.create_compare_workload, (2, 20), "runs"),
    "alerts": Benchmark(WorkloadFactory.create_alerts_workload, (3, 8), "calls"),
    "select": Benchmark(WorkloadFactory.create_select_workload, (6, 60), "segments"),
    "labels": Benchmark(WorkloadFactory.create_labels_workload, (200, 20_000), "rows"),
    "classify_file": Benchmark(WorkloadFactory.create_classify_file_workload, (4, 40), "clips"),
    "classify_batch": Benchmark(WorkloadFactory.create_classify_batch_workload, (4, 40), "clips"),
    "stream": Benchmark(WorkloadFactory.create_stream_workload, (20, 200), "s of audio"),
}


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="RUN/model of a run on EmoDB")
    parser.add_argument("--emodb", type=Path, required=True, help="the EmoDB directory")
    parser.add_argument("--calls", type=Path, required=True, help="a directory of at least eight stereo WAV files")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS), help="the benchmarks to run")
    parser.add_argument("--small", action="store_true", help="skip the large inputs")
    parser.add_argument("--repeats", type=int, default=1, help="the number of timed runs; the median is printed")
    return parser.parse_args()


def main() -> None:
    """Print one table row for each selected benchmark."""
    options = parse_arguments()
    print("| Workload | Small | Large |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        factory = WorkloadFactory(options.model, options.emodb, options.calls, Path(temporary_directory))
        for name in options.only:
            benchmark = BENCHMARKS[name]
            sizes = benchmark.sizes[:1] if options.small else benchmark.sizes
            workloads = {}
            for size in sizes:
                cell_prefix = f"{size:,} {benchmark.unit}: " if benchmark.unit else ""
                workloads[cell_prefix] = benchmark.create_workload(factory, size)
            timings = time_interleaved(workloads, options.repeats)
            cells = [f"{cell_prefix}{timing.seconds:.2f} s" for cell_prefix, timing in timings.items()]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
