"""Merging and dropping classes with `label_map`."""

import pytest

from speechbrain_ser import InputError
from tests.support.prepared_datasets import load_dataset, read_rows, replace_columns


def test_label_map_merges_classes(table):
    assert load_dataset(table=table, label_map="{Fear: upset, anger: upset}").labels == ["neutral", "upset"]


def test_label_map_drops_a_class(table):
    assert len(load_dataset(table=table, label_map="{fear: null}").segments) == 24


def test_unknown_label_gets_a_suggestion(table):
    with pytest.raises(InputError, match="Did you mean 'fear'"):
        load_dataset(table=table, label_map="{feer: null}")


def test_labels_are_not_parsed_as_yaml_scalars(table_copy):
    labels = read_rows(table_copy)["label"].map({"anger": "01", "fear": "no", "neutral": "1.10"})
    replace_columns(table_copy, label=labels)
    assert load_dataset(table=table_copy, label_map="{01: calm, no: 02, 1.10: yes}").labels == ["02", "calm", "yes"]


def test_label_map_ignores_unicode_form(table_copy):
    replace_columns(table_copy, label=["col\u00e8re", "cole\u0300re", "x"] * 12)
    assert load_dataset(table=table_copy, label_map="{cole\u0300re: anger}").labels == ["anger", "x"]
