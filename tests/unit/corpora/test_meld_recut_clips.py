"""MELD's test split holds corrected copies of some clips."""

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.corpora.registry import read_corpus
from tests.support import fake_corpora
from tests.support.common import build_arguments


def test_recut_clip_replaces_original(tmp_path):
    fake_corpora.CORPUS_WRITERS["MELD"](tmp_path)
    recut_path = tmp_path / "output_repeated_splits_test/final_videos_testdia1_utt2.wav"
    fake_corpora.write_clip(recut_path)
    settings = load_recipe("recipes/MELD/speech/recommended.yaml", build_arguments(data_folder=tmp_path)).data
    audio_paths = read_corpus(settings).segments.set_index("ID")["wav"]
    assert audio_paths["test_dia1_utt2"] == str(recut_path)
    assert audio_paths.str.contains("final_videos").sum() == 1
