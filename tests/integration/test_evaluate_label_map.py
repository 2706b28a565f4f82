"""The `evaluate` command on a table whose labels differ from the model's."""

import pytest

from tests.support.common import read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table

pytestmark = pytest.mark.usefixtures("tones_are_speech")


@pytest.fixture(scope="module")
def evaluate_arguments(speech_run, tmp_path_factory):
    table_path = write_held_out_table(tmp_path_factory.mktemp("held_out") / "corpus")
    table_path.write_text(table_path.read_text().replace(",anger,", ",Angry,").replace(",neutral,", ",calm,"))
    return ["evaluate", speech_run / "model", table_path]


def test_unknown_labels_are_listed(evaluate_arguments, run_cli_expecting_error):
    assert "the table has angry, calm" in run_cli_expecting_error(*evaluate_arguments, output_folder="out")


def test_run_directory_is_not_overwritten(evaluate_arguments, speech_run, run_cli_expecting_error):
    assert "holds a training run" in run_cli_expecting_error(*evaluate_arguments, output_folder=speech_run)


def test_label_map_renames_and_drops_labels(evaluate_arguments, tmp_path):
    run_cli(*evaluate_arguments, output_folder="out", label_map="{angry: anger, calm: null}")
    metrics = read_metrics(tmp_path / "out")
    assert metrics["segments"] == 24
    assert metrics["ua"] == 100
    assert "By speaker" in (tmp_path / "out/report.html").read_text()
