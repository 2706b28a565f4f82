"""RAVDESS speech: 1,440 acted English clips, 24 speakers, 8 classes. Livingstone and Russo, PLoS ONE 2018."""

import re

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.file_names import apply_emobox_folds, get_actor_sex, read_from_file_names
from speechbrain_ser.data.corpus import Corpus

CLIP_COUNT = 1440
STEM_PATTERN = r"03-01-0([1-8])-0[12]-0([12])-0[12]-(\d\d)"
LABELS = ("neutral", "calm", "happy", "sad", "angry", "fearful", "disgust", "surprised")
SENTENCES = ("Kids are talking by the door.", "Dogs are sitting by the door.")
TEST_ACTORS = ["01 11 20 21", "04 10 12 14", "08 09 19 23", "03 05 07 24", "02 15 16 18", "06 13 17 22"]


def _parse_stem(match: re.Match[str]) -> dict[str, str]:
    emotion, sentence, actor = match.groups()
    return {
        "speaker": actor,
        "label": LABELS[int(emotion) - 1],
        "text": SENTENCES[int(sentence) - 1],
        "sex": get_actor_sex(actor),
    }


def read(settings: DataSettings) -> Corpus:
    """Read the speech clips of RAVDESS from `settings.data_folder`."""
    corpus = read_from_file_names("RAVDESS", settings, STEM_PATTERN, _parse_stem, CLIP_COUNT)
    apply_emobox_folds(corpus, TEST_ACTORS, settings.number_of_folds)
    return corpus
