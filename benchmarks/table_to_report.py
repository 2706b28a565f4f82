"""Time training from a table of clips to a report against Nkululeko, as whole processes with cold caches.

Both use the same encoder and folds. Nkululeko requires FFmpeg, and an older pandas than this package does, so install
it in a separate virtual environment:

    python -m venv nkululeko && nkululeko/bin/pip install "nkululeko[torch]" torchcodec
"""

import argparse
import configparser
import os
import re
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.common import (
    PACKAGE_NAME,
    print_comparison_header,
    print_comparison_row,
    run_cli,
    run_process,
    sample_emodb_segments,
    time_interleaved,
)
from speechbrain_ser.config.run_directory import Run

RECIPE = "recipes/custom/speech/recommended.yaml"
# Nkululeko's [FEATS] section for each encoder.
NKULULEKO_FEATURES: dict[str, dict[str, object]] = {
    "openai/whisper-small": {"type": ["whisper-small"]},
    "facebook/wav2vec2-base-960h": {"type": ["wav2vec2"], "wav2vec2.model": "facebook/wav2vec2-base-960h"},
}


def train_recipe(table_path: Path, encoder: str, precision: str) -> float:
    """Train `RECIPE` on `table_path` with `encoder` at `precision`, and return the UA in percent."""
    working_directory = Path(tempfile.mkdtemp(dir=table_path.parent))
    run_directory = working_directory / "run"
    run_cli(
        "train",
        RECIPE,
        table=table_path,
        device="cpu",
        speech_augment="[]",  # Nkululeko has no telephone augmentation
        speech_encoder=encoder,
        precision=precision,
        cache_folder=working_directory / "cache",
        output_folder=run_directory,
    )
    return Run(run_directory).read_metrics()["ua"]


def train_nkululeko(python_path: Path, table_path: Path, labels: list[str], encoder: str) -> float:
    """Cross-validate a linear SVM with Nkululeko.

    Arguments
    ---------
    python_path : Path
        The interpreter of Nkululeko's environment.
    table_path : Path
        The table that `write_nkululeko_table` wrote.
    labels : list[str]
        The class names.
    encoder : str
        A key of `NKULULEKO_FEATURES`.

    Returns
    -------
    float
        The unweighted accuracy (UA), in percent.
    """
    working_directory = Path(tempfile.mkdtemp(dir=table_path.parent))
    sections: dict[str, dict[str, object]] = {
        "EXP": {"root": f"{working_directory}/", "name": "run", "save": False},  # it cannot pickle a Whisper model
        "DATA": {
            "databases": ["clips"],
            "clips": table_path,
            "clips.type": "csv",
            "clips.split_strategy": "speaker_split",
            "target": "emotion",
            "labels": labels,
        },
        "FEATS": NKULULEKO_FEATURES[encoder] | {"scale": "standard"},
        "MODEL": {"type": "svm", "kernel": "linear", "C_val": 0.1, "class_weight": True, "logo": 5},
    }
    config = configparser.ConfigParser()
    config.read_dict(sections)
    with (working_directory / "run.ini").open("w") as config_file:
        config.write(config_file)

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [str(python_path.absolute()), "-m", "nkululeko.nkululeko", "--config", "run.ini"]
    run_process(command, cwd=working_directory, env=environment)

    report = "".join(path.read_text() for path in working_directory.glob("run/results/**/*.txt"))
    return 100 * float(re.findall(r"UAR: ([\d.]+)", report)[0])


def write_nkululeko_table(table_path: Path, segments: pd.DataFrame) -> Path:
    """Write `segments` in Nkululeko's format, with the folds of `prepare` on `table_path`, and return the path."""
    run_directory = table_path.with_name("prepared")
    run_cli("prepare", RECIPE, table=table_path, output_folder=run_directory)
    test_sets = []
    for fold_index, manifest_path in enumerate(sorted(run_directory.glob("manifests/fold_*/test.csv"))):
        test_sets.append(pd.read_csv(manifest_path)[["ID"]].assign(fold=fold_index))

    table = segments.merge(pd.concat(test_sets)).rename(columns={"wav": "file", "label": "emotion"})
    output_path = table_path.with_name("nkululeko.csv")
    table[["file", "speaker", "emotion", "fold"]].to_csv(output_path, index=False)
    return output_path


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--emodb", type=Path, required=True, help="the EmoDB directory")
    parser.add_argument("--python", type=Path, required=True, help="the interpreter of Nkululeko's environment")
    parser.add_argument("--clips", type=int, default=140, help="the number of clips in the table")
    parser.add_argument("--encoder", choices=NKULULEKO_FEATURES, default="openai/whisper-small", help="the encoder")
    parser.add_argument("--precision", default="auto", help="the precision of speechbrain_ser")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed runs; the median is printed")
    return parser.parse_args()


def main() -> None:
    """Print one comparison row."""
    options = parse_arguments()
    segments = sample_emodb_segments(options.emodb.resolve(), options.clips)
    labels = sorted(set(segments["label"]))
    with tempfile.TemporaryDirectory() as temporary_directory:
        table_path = Path(temporary_directory, "table.csv")
        segments.to_csv(table_path, index=False)
        nkululeko_table_path = write_nkululeko_table(table_path, segments)
        workloads = {
            PACKAGE_NAME: partial(train_recipe, table_path, options.encoder, options.precision),
            "nkululeko": partial(train_nkululeko, options.python, nkululeko_table_path, labels, options.encoder),
        }
        timings = time_interleaved(workloads, options.repeats)

    package_seconds, package_ua = timings[PACKAGE_NAME]
    baseline_seconds, baseline_ua = timings["nkululeko"]
    workload = f"Table to report, {Path(options.encoder).name}, {len(segments)} clips, five folds"
    agreement = f"UA {baseline_ua:.1f} baseline, {package_ua:.1f} {PACKAGE_NAME}"
    print_comparison_header()
    print_comparison_row(workload, "Nkululeko", baseline_seconds, package_seconds, agreement)


if __name__ == "__main__":
    main()
