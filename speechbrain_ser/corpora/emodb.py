"""EmoDB: 535 acted German clips, 10 speakers, 7 classes. Burkhardt et al., Interspeech 2005."""

import re

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.file_names import read_from_file_names
from speechbrain_ser.data.corpus import Corpus

CLIP_COUNT = 535
STEM_PATTERN = r"(\d\d)([ab]\d\d)([WLNFATE])[a-z]"
LABELS = {"W": "anger", "L": "boredom", "N": "neutral", "F": "happiness", "A": "fear", "T": "sadness", "E": "disgust"}
FEMALE_SPEAKERS = {"08", "09", "13", "14", "16"}
SENTENCES = {
    "a01": "Der Lappen liegt auf dem Eisschrank.",
    "a02": "Das will sie am Mittwoch abgeben.",
    "a04": "Heute abend könnte ich es ihm sagen.",
    "a05": "Das schwarze Stück Papier befindet sich da oben neben dem Holzstück.",
    "a07": "In sieben Stunden wird es soweit sein.",
    "b01": "Was sind denn das für Tüten, die da unter dem Tisch stehen.",
    "b02": "Sie haben es gerade hochgetragen und jetzt gehen sie wieder runter.",
    "b03": "An den Wochenenden bin ich jetzt immer nach Hause gefahren und habe Agnes besucht.",
    "b09": "Ich will das eben wegbringen und dann mit Karl was trinken gehen.",
    "b10": "Die wird auf dem Platz sein, wo wir sie immer hinlegen.",
}


def _parse_stem(match: re.Match[str]) -> dict[str, str]:
    speaker, sentence, emotion = match.groups()
    sex = "female" if speaker in FEMALE_SPEAKERS else "male"
    return {"speaker": speaker, "label": LABELS[emotion], "text": SENTENCES.get(sentence, ""), "sex": sex}


def read(settings: DataSettings) -> Corpus:
    """Read EmoDB from `settings.data_folder`."""
    return read_from_file_names("EmoDB", settings, STEM_PATTERN, _parse_stem, CLIP_COUNT)
