"""The ranking of calls in the index, and the tiers of a call's TextGrid."""

import json
from pathlib import Path

import pytest
from praatio import textgrid

from speechbrain_ser.analysis.schema import StoredAnalyses
from tests.support.call_pages import (
    SAMPLE_CALL_SECONDS,
    build_analysis,
    build_rated_analysis,
    build_row,
    replace_prediction,
    write_call_index,
    write_calls,
)
from tests.support.common import REPOSITORY_ROOT

NEGATIVE_RATINGS = [(1, 2.5), (2, -1)]


def read_tiers(call_name):
    grid = textgrid.openTextgrid(f"{call_name}.TextGrid", includeEmptyIntervals=False)
    return {tier.name: list(map(tuple, tier.entries)) for tier in grid.tiers}


def build_analyses(has_alert_threshold):
    rows_by_call = {
        "angry agent": [build_row(0, 1, "agent", 1, alert=1), build_row(2, 2, "caller", 0.1, alert=0)],
        "unknown": [build_row(0, 1, "", 0.8, duration=3, alert=0), build_row(4, 2, "", 0.4, alert=0)],
        "outburst": [
            build_row(0, 1, "caller", 0.0, role_guessed=1, alert=0),
            build_row(2, 1, "caller", 0.9, role_guessed=1, alert=1),
        ],
        "silent": [],
    }
    row_overrides = {} if has_alert_threshold else {"alert": ""}
    return [build_analysis(name, [row | row_overrides for row in rows]) for name, rows in rows_by_call.items()]


def test_calls_are_ranked_on_caller_speech():
    index = write_call_index(*build_analyses(has_alert_threshold=False))
    assert list(index["score"][:3].items()) == [("unknown", 0.7), ("outburst", 0.45), ("angry agent", 0.1)]
    assert list(index["ranked_on"]) == ["all speech", "caller (guessed)", "caller", "nothing"]


def test_caller_alerts_rank_first():
    index = write_call_index(*build_analyses(has_alert_threshold=True))
    assert list(index.index) == ["outburst", "unknown", "angry agent", "silent"]
    assert list(index.loc["angry agent", ["alerts", "ranked_alerts", "peak_start"]]) == [1, 0, 2]


@pytest.mark.parametrize(
    ("labels", "expected_labels"),
    [
        (["colère", "joie", "neutre", "tristesse"], ["colère"]),
        (["frustrated", "happy", "neutral", "sad"], ["frustrated", "sad"]),
        (["happy", "neutral"], ["happy"]),
        (["negative", "positive"], ["negative"]),
        (["anger", "fear"], ["anger"]),
        (["billing", "cancel", "other"], ["billing"]),
    ],
)
def test_default_ranking_labels(labels, expected_labels):
    prediction_columns = {"predicted": labels[0]} | {f"p_{label}": 0.25 for label in labels}
    row = replace_prediction(build_row(0, 1, "caller", 0), prediction_columns)
    index = write_call_index(build_analysis("call", [row], labels=labels))
    assert f"ranked by {' and '.join(expected_labels)}</h1>" in Path("index.html").read_text()
    assert index["score"]["call"] == 0.25 * len(expected_labels)


@pytest.mark.parametrize(
    ("ranking", "expected_scores"),
    [(["valence"], [("negative", 0.75), ("positive", 4.5)]), ([], [("positive", 4.5), ("negative", 1.5)])],
)
def test_calls_are_ranked_by_rating(ranking, expected_scores):
    positive_call = build_rated_analysis("positive", [(4, 4), (5, 5), (None, None)])
    negative_call = build_rated_analysis("negative", NEGATIVE_RATINGS)
    index = write_call_index(positive_call, negative_call, ranking=ranking)
    assert list(index["score"].items()) == expected_scores


def test_valence_ranking_shows_lowest_rating():
    write_calls(build_rated_analysis("negative", NEGATIVE_RATINGS, ranking=["valence"]))
    assert "Lowest valence:</b> 0:02" in Path("negative.html").read_text()


def test_textgrid_has_rating_tiers():
    write_calls(build_rated_analysis("negative", NEGATIVE_RATINGS))
    intervals = read_tiers("negative")["channel 0 caller valence"]
    assert [label for _, _, label in intervals] == ["2.50", "-1.00"]


def test_textgrid_has_tiers_per_speaker():
    rows = [build_row(1, 1, "agent", 0), build_row(2, 2, "caller", 1, text='a "b"'), build_row(27, 3, "agent", 0)]
    write_calls(build_analysis("mono", rows))
    tiers = read_tiers("mono")
    assert list(tiers)[::2] == [f"channel 0 {speaker} emotion" for speaker in ("caller", "agent 1", "agent 3")]
    assert tiers["channel 0 caller text"] == [(2, 3, 'a "b"')]
    assert tiers["channel 0 agent 3 emotion"][0][1] == SAMPLE_CALL_SECONDS
    assert Path("mono.TextGrid").read_text().count("intervals: size = 3") == 4  # Praat requires the empty intervals


@pytest.mark.parametrize("format_version", [1, 2])
def test_earlier_format_loses_no_value(format_version):
    directory = REPOSITORY_ROOT / f"tests/data/stored/analysis_{format_version}"
    stored_rows = json.loads((directory / "synthetic_01.json").read_text())["segments"]
    (analysis,) = StoredAnalyses(directory)
    migrated_rows = analysis.build_rows()
    assert analysis.format_version == format_version
    assert len({row["ID"] for row in migrated_rows}) == 21
    voice_by_channel = {1: 1, 0: 2}
    for stored_row, migrated_row in zip(stored_rows, migrated_rows, strict=True):
        assert stored_row.items() <= migrated_row.items()
        assert migrated_row.keys() == set(analysis.columns)
        assert migrated_row["voice"] == voice_by_channel[stored_row["channel"]]
        assert migrated_row["role"] == ""
        assert migrated_row["wav"] == ""

    assert write_calls(analysis)["ranked_on"]["synthetic_01"] == "all speech"
    tier_names = [name[:25] for name in read_tiers("synthetic_01")]
    assert tier_names == ["channel 1 voice 1 emotion", "channel 0 voice 2 emotion"]
