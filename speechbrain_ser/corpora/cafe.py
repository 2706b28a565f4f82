"""CaFE: 936 acted Canadian French clips, 12 speakers, 7 classes. Zenodo record 1478765."""

import re

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.file_names import apply_emobox_folds, get_actor_sex, read_from_file_names
from speechbrain_ser.data.corpus import Corpus

CLIP_COUNT = 936
STEM_PATTERN = r"(?P<actor>\d\d)-(?P<emotion>[CDJNPST])-\d(?:-\d)?"
LABELS = {"C": "anger", "D": "disgust", "J": "happiness", "N": "neutral", "P": "fear", "S": "surprise", "T": "sadness"}
TEST_ACTORS = ["01 07 08 10", "02 04 09 12", "03 05 06 11"]


def _parse_stem(match: re.Match[str]) -> dict[str, str]:
    return {"speaker": match["actor"], "label": LABELS[match["emotion"]], "sex": get_actor_sex(match["actor"])}


def read(settings: DataSettings) -> Corpus:
    """Read CaFE from `settings.data_folder`."""
    corpus = read_from_file_names("CaFE", settings, STEM_PATTERN, _parse_stem, CLIP_COUNT)
    apply_emobox_folds(corpus, TEST_ACTORS, settings.number_of_folds)
    return corpus
