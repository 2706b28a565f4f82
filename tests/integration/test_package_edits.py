"""An edit to the package starts a new run and new features; an edit to a comment or a report does not."""

import json
import shutil
from pathlib import Path

import pytest

from speechbrain_ser.config.run_inputs import PACKAGE_CODE, describe_input
from tests.support.common import REPOSITORY_ROOT, build_arguments, read_metrics, run_cli
from tests.support.forked_python import run_forked_python

RECIPE = REPOSITORY_ROOT / "recipes/custom/speech/recommended.yaml"


def replace_text(path, old_text, new_text):
    text = Path(path).read_text()
    assert old_text in text
    Path(path).write_text(text.replace(old_text, new_text))


@pytest.fixture
def overrides(tiny_overrides, encoders):
    return tiny_overrides | {"speech_encoder": encoders["whisper"], "cache_folder": "cache"}


@pytest.fixture
def train_with_copy(overrides):
    """Train in a new process, which imports a copy of the package from the working directory."""
    for name in ("speechbrain_ser", "hparams", "recipes/custom"):
        shutil.copytree(REPOSITORY_ROOT / name, name)

    def run_train(**extra_overrides):
        arguments = build_arguments("train", RECIPE, **overrides | extra_overrides)
        return run_forked_python("-m", "speechbrain_ser", *arguments)

    return run_train


def test_only_code_edits_invalidate_results(overrides, train_with_copy):
    run_cli("train", RECIPE, **overrides)
    (original_run,) = Path("results/custom").iterdir()
    assert read_metrics(original_run)["ua"] > 80

    replace_text("speechbrain_ser/models/pooling.py", "import torch\n", "import torch  # a comment\n\n")
    replace_text("speechbrain_ser/models/pooling.py", "mean and standard deviation", "mean and deviation")
    replace_text("speechbrain_ser/config/settings.py", "Peak learning rate.", "Maximum learning rate.")
    replace_text("speechbrain_ser/reporting/summary.py", "import pandas as pd\n", "import pandas as pd\n\nUNUSED = 1\n")
    assert train_with_copy().returncode == 0
    assert list(Path("results/custom").iterdir()) == [original_run]

    replace_text("speechbrain_ser/models/pooling.py", "frames = frames.float()", "frames = frames.float() * 0")
    assert train_with_copy().returncode == 0
    (edited_run,) = set(Path("results/custom").iterdir()) - {original_run}
    assert read_metrics(edited_run)["ua"] == pytest.approx(100 / 3)

    process = train_with_copy(output_folder=original_run)
    assert process.returncode == 1
    assert describe_input(PACKAGE_CODE) in process.stderr


@pytest.fixture
def run_of_other_code(overrides):
    run_cli("train", RECIPE, **overrides, folds=1, output_folder="results/custom/run")
    return Path("results/custom/run")


def set_code_digest(run_directory, code_digest):
    record = json.loads((run_directory / "run.json").read_text())
    del record["inputs"][PACKAGE_CODE]
    if code_digest is not None:
        record["inputs"][PACKAGE_CODE] = code_digest
    (run_directory / "run.json").write_text(json.dumps(record))


def test_finished_run_of_earlier_release_opens(overrides, run_of_other_code, capsys):
    set_code_digest(run_of_other_code, None)
    stored_metrics = (run_of_other_code / "metrics.json").read_bytes()
    capsys.readouterr()
    run_cli("train", RECIPE, **overrides, folds=1, output_folder=run_of_other_code)
    assert "stored results" in capsys.readouterr().err
    assert (run_of_other_code / "metrics.json").read_bytes() == stored_metrics


@pytest.mark.parametrize("code_digest", [None, "other"])
def test_run_of_other_code_is_not_resumed(overrides, run_of_other_code, run_cli_expecting_error, code_digest):
    set_code_digest(run_of_other_code, code_digest)
    message = run_cli_expecting_error("train", RECIPE, **overrides, output_folder=run_of_other_code)
    assert describe_input(PACKAGE_CODE) in message
    assert not (run_of_other_code / "fold_2").exists()


@pytest.mark.parametrize("code_digest", [None, "other"])
def test_test_only_finds_run_of_other_code(overrides, run_of_other_code, capsys, code_digest):
    set_code_digest(run_of_other_code, code_digest)
    capsys.readouterr()
    run_cli("train", RECIPE, "--test_only", **overrides, folds=1)
    assert str(run_of_other_code / "report.html") in capsys.readouterr().out


def test_refit_applies_to_subset_of_folds(overrides):
    run_cli("train", RECIPE, **overrides, folds=2, final_model="refit", output_folder="run")
    assert read_metrics(Path("run"))["final_model_fold"] is None
    final_weights = Path("run/model/trained.safetensors").read_bytes()
    assert final_weights != Path("run/fold_2/model/trained.safetensors").read_bytes()
