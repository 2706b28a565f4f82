"""Time `predict` as a whole process against an earlier commit, with the same libraries and each version's own model."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.common import (
    EMODB_RECIPE,
    format_arguments,
    print_comparison_header,
    print_comparison_row,
    run_process,
    sample_emodb_segments,
    time_interleaved,
)
from speechbrain_ser.storage.atomic import atomic_write, read_json

REPOSITORY_ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class PackageVersion:
    """One version of the package: its source tree, its feature cache, and a model that it trained."""

    source_directory: Path
    cache_directory: Path
    model_directory: Path

    def run_cli(self, *positionals: object, **options: object) -> None:
        """Run this version's command with `positionals`, and `options` as `--key=value`."""
        environment = os.environ | {
            "PYTHONPATH": str(self.source_directory),
            "SPEECHBRAIN_SER_CACHE": str(self.cache_directory),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-P", "-m", "speechbrain_ser", *format_arguments(*positionals, **options)]
        run_process(command, cwd=self.source_directory, env=environment)

    def predict_labels(self, wav_paths: pd.Series) -> pd.Series:
        """Run `predict` on `wav_paths`, and return the predicted labels."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            output_path = Path(temporary_directory, "predictions.csv")
            self.run_cli("predict", self.model_directory, *wav_paths, output=output_path, device="cpu")
            return pd.read_csv(output_path)["predicted"]

    def read_ua(self) -> float:
        """Return the unweighted accuracy (UA) of the run that trained the model, in percent."""
        # The baseline's metrics.json may have any format version, and all of them have this key.
        return read_json(self.model_directory.parent / "metrics.json")["ua"]


def extract_commit(commit: str, output_directory: Path) -> None:
    """Write the files of `commit` to `output_directory`, unless that directory exists."""
    if output_directory.exists():
        return
    archive = subprocess.check_output(["git", "archive", commit])
    with atomic_write(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        subprocess.run(["tar", "-xC", temporary_directory], input=archive, check=True)


def prepare_version(
    name: str, source_directory: Path, model_directory: Path | None, options: argparse.Namespace
) -> PackageVersion:
    """Return a version of the package, after training its model if necessary.

    Arguments
    ---------
    name : str
        The suffix of the version's cache and run directories.
    source_directory : Path
        The repository root of the version.
    model_directory : Path or None
        A model that the version trained. With None, the recommended EmoDB recipe is trained.
    options : argparse.Namespace
        The command-line options, for `scratch` and `emodb`.
    """
    cache_directory = options.scratch / f"cache_{name}"
    if model_directory is not None:
        return PackageVersion(source_directory, cache_directory, model_directory)
    run_directory = options.scratch / f"run_{name}"
    version = PackageVersion(source_directory, cache_directory, run_directory / "model")
    version.run_cli("train", EMODB_RECIPE, data_folder=options.emodb, output_folder=run_directory)
    return version


def resolve_path(argument: str) -> Path:
    """Return `argument` as an absolute path, because each version runs in a different working directory."""
    return Path(argument).resolve()


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emodb", type=resolve_path, required=True, help="the EmoDB directory")
    parser.add_argument(
        "--scratch", type=resolve_path, required=True, help="the cache directory for the commit's code and the models"
    )
    parser.add_argument("--commit", default="9d27811", help="the baseline commit")
    parser.add_argument(
        "--model", type=resolve_path, help="RUN/model of the recommended EmoDB recipe; trained if omitted"
    )
    parser.add_argument("--earlier_model", type=resolve_path, help="as --model, but trained by --commit")
    parser.add_argument("--clips", type=int, nargs="+", default=[1, 200], help="the clip counts, one for each row")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed runs; the median is printed")
    return parser.parse_args()


def main() -> None:
    """Print one comparison row for each clip count."""
    options = parse_arguments()
    baseline_directory = options.scratch / options.commit
    extract_commit(options.commit, baseline_directory)
    versions = {
        "baseline": prepare_version("baseline", baseline_directory, options.earlier_model, options),
        "current": prepare_version("current", REPOSITORY_ROOT, options.model, options),
    }
    ua_summary = ", ".join(f"{version.read_ua():.1f} {name}" for name, version in versions.items())

    print_comparison_header()
    # The warm-up run compiles the bytecode, and loads the weights into the page cache.
    for version in versions.values():
        version.predict_labels(sample_emodb_segments(options.emodb, 1)["wav"])

    for clip_count in options.clips:
        wav_paths = sample_emodb_segments(options.emodb, clip_count)["wav"]
        workloads = {name: partial(version.predict_labels, wav_paths) for name, version in versions.items()}
        timings = time_interleaved(workloads, options.repeats)
        baseline = timings["baseline"]
        current = timings["current"]
        match_fraction = (current.result == baseline.result).mean()
        unit = "clips" if clip_count > 1 else "clip"
        print_comparison_row(
            f"`predict`, whole process, {len(wav_paths)} {unit}",
            options.commit,
            baseline.seconds,
            current.seconds,
            f"{match_fraction:.0%} of labels equal; UA {ua_summary}",
        )


if __name__ == "__main__":
    main()
