"""The corpus readers, on real releases and on real file listings."""

from collections import Counter
from pathlib import Path

import pytest

from speechbrain_ser.corpora.registry import read_corpus
from tests.support.common import get_real_data
from tests.support.prepared_datasets import list_test_speakers, load_data_settings, load_dataset

pytestmark = pytest.mark.real_data

CAFE_CLASS_SIZES = dict.fromkeys(["anger", "disgust", "happiness", "fear", "surprise", "sadness"], 144) | {
    "neutral": 72
}
OREAU_CLASS_SIZES = {
    "anger": 67,
    "disgust": 67,
    "happiness": 62,
    "neutral": 70,
    "fear": 51,
    "surprise": 62,
    "sadness": 55,
}
EMODB_CLASS_SIZES = {
    "anger": 127,
    "boredom": 81,
    "neutral": 79,
    "happiness": 71,
    "fear": 69,
    "sadness": 62,
    "disgust": 46,
}


def load_real_dataset(corpus_name, modality):
    recipe = f"recipes/{corpus_name}/{modality}/recommended.yaml"
    return load_dataset(recipe, data_folder=get_real_data(corpus_name.lower()))


@pytest.mark.parametrize(
    ("corpus_name", "speaker_count", "class_sizes"), [("CaFE", 12, CAFE_CLASS_SIZES), ("Oreau", 32, OREAU_CLASS_SIZES)]
)
def test_every_released_file_name_is_parsed(corpus_name, speaker_count, class_sizes, tmp_path):
    listing_path = get_real_data("listings") / f"{corpus_name.lower()}.txt"
    for file_name in listing_path.read_text(encoding="utf-8").splitlines():
        Path(file_name).parent.mkdir(parents=True, exist_ok=True)
        Path(file_name).touch()
    corpus = read_corpus(load_data_settings(f"recipes/{corpus_name}/speech/recommended.yaml", data_folder=tmp_path))
    assert Counter(corpus.segments["label"]) == class_sizes
    assert not corpus.notes
    assert corpus.segments["ID"].is_unique
    assert corpus.segments["speaker"].nunique() == speaker_count
    assert set(corpus.segments["sex"]) == {"female", "male"}


def test_emodb_class_sizes_and_folds():
    dataset = load_real_dataset("EmoDB", "speech")
    assert Counter(dataset.segments["label"]) == EMODB_CLASS_SIZES
    assert [len(speakers) for speakers in list_test_speakers(dataset)] == [2] * 5


def test_ravdess_uses_emobox_folds():
    dataset = load_real_dataset("RAVDESS", "speech")
    assert len(dataset.segments) == 1440
    assert list_test_speakers(dataset)[:2] == [["01", "11", "20", "21"], ["04", "10", "12", "14"]]


def test_resd_is_grouped_by_dialogue():
    segments = load_real_dataset("RESD", "text").segments
    assert len(segments) == 1396
    assert segments["speaker"].nunique() == 50


def test_meld_uses_the_official_split():
    dataset = load_real_dataset("MELD", "text")
    assert [len(rows) for rows in dataset.folds[0].get_splits().values()] == [9989, 1109, 2610]
    assert "NOT speaker-independent" in dataset.corpus.notes[0]
