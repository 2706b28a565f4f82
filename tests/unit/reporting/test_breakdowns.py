"""Results by the columns of `report_by`."""

from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

from speechbrain_ser.errors import InputError
from speechbrain_ser.reporting.breakdowns import create_breakdowns, summarize_breakdowns
from speechbrain_ser.reporting.summary import format_group_tables
from speechbrain_ser.tasks import ClassificationTask, RegressionTask
from speechbrain_ser.training.ridge_trainer import RidgeTrainer
from tests.support.common import read_metrics, run_cli
from tests.support.prediction_tables import create_prediction_table

TASK = ClassificationTask(["a", "b"])
TEXT_RECIPE = "recipes/custom/text/recommended.yaml"


@pytest.fixture
def predictions():
    return create_prediction_table("ppqqrrss", "ababaaab", "abaaabab")


def summarize_column(predictions, values, column="site", name=None):
    breakdowns = create_breakdowns([name or column], predictions.assign(**{column: values}), [])
    return summarize_breakdowns(TASK, [predictions], breakdowns) | {"labels": TASK.class_names}


def test_groups_have_scores_and_intervals(predictions):
    results = summarize_column(predictions, ["x"] * 4 + ["y"] * 2 + [""] * 2)
    groups = results["by_site"]
    assert {name: metrics["ua"] for name, metrics in groups.items()} == {"x": 75, "y": 50, "unknown": 100}
    assert groups["x"]["speakers"] == 2
    assert groups["x"]["ua_ci95"][1] == 100
    assert groups["x"]["ua_ci95"][0] <= 50  # the UA of speaker q
    assert groups["y"]["ua_ci95"] is None
    assert groups["y"]["recall"] == {"a": 50, "b": None}
    assert "lacks that class" in "".join(format_group_tables(results))


def test_seeds_are_averaged(predictions):
    breakdowns = create_breakdowns(["label"], predictions, [])
    results = summarize_breakdowns(TASK, [predictions, predictions.assign(predicted="a")], breakdowns)
    assert results["by_label"]["a"]["recall"] == {"a": 90, "b": None}
    assert results["by_label"]["b"]["ua"] == pytest.approx(100 / 3)
    assert results["by_label"]["b"]["segments"] == 3


def test_ratings_are_grouped(predictions):
    table = predictions.assign(arousal=[1.0, 3.0] * 4, predicted_arousal=[1, 3] * 2 + [3, 1] * 2, site=list("xxxxyyyy"))
    results = summarize_breakdowns(
        RegressionTask(["arousal"]), [table], create_breakdowns(["site"], table, ["arousal"])
    )
    assert [metrics["ccc"] for metrics in results["by_site"].values()] == [1, -1]
    assert "95% interval" in format_group_tables(results | {"labels": [], "targets": ["arousal"]})[0]


@pytest.mark.parametrize(("name", "column"), [("Age group", "age_group"), ("origin", "user_origin")])
def test_header_resolves_to_its_column(predictions, name, column):
    assert list(summarize_column(predictions, ["10", "9"] * 4, column, name)[f"by_{column}"]) == ["9", "10"]


def test_many_numbers_are_cut_at_quartiles():
    predictions = create_prediction_table("pq" * 21, "a" * 42, "a" * 42)
    groups = summarize_column(predictions, [*map(str, range(41)), ""])["by_site"]
    assert [(name, metrics["segments"]) for name, metrics in groups.items()] == [
        ("under 10", 10),
        ("10 to under 20", 10),
        ("20 to under 30", 10),
        ("30 or more", 11),
        ("unknown", 1),
    ]


def test_rare_values_form_one_group():
    predictions = create_prediction_table("p" * 40, "a" * 40, "a" * 40)
    groups = summarize_column(predictions, [*(f"site{index}" for index in range(38)), "z", "z"])["by_site"]
    assert len(groups) == 31
    assert groups["z"]["segments"] == 2
    assert groups["all other values"]["segments"] == 9


@pytest.mark.parametrize("column", ["speaker", "agent", "actor"])
def test_speaker_names_are_aliased(predictions, column):
    results = summarize_column(predictions, "Durand_" + predictions["speaker"], column)
    assert "Durand_p" in results[f"by_{column}"]
    assert "Durand" not in "".join(format_group_tables(results))


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("text", "holds no transcript"),
        ("id", "holds no transcript, ID or path"),
        ("copy", "repeats the transcripts in text"),
        ("sentence", "more than 4 words"),
        ("blank", "is empty"),
        ("speakr", "Did you mean 'speaker'"),
    ],
)
def test_unusable_column_is_rejected(predictions, name, expected_message):
    segments = predictions.assign(text="help me", copy="Help me!", sentence="he is not breathing now", blank="")
    with pytest.raises(InputError, match=expected_message):
        create_breakdowns([name], segments, [])


def write_site_column(table_path, north_speakers):
    table = pd.read_csv(table_path)
    table["Site"] = table["speaker"].isin(north_speakers).map({True: "<north>", False: "south"})
    table.to_csv(table_path, index=False)


def test_finished_run_is_updated_without_training(tiny_overrides, table_copy, monkeypatch, capsys):
    overrides = tiny_overrides | {"table": table_copy, "output_folder": "out", "seeds": 1, "ridge_penalties": 1}
    write_site_column(table_copy, ["person1", "person2"])
    run_cli("train", TEXT_RECIPE, **overrides)
    run_directory = Path("out/seed_0")
    monkeypatch.setattr(RidgeTrainer, "fit", Mock(side_effect=AssertionError("trained again")))

    run_cli("train", TEXT_RECIPE, **overrides, report_by="Site")
    results = read_metrics(run_directory)
    assert results["by_site"]["south"]["segments"] == 24
    assert "&lt;north&gt;" in (run_directory / "report.html").read_text()
    assert f"| south    | 24       | 4        | {results['by_site']['south']['ua']:.1f}" in capsys.readouterr().out

    write_site_column(table_copy, ["person1", "person2", "person3"])
    run_cli("train", TEXT_RECIPE, **overrides, report_by="Site")
    assert read_metrics(run_directory)["by_site"]["south"]["segments"] == 18


def test_unknown_column_fails_before_training(tiny_overrides, run_cli_expecting_error):
    message = run_cli_expecting_error("train", TEXT_RECIPE, **tiny_overrides, report_by="site", output_folder="out")
    assert "the data has no column 'site'" in message
    assert not Path("out/run.json").exists()
