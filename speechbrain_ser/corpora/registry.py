"""The readers that the `corpus` setting can name. To add a corpus, write `read(settings)` and list it here."""

import importlib
from collections.abc import Callable

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora import (
    cafe,
    cemo,
    crema_d,
    custom,
    emodb,
    iemocap,
    meld,
    multi_corpus,
    oreau,
    ravdess,
    resd,
)
from speechbrain_ser.corpora.download import download_corpus
from speechbrain_ser.data.corpus import CUSTOM_CORPUS, Corpus, normalize_corpus_name
from speechbrain_ser.data.extra_columns import convert_to_extra_columns, list_extra_columns
from speechbrain_ser.errors import InputError, format_suggestion

type CorpusReader = Callable[[DataSettings], Corpus]


def _read_multi_corpus(settings: DataSettings) -> Corpus:
    return multi_corpus.read_sources(settings, read_corpus)


# The keys are results of `normalize_corpus_name`.
READERS: dict[str, CorpusReader] = {
    "cafe": cafe.read,
    "cemo": cemo.read,
    "crema_d": crema_d.read,
    "emodb": emodb.read,
    "iemocap": iemocap.read,
    "meld": meld.read,
    "oreau": oreau.read,
    "ravdess": ravdess.read,
    "resd": resd.read,
    CUSTOM_CORPUS: custom.read,
    "mixture": _read_multi_corpus,  # selected by the `sources` setting
}


def find_reader(corpus_name: str) -> CorpusReader:
    """Return the registered reader for `corpus_name`, or else `read` from the user's module of that name."""
    key = normalize_corpus_name(corpus_name)
    if key in READERS:
        return READERS[key]
    try:
        return importlib.import_module(corpus_name).read
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        suggestion = format_suggestion(key, READERS)
        raise InputError(f"corpus: there is no corpus '{corpus_name}' ({error}).{suggestion}") from error


def read_corpus(settings: DataSettings) -> Corpus:
    """Read `settings.corpus`, after downloading it if `settings.download` is true."""
    read = find_reader(settings.corpus)
    if settings.label is not None and normalize_corpus_name(settings.corpus) != CUSTOM_CORPUS:
        raise InputError(f"label: {settings.corpus} has labels of its own. Use label_map to change them.")
    if settings.download:
        download_corpus(settings.corpus, settings.data_folder)
    corpus = read(settings)
    corpus.segments = convert_to_extra_columns(corpus.segments, list_extra_columns(corpus.segments, settings.targets))
    return corpus
