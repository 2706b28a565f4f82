"""Identifying the speakers of a user's table."""

import pandas as pd
import pytest

from speechbrain_ser import InputError
from speechbrain_ser.data.parsing import normalize_id
from speechbrain_ser.data.speakers import find_ambiguous_names
from tests.support.prepared_datasets import load_dataset, read_rows, replace_columns


@pytest.mark.parametrize("speaker_column", [None, ["Agent", "caller"] * 18], ids=["missing", "roles"])
def test_unknown_speakers_need_group_by(table_copy, speaker_column):
    rows = read_rows(table_copy).drop(columns="speaker")
    if speaker_column:
        rows["speaker"] = speaker_column
    rows.to_csv(table_copy, index=False)
    with pytest.raises(InputError, match="has no speaker IDs"):
        load_dataset(table=table_copy)
    assert load_dataset(table=table_copy, group_by="Call").segments["speaker"].nunique() == 6


def test_speakers_derive_from_call_role_and_agent(table_copy):
    replace_columns(table_copy, speaker=["agent", "caller"] * 18, agent=["7"] * 18 + ["8"] * 18)
    expected_callers = {f"caller c{call}" for call in range(1, 7)}
    assert set(load_dataset(table=table_copy).segments["speaker"]) == {"agent 7", "agent 8", *expected_callers}


@pytest.mark.parametrize(
    "spellings",
    [("1", "01", "1.0"), ("Zo\u00e9 B", "ZOE\u0301  b", "zo\u00e9\u00a0b"), ("agent 7", "Agent_07", "agent\uff17")],
    ids=ascii,
)
def test_spellings_of_one_id_are_merged(table_copy, spellings):
    replace_columns(table_copy, speaker=[*spellings, *spellings, *read_rows(table_copy)["speaker"][6:]])
    assert load_dataset(table=table_copy).segments.groupby("speaker").size().tolist() == [6] * 6


def test_different_numbers_stay_distinct():
    speaker_ids = ["1_11", "11_1", "111", "1.1", "1.10", "10", "1"]
    assert len(set(map(normalize_id, speaker_ids))) == len(speaker_ids)


@pytest.mark.parametrize(
    ("names", "is_ambiguous"),
    [
        (["Hélène", "helene"], True),
        (["Hélène", "Helène"], True),
        (["Søren", "Soren"], True),
        (["Ελένη", "Ελενη"], True),
        (["Алёна", "Алена"], True),
        (["Hélène", "HE\u0301LE\u0300NE"], False),  # one speaker already
        (["कमल", "कमला"], False),
        (["रीना", "राना"], False),
        (["かき", "かぎ"], False),
        (["Май", "Маи"], False),
    ],
)
def test_only_optional_diacritics_are_ambiguous(names, is_ambiguous):
    errors = find_ambiguous_names(pd.Series(names), pd.Series(["row 2", "row 3"]))
    assert len(errors) == int(is_ambiguous)
