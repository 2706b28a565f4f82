"""CREMA-D: 7,442 acted English clips, 91 speakers, 6 classes. Cao et al., IEEE Trans. Affective Computing 2014."""

import re

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.corpus import Corpus, require_data_directory
from speechbrain_ser.corpora.file_names import read_from_file_names

CLIP_COUNT = 7442
LABELS = {"ANG": "anger", "DIS": "disgust", "FEA": "fear", "HAP": "happiness", "NEU": "neutral", "SAD": "sadness"}
STEM_PATTERN = rf"(?P<actor>\d{{4}})_[A-Z]{{3}}_(?P<emotion>{'|'.join(LABELS)})_[A-Z]+"
SILENT_CLIP_ID = "1076_MTI_SAD_XX"


def _parse_stem(match: re.Match[str]) -> dict[str, str]:
    return {"speaker": match["actor"], "label": LABELS[match["emotion"]]}


def read(settings: DataSettings) -> Corpus:
    """Read CREMA-D from `settings.data_folder`, with the intended emotions as labels."""
    # The release repeats each clip as MP3 and as video, so only the WAV directory is read.
    wav_directory = require_data_directory(settings) / "AudioWAV"
    wav_settings = settings.model_copy(update={"data_folder": wav_directory})
    corpus = read_from_file_names("CREMA-D", wav_settings, STEM_PATTERN, _parse_stem, CLIP_COUNT)
    corpus.segments = corpus.segments[corpus.segments["ID"] != SILENT_CLIP_ID].reset_index(drop=True)
    corpus.notes.append(f"{SILENT_CLIP_ID} is left out: the release has no sound in it.")
    return corpus
