"""Parsing and validation of the rating columns that `targets` names."""

import pytest

from speechbrain_ser import InputError
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.corpora.prepare import prepare_dataset
from tests.support import fake_corpora
from tests.support.common import build_arguments
from tests.support.regression import build_rated_rows


def prepare_rated_dataset(rows, **overrides):
    rows.to_csv("table.csv", index=False)
    overrides = {"table": "table.csv", "targets": "[arousal, valence]"} | overrides
    recipe = load_recipe("recipes/custom/speech/recommended.yaml", build_arguments(**overrides))
    return prepare_dataset(recipe.data)


@pytest.fixture
def rows(table):
    """Rated rows, of which the first has no ratings and the second has a localized number."""
    rows = build_rated_rows(table).astype(object)
    rows.loc[0, ["arousal", "valence"]] = ""
    rows.loc[1, "valence"] = "\N{MINUS SIGN}0,5"
    return rows


def test_unrated_rows_are_skipped(rows):
    dataset = prepare_rated_dataset(rows.rename(columns={"arousal": "Activation"}), columns="{arousal: Activation}")
    assert len(dataset.segments) == 35
    assert "Left out 1 segments that have no ratings." in dataset.corpus.notes


def test_localized_numbers_are_parsed(rows):
    assert prepare_rated_dataset(rows).segments["valence"][0] == -0.5


def test_invalid_ratings_are_listed_by_row(rows):
    rows.loc[2, "arousal"] = "high"
    rows.loc[3, "valence"] = ""
    with pytest.raises(InputError, match=r"row 4: arousal 'high' is not a number\s+row 5: valence is empty"):
        prepare_rated_dataset(rows)


@pytest.mark.parametrize(
    ("targets", "message"), [("dominance", "no dominance column"), ("duration", "names another column")]
)
def test_invalid_target_name_is_rejected(rows, targets, message):
    with pytest.raises(InputError, match=message):
        prepare_rated_dataset(rows, targets=targets)


def test_constant_target_is_rejected(table):
    with pytest.raises(InputError, match="all the ratings of arousal are the same"):
        prepare_rated_dataset(build_rated_rows(table).assign(arousal=3))


def test_iemocap_has_ratings_for_every_turn(tmp_path):
    fake_corpora.write_iemocap(tmp_path)
    recipe = load_recipe("recipes/IEMOCAP/speech/ratings.yaml", build_arguments(data_folder=tmp_path))
    segments = prepare_dataset(recipe.data).segments.set_index("ID")
    assert len(segments) == 120  # including those without a majority label
    assert segments.loc["Ses01M_script01_1b_M022", ["valence", "arousal", "dominance"]].tolist() == [3, 3.5, 3]
