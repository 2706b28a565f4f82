"""The IEMOCAP reader, on generated files in the release's layout."""

from collections import Counter

import pandas as pd
import pytest

from tests.support import fake_corpora
from tests.support.common import run_cli
from tests.support.prepared_datasets import list_test_speakers, load_dataset

TEXT_RECIPE = "recipes/IEMOCAP/text/recommended.yaml"
RELEASE_TURN_COUNTS = {
    "ang": [229, 137, 240, 327, 170],
    "hap": [135, 117, 135, 65, 143],
    "neu": [384, 362, 320, 258, 384],
    "sad": [194, 197, 305, 143, 245],
    "exc": [143, 210, 151, 238, 299],
    "xxx": [5] * 5,
    "fru": [5] * 5,
}
# Turns of the paper's four classes, per session.
FEMALE_TURN_COUNTS = [465, 385, 474, 374, 508]
MALE_TURN_COUNTS = [477, 428, 526, 419, 434]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("iemocap")
    fake_corpora.write_iemocap(directory / "IEMOCAP_full_release", RELEASE_TURN_COUNTS, FEMALE_TURN_COUNTS)
    return directory


def test_prepare_writes_the_release_counts(data_directory, tmp_path):
    run_cli("prepare", "recipes/IEMOCAP/fusion/model_fusion.yaml", data_folder=data_directory, output_folder="run")
    rows = pd.concat(pd.read_csv(path) for path in (tmp_path / "run/manifests/fold_1").iterdir())
    assert Counter(rows["label"]) == {"anger": 1103, "sadness": 1084, "neutral": 1708, "happy": 595}
    speaker_turn_counts = rows.groupby("speaker").size().tolist()
    assert speaker_turn_counts[0::2] == FEMALE_TURN_COUNTS
    assert speaker_turn_counts[1::2] == MALE_TURN_COUNTS
    assert set(rows["text"]) == {"words", "[LAUGHTER]"}
    assert "the release has" not in (tmp_path / "run/corpus.md").read_text()


def test_five_folds_alternate_the_tested_sex(data_directory):
    dataset = load_dataset(TEXT_RECIPE, data_folder=data_directory)
    assert list_test_speakers(dataset) == [["Ses01F"], ["Ses02M"], ["Ses03F"], ["Ses04M"], ["Ses05F"]]


def test_ten_folds_test_every_segment(data_directory):
    dataset = load_dataset(TEXT_RECIPE, data_folder=data_directory, label_map="{excited: happy}", number_of_folds=10)
    assert len(dataset.segments) == 5531
    assert sum(len(fold.test) for fold in dataset.folds) == 5531


def test_count_mismatch_is_reported(tmp_path):
    fake_corpora.write_iemocap(tmp_path)
    dataset = load_dataset("recipes/IEMOCAP/speech/recommended.yaml", data_folder=tmp_path)
    assert "Session 4 has 4 happy turns; the release has 65." in dataset.corpus.notes
