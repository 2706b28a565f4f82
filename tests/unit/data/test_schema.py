"""The declared columns."""

from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.data.schema import SCHEMA, is_reserved_column
from tests.support.common import run_cli
from tests.support.prepared_datasets import TEXT_RECIPE, load_dataset, replace_columns


def test_prepared_columns_are_declared(table):
    assert set(load_dataset(table=table).segments) <= {column.name for column in SCHEMA}


@pytest.mark.parametrize("name", ["duration", "Start Time", "kept_together", "problem", "p_anger", "predicted_valence"])
def test_internal_names_are_reserved(name):
    assert is_reserved_column(name)


def test_user_columns_do_not_shadow_derived_ones(table_copy):
    run_cli("prepare", TEXT_RECIPE, table=table_copy, output_folder="original")
    derived_columns = ["duration", "group", "audio_digest", "origin", "problem", "time_hint"]
    replace_columns(table_copy, **dict.fromkeys(derived_columns, "x"))
    run_cli("prepare", TEXT_RECIPE, table=table_copy, output_folder="extended")
    manifest = "manifests/fold_1/test.csv"
    expected = pd.read_csv(Path("original", manifest)).assign(**{f"user_{name}": "x" for name in derived_columns})
    pd.testing.assert_frame_equal(pd.read_csv(Path("extended", manifest)), expected)
