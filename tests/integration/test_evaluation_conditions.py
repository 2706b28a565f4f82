"""`evaluate --conditions` scores a model on augmented audio."""

import pytest

from tests.support.common import read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table


@pytest.fixture(scope="module")
def evaluate_command(speech_run, tmp_path_factory):
    table = write_held_out_table(tmp_path_factory.mktemp("held_out") / "corpus")
    return ["evaluate", speech_run / "model", table, "--output_folder=out"]


def test_unknown_condition_is_rejected(evaluate_command, run_cli_expecting_error):
    assert "'gms' is not one of" in run_cli_expecting_error(*evaluate_command, "--conditions", "gms")


def test_each_condition_is_reported(evaluate_command, tmp_path):
    run_cli(*evaluate_command, "--conditions", "gsm", "speed+speed+speed+noise_10db")
    metrics = read_metrics(tmp_path / "out")
    clean_metrics, _, degraded_metrics = metrics["by_condition"].values()
    assert clean_metrics["ua"] == metrics["ua"]
    assert degraded_metrics["ua"] < metrics["ua"]
    assert "By condition" in (tmp_path / "out/report.html").read_text()
