"""Annotators' votes in a dataset."""

import json

import pytest

from speechbrain_ser import InputError
from tests.support.common import PAPER_RECIPE
from tests.support.prepared_datasets import add_annotator_columns, load_dataset, read_rows


@pytest.fixture
def annotated_table(table_copy):
    add_annotator_columns(table_copy)
    return table_copy


def test_hard_labels_exclude_disputed_rows(annotated_table):
    dataset = load_dataset(table=annotated_table)
    assert "Left out 6 segments on which the annotators disagree" in dataset.corpus.notes[-1]
    assert "votes" not in dataset.segments


def test_disputed_rows_only_extend_training(annotated_table):
    dataset = load_dataset(table=annotated_table, soft_labels=True)
    assert dataset.scored_digest == load_dataset(table=annotated_table).scored_digest
    assert dataset.labels == ["anger", "fear", "neutral"]
    for fold in dataset.folds:
        training_rows = dataset.segments.iloc[fold.train]
        is_disputed = training_rows["label"] == ""
        assert set(training_rows["speaker"][is_disputed]) == set(training_rows["speaker"][~is_disputed])


def test_disputed_rows_follow_the_split_column(annotated_table):
    rows = read_rows(annotated_table)
    rows["split"] = rows["speaker"].map({"person1": "test", "person2": "test", "person3": "dev"}).fillna("train")
    # person1 and person6 keep only their disputed rows.
    is_dropped = rows["speaker"].isin(["person1", "person6"]) & (rows["label"] != "")
    rows[~is_dropped].to_csv(annotated_table, index=False)
    dataset = load_dataset(table=annotated_table, soft_labels=True)
    assert set(dataset.segments["speaker"].iloc[dataset.folds[0].train]) == {"person4", "person5", "person6"}


def test_label_map_applies_to_votes(annotated_table):
    segments = load_dataset(table=annotated_table, soft_labels=True, label_map="{fear: neutral}").segments
    assert set(segments["votes"][segments["label"] == ""]) == {'{"anger": 1, "neutral": 1}'}


def test_soft_labels_need_annotator_columns(table):
    with pytest.raises(InputError, match="has no annotators' labels"):
        load_dataset(table=table, soft_labels=True)


def test_cemo_major_labels_count_twice():
    dataset = load_dataset(PAPER_RECIPE, soft_labels=True)
    assert dataset.scored_digest == load_dataset(PAPER_RECIPE).scored_digest
    for row in dataset.segments.itertuples():
        votes = [row.coder1_major, row.coder2_major] * 2 + [row.coder1_minor, row.coder2_minor]
        assert json.loads(row.votes) == {label: votes.count(label) for label in dataset.labels if label in votes}
    assert dataset.segments["votes"].str.contains(",").any()
