"""Loading and saving a call's analysis."""

import json
from pathlib import Path

import pytest

from speechbrain_ser.analysis.schema import load_analysis
from tests.support.fake_analysis import NEUTRAL_PROBABILITIES, write_analysis


@pytest.fixture
def analysis_path():
    directory = write_analysis(get_probabilities=lambda _, index: NEUTRAL_PROBABILITIES if index else None)
    return directory / "mono.json"


def test_json_round_trip_is_lossless(analysis_path):
    assert load_analysis(analysis_path).to_json() == json.loads(analysis_path.read_text())


def test_renamed_file_is_ignored(analysis_path):
    assert load_analysis(analysis_path.rename("other.json")) is None


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format_version": 3, "name": "call"}'])
def test_unrelated_file_is_ignored(content):
    path = Path("call.json")
    path.write_text(content)
    assert load_analysis(path) is None
