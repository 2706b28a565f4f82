"""Oréau: 434 French clips by non-actors, 7 classes. Zenodo record 4405783."""

import re
from pathlib import Path

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.cafe import LABELS
from speechbrain_ser.corpora.file_names import read_from_file_names
from speechbrain_ser.data.corpus import Corpus
from speechbrain_ser.errors import InputError

CLIP_COUNT = 434
STEM_PATTERN = r"(?P<speaker>\d\d)[a-z]\d\d(?P<emotion>[CDJNPST])[a-z]"
SEX_BY_DIRECTORY = {"f": "female", "m": "male"}


def _parse_stem(match: re.Match[str]) -> dict[str, str]:
    return {"speaker": match["speaker"], "label": LABELS[match["emotion"]]}


def read(settings: DataSettings) -> Corpus:
    """Read Oréau from `settings.data_folder`, for the speech modality only."""
    if "text" in settings.modalities:
        raise InputError(
            "modalities: each of Oréau's emotions has its own sentences, so the text leaks the label. "
            "Set modalities: speech."
        )
    corpus = read_from_file_names("Oreau", settings, STEM_PATTERN, _parse_stem, CLIP_COUNT)
    corpus.segments["sex"] = [SEX_BY_DIRECTORY.get(Path(wav).parent.parent.name, "") for wav in corpus.segments["wav"]]
    return corpus
