"""A user's own columns, in the dataset, in the manifests and in a run's identity."""

from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.data.manifests import write_manifests
from speechbrain_ser.experiments.dependencies import compute_run_digests
from tests.support.prepared_datasets import SPEECH_RECIPE


def write_table(name="table.csv", **columns):
    """Write 6 rows, two for each of 3 speakers, with `columns` added."""
    rows = {"ID": list("abcdef"), "speaker": list("xxyyzz"), "label": ["anger", "fear"] * 3, "text": "hello"}
    pd.DataFrame(rows | columns).to_csv(name, index=False)
    return Path(name)


def prepare(**settings):
    return prepare_dataset(DataSettings(corpus="custom", modalities="text", number_of_folds=3, **settings))


def write_dataset_manifests(dataset):
    write_manifests(dataset.segments, dataset.folds, False, dataset.targets, Path("manifests"))


@pytest.mark.parametrize(
    ("header", "expected_name"),
    [
        ("Gender", "gender"),
        ("Âge (years)", "âge_years"),
        ("duration", "user_duration"),
        ("origin", "user_origin"),
        ("weight", "user_weight"),
        ("transcript", "user_transcript"),
        ("label_anna", "user_label_anna"),
        ("p_anger", "user_p_anger"),
        ("class", "user_class"),
        ("2nd opinion", "user_2nd_opinion"),
    ],
)
def test_extra_column_round_trips_through_manifests(header, expected_name):
    cells = ["007", "", "=1+1", "a, b", "NA", "1.50"]
    dataset = prepare(table=write_table(**{header: cells}))
    write_dataset_manifests(dataset)
    for actual in (dataset, prepare(manifests="manifests")):
        assert actual.extra_columns == [expected_name]
        assert actual.segments[expected_name].tolist() == cells


def test_colliding_names_stay_distinct():
    dataset = prepare(table=write_table(duration="1", user_duration="2", Site="3", site="4"))
    expected = {"user_user_duration": "1", "user_duration": "2", "user_site": "3", "site": "4"}
    assert dataset.segments[dataset.extra_columns].iloc[0].to_dict() == expected


def test_replaced_column_is_kept_and_ignored_column_is_not():
    table = write_table(emotion=["joy", "calm"] * 3, sex="f")
    dataset = prepare(table=table, columns={"label": "emotion", "sex": None})
    assert dataset.extra_columns == ["user_label"]


def test_column_of_one_source_is_empty_in_the_others():
    first = write_table("first.csv", Gender="f")
    second = write_table("second.csv", speaker=list("uuvvww"))
    dataset = prepare(sources=[{"table": first}, {"table": second}])
    assert dataset.segments["gender"].tolist() == ["f"] * 6 + [""] * 6


def test_column_that_differs_between_folds_is_ignored_with_a_note():
    write_dataset_manifests(prepare(table=write_table()))
    for path in Path("manifests").rglob("*.csv"):
        pd.read_csv(path).assign(part=path.stem).to_csv(path, index=False)
    dataset = prepare(manifests="manifests")
    assert len(dataset.segments) == 6
    assert dataset.extra_columns == []
    assert "The column part is ignored" in dataset.corpus.notes[0]


@pytest.mark.parametrize("column", ["gender", "sex"])
def test_edited_column_changes_the_digests_only_with_a_user_brain(column):
    Path("my_brain.py").write_text("")
    default_recipe = load_recipe(SPEECH_RECIPE, []).with_overrides(modalities=["text"])
    brain_recipe = type(default_recipe)("brain", default_recipe.entries | {"brain": "brain: !name:my_brain.Brain\n"})
    original = prepare(table=write_table(**{column: "f"}))
    edited = prepare(table=write_table(**{column: list("fffffm")}))
    assert compute_run_digests(default_recipe, original) == compute_run_digests(default_recipe, edited)
    assert compute_run_digests(brain_recipe, original) != compute_run_digests(brain_recipe, edited)
