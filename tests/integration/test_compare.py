"""`compare`."""

import shutil

import pandas as pd

from tests.support.common import read_metrics, run_cli


def test_difference_is_against_first_run(speech_run, fusion_run, capsys):
    run_cli("compare", fusion_run, speech_run)
    expected_difference = read_metrics(speech_run)["ua"] - read_metrics(fusion_run)["ua"]
    assert f"{expected_difference:+.1f} [" in capsys.readouterr().out


def test_valid_split_selects_one_run_per_fold(speech_run, fusion_run, capsys):
    run_cli("compare", fusion_run, speech_run, split="valid")
    assert capsys.readouterr().out.count(" * ") == 3


def test_different_segments_are_rejected(speech_run, tmp_path, run_cli_expecting_error):
    truncated_run = shutil.copytree(speech_run, tmp_path / "truncated")
    predictions_path = truncated_run / "predictions.csv"
    pd.read_csv(predictions_path)[1:].to_csv(predictions_path, index=False)
    assert "differ in 1 rows" in run_cli_expecting_error("compare", speech_run, truncated_run)
