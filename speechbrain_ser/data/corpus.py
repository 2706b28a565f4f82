"""`Corpus`: the rows that a corpus reader returns, before validation and splitting."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from speechbrain_ser.data.folds import Fold
from speechbrain_ser.data.segments import get_text_column

SYNTHETIC_MARKER_FILE = "SYNTHETIC.txt"  # in the directory of a table or of its recordings
SYNTHETIC_NOTE = (
    "SYNTHETIC DATA: the bundled sample is model-written text spoken by a speech synthesiser. "
    "It is a smoke test, and its scores say nothing about real calls."
)

CUSTOM_CORPUS = "custom"  # the `corpus` setting for a user's table

# Keys of `Corpus.tables` and `Dataset.corpus_tables`.
CLASS_FREQUENCY_TABLE = "class_frequencies"
AGREEMENT_TABLE = "annotator_agreement"
SUBSET_TABLE = "subset_selection"
SESSION_TABLE = "sessions"
STATISTICS_TABLE = "statistics"


@dataclass(frozen=True)
class CorpusTable:
    """A descriptive table for reports: the cells in `frame`, under the heading `title`."""

    title: str
    frame: pd.DataFrame


@dataclass
class Corpus:
    """All rows of a corpus, with its evaluation protocol.

    Arguments
    ---------
    name : str
        Display name.
    source : Path
        The file or directory that was read, for messages.
    segments : pandas.DataFrame
        A segment table (see `schema`) with at least `ID`, `speaker`, `label`, `SOURCE_LOCATION_COLUMN` and
        `ERROR_COLUMN`. A row whose label is None is excluded, and serves only as dialogue context.
    protocol : str
        Description of the folds. If empty, it is generated with the folds.
    make_folds : callable or None
        Builds the folds from the validated segments. None selects the `split` column, the `fold` column or
        speaker-independent cross-validation, in that order.
    notes : list of str
        Remarks for the report.
    tables : dict of str to CorpusTable
        Descriptive tables for the report, by stable key.
    synthetic : bool
        Whether the data is generated.
    """

    name: str
    source: Path
    segments: pd.DataFrame
    protocol: str = ""
    make_folds: Callable[[pd.DataFrame], list[Fold]] | None = None
    notes: list[str] = field(default_factory=list)
    tables: dict[str, CorpusTable] = field(default_factory=dict)
    synthetic: bool = False

    def __getstate__(self) -> dict[str, object]:
        # `make_folds` may not be picklable, and a job receives the computed folds.
        return vars(self) | {"make_folds": None}


def normalize_corpus_name(name: str) -> str:
    """Return the registry key for the corpus `name`, such as `crema_d` for CREMA-D."""
    return name.lower().replace("é", "e").replace("-", "_")


def is_synthetic(segments: pd.DataFrame, source: Path) -> bool:
    """Check whether `segments`, read from `source`, are marked synthetic by their `data` column or a marker file."""
    if "synthetic" in get_text_column(segments, "data"):
        return True
    paths = {*get_text_column(segments, "wav"), str(source)} - {""}
    directories = {os.path.dirname(path) for path in paths}
    return any(Path(directory, SYNTHETIC_MARKER_FILE).exists() for directory in directories)
