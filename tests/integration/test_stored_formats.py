"""Runs and models that earlier releases wrote still open. The files in data/stored are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser.config import run_inputs
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.storage.atomic import compute_digest
from tests.support.common import PAPER_RECIPE, REPOSITORY_ROOT, build_arguments, read_metrics, run_cli

pytestmark = pytest.mark.usefixtures("tones_are_speech")

STORED_DIRECTORY = REPOSITORY_ROOT / "tests/data/stored"
FORMAT_3_KEYS = {
    run_inputs.SEGMENT_IDS: "segment IDs",
    run_inputs.format_encoder_weights_key(1): "weights of encoder 1",
    run_inputs.MEMBER_RUNS: "runs that it builds on",
    run_inputs.PACKAGE_CODE: "code of speechbrain_ser",
}


@pytest.fixture(params=sorted(STORED_DIRECTORY.glob("version_*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def stored_run(request):
    return request.param


def test_stored_model_reproduces_predictions(stored_run, table):
    run_cli("predict", stored_run / "model", table, output="actual.csv", precision="fp32")
    expected = pd.read_csv(stored_run / "predictions.csv").set_index("ID").filter(regex="^p_|^predicted_")
    actual = pd.read_csv("actual.csv").set_index("ID").loc[expected.index, expected.columns]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_compare_reads_stored_run(stored_run, capsys):
    run_cli("compare", stored_run, stored_run)
    metrics = read_metrics(stored_run)
    expected_score = f"{metrics['ccc']:.3f}" if "targets" in metrics else f"{metrics['ua']:.1f}"
    assert f"| {expected_score} " in capsys.readouterr().out


def test_data_digests_equal_those_of_format_1(table):
    stored_digests = Run(STORED_DIRECTORY / "version_1/paper").read_record()["inputs"]
    recipe = load_recipe(PAPER_RECIPE, build_arguments(corpus="custom", table=table, number_of_folds=3))
    digests = prepare_dataset(recipe.data).compute_digests(recipe.data.modalities)
    assert digests.items() <= stored_digests.items()


def rewrite_as_format_3(record_path, member_digests):
    """Rewrite `record_path` as an earlier release wrote it, and return its input digests."""
    record = json.loads(record_path.read_text())
    digests = record["inputs"] | {
        run_inputs.PACKAGE_CODE: "earlier",
        run_inputs.MEMBER_RUNS: compute_digest(member_digests),
    }
    digests = {FORMAT_3_KEYS.get(key, key): digest for key, digest in digests.items()}
    record_path.write_text(json.dumps(record | {"format_version": 3, "inputs": digests}))
    return digests


@pytest.fixture(scope="module")
def format_3_late_fusion(tiny_overrides, tmp_path_factory):
    """Return the directory of a finished late-fusion run in format 3, and the `train` arguments that created it."""
    results_directory = tmp_path_factory.mktemp("results")
    arguments = build_arguments(
        "train",
        "recipes/custom/fusion/recommended.yaml",
        **tiny_overrides,
        late_fusion=True,
        speech_augment="[]",
        folds=1,
        results_folder=results_directory,
    )
    run_cli(*arguments)
    member_digests = []
    for modality in ("speech", "text"):
        (member_path,) = results_directory.glob(f"custom/{modality}-*/run.json")
        member_digests.append(rewrite_as_format_3(member_path, []))
    (record_path,) = results_directory.glob("custom/fusion_*/run.json")
    rewrite_as_format_3(record_path, member_digests)
    for directory in list(results_directory.glob("custom/*")):  # an earlier release computed other fingerprints
        directory.rename(directory.with_suffix(".earlier"))
    return record_path.parent.with_suffix(".earlier"), arguments


@pytest.mark.parametrize("option", ["--test_only", "--output_folder={}"])
def test_format_3_late_fusion_opens(format_3_late_fusion, option, capsys):
    run_directory, arguments = format_3_late_fusion
    original_runs = set(run_directory.parent.iterdir())
    original_metrics = (run_directory / "metrics.json").read_bytes()
    capsys.readouterr()
    run_cli(*arguments, option.format(run_directory))
    assert str(Path(run_directory, "report.html")) in capsys.readouterr().out
    assert (run_directory / "metrics.json").read_bytes() == original_metrics
    assert set(run_directory.parent.iterdir()) == original_runs
