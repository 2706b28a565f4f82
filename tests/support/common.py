"""Paths in the repository, and running commands in the test process."""

import json
import os
from pathlib import Path

import pytest

from speechbrain_ser import cli

REPOSITORY_ROOT = Path(__file__).parents[2]
SAMPLE_DIRECTORY = REPOSITORY_ROOT / "recipes" / "CEMO" / "sample"
PAPER_RECIPE = "hparams/w2v2_flaubert_model_fusion.yaml"
MODELS_TAG = "!name:speechbrain_ser.models."


def build_arguments(*arguments, **options):
    """Return a command line: the positional `arguments`, then each of `options` as `--key=value`."""
    return [*map(str, arguments), *(f"--{key}={value}" for key, value in options.items())]


def run_cli(*arguments, **options):
    """Run a command in this process, and require exit status 0."""
    assert cli.main(build_arguments(*arguments, **options)) == 0


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def get_real_data(corpus_name):
    """Return the directory of `corpus_name` in SER_TEST_DATA, or skip the test if it is missing."""
    data_root = Path(os.environ.get("SER_TEST_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
    if not (data_root / corpus_name).exists():
        pytest.skip(f"SER_TEST_DATA holds no {corpus_name}")
    return data_root / corpus_name
