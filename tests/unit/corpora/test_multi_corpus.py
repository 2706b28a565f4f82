"""Several corpora in one recipe."""

import pytest

from speechbrain_ser import InputError
from tests.support.prepared_datasets import MULTI_CORPUS_YAML, load_dataset, write_multi_corpus_recipe


@pytest.fixture
def recipe_path():
    return write_multi_corpus_recipe()


def test_sources_have_separate_speaker_ids(recipe_path):
    segments = load_dataset(recipe_path).segments
    assert segments["source"].value_counts().to_dict() == {"RAVDESS": 48, "CaFE": 24, "EmoDB": 10, "calls": 6}
    assert segments["speaker"].nunique() == 24 + 12 + 5 + 6  # three corpora have a speaker 03


def test_each_fold_holds_out_one_tested_source(recipe_path):
    dataset = load_dataset(recipe_path)
    sources = dataset.segments["source"]
    for fold, test_source in zip(dataset.folds, ["CaFE", "EmoDB", "RAVDESS"], strict=True):
        assert set(sources[fold.test]) == {test_source}
        assert test_source not in {*sources[fold.train], *sources[fold.valid]}
        assert (sources[fold.train] == "calls").sum() == 6


def test_speaker_folds_never_test_train_only_rows(recipe_path):
    folds = load_dataset(recipe_path, source_folds="by_speaker").folds
    assert len(folds) == 5
    assert sum(len(fold.test) for fold in folds) == 82


@pytest.mark.parametrize(
    ("original_text", "replacement_text", "expected_message"),
    [
        ("weight: 0.5", "wieght: 0.5", "sources.1.wieght"),
        ("weight: 0.5", "weight: 0", "sources.1.weight"),
        ("name: calls", "name: CaFE", "a unique name"),
        ("{angry: anger}", "{}", "the class 'angry'"),
    ],
)
def test_invalid_source_raises(recipe_path, original_text, replacement_text, expected_message):
    recipe_path.write_text(MULTI_CORPUS_YAML.replace(original_text, replacement_text))
    with pytest.raises(InputError, match=expected_message):
        load_dataset(recipe_path)
