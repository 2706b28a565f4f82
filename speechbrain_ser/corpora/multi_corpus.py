"""Several corpora as one: the `sources` setting, with a label map and a weight per source."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from speechbrain_ser.config.settings import DataSettings, SourceSettings
from speechbrain_ser.data.corpus import CUSTOM_CORPUS, Corpus, is_synthetic
from speechbrain_ser.data.folds import Fold, make_cross_validation_folds, make_fold_with_validation
from speechbrain_ser.data.labels import map_labels
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import get_text_column, join_tables
from speechbrain_ser.data.shared_speakers import find_shared_groups
from speechbrain_ser.errors import InputError

_INHERITED_SETTINGS = ("modalities", "transcripts", "split_seed")


def read_sources(settings: DataSettings, read_corpus: Callable[[DataSettings], Corpus]) -> Corpus:
    """Read and concatenate the corpora in `settings.sources`.

    Arguments
    ---------
    settings : DataSettings
        The settings with `sources` and `source_folds`.
    read_corpus : callable
        Reads one corpus, from the settings of its source.

    Returns
    -------
    Corpus
        All rows, with `source` and `weight` columns, and with IDs prefixed by "<source name>/".
    """
    source_names = [source.name for source in settings.sources]
    if len(set(source_names)) < len(source_names):
        raise InputError(f"sources: each needs a unique name, but the names are {', '.join(source_names)}.")
    if all(source.train_only for source in settings.sources):
        raise InputError("sources: list at least one that is not train_only.")

    notes = []
    tables = []
    for source in settings.sources:
        inherited_settings = {key: getattr(settings, key) for key in _INHERITED_SETTINGS}
        source_settings = DataSettings.model_construct(**dict(source) | inherited_settings)
        corpus = read_corpus(source_settings)
        segments = map_labels(corpus.segments, source_settings, corpus.notes, strict=corpus.name == CUSTOM_CORPUS)
        notes += [f"{source.name}: {note}" for note in corpus.notes]
        tables.append(_add_source_columns(segments, source, corpus.source))
    segments = join_tables(tables)

    labelled_sources = set(get_text_column(segments.dropna(subset="label"), "source"))
    if empty_sources := [name for name in source_names if name not in labelled_sources]:
        raise InputError(f"sources: label_map and labels exclude every segment of {empty_sources[0]}.")
    if settings.source_folds == "by_speaker":
        protocol = f"{settings.number_of_folds} folds by speaker"
    else:
        protocol = "each corpus left out in turn"
    make_folds = partial(_make_folds, settings=settings, notes=notes)
    return Corpus(" + ".join(source_names), Path("sources"), segments, protocol, make_folds, notes)


def _add_source_columns(segments: pd.DataFrame, source: SourceSettings, source_path: Path) -> pd.DataFrame:
    """Return `segments` with the name and weight of `source`, namespaced IDs, and no predefined folds."""
    segments = segments.drop(columns=["split", "fold"], errors="ignore")
    segments["group"] = segments.get("group", segments["speaker"])
    # Each corpus has its own speaker 1 and its own call 1. `merge_shared_speakers` later merges those that recur.
    for column in segments.filter(["ID", "speaker", "group", "call"]):
        segments[column] = (f"{source.name}/" + segments[column]).where(segments[column] != "", "")
    segments[SOURCE_LOCATION_COLUMN] = f"{source.name} " + segments[SOURCE_LOCATION_COLUMN]
    segments["source"] = source.name
    segments["weight"] = source.weight
    if is_synthetic(segments, source_path):
        segments["data"] = "synthetic"
    return segments


def _make_folds(segments: pd.DataFrame, settings: DataSettings, notes: list[str]) -> list[Fold]:
    """Make the folds, and report in `notes` or in an error the rows that groups shared by sources exclude."""
    shared_groups = find_shared_groups(segments)
    if not shared_groups:
        return _split_sources(segments, settings)
    remedy = "Join the tables into one" if settings.source_folds == "by_speaker" else "Set source_folds: by_speaker"
    advice = (
        f"The sources share {len(shared_groups):,} speakers or groups, such as '{shared_groups[0]}', by their ID or "
        f"by their recording channel, and each must stay in one split. {remedy}; or, if equal IDs in two "
        "tables are different people, give them different IDs."
    )
    try:
        folds = _split_sources(segments, settings)
    except InputError as error:
        raise InputError(f"{error} {advice}") from error
    for fold_number, fold in enumerate(folds, 1):
        excluded = segments.drop(index=segments.index[[*fold.train, *fold.valid, *fold.test]])
        training_labels = set(segments["label"].iloc[fold.train])
        if missing_labels := sorted(set(excluded["label"]) - training_labels):
            raise InputError(f"fold {fold_number} has no training segment of the class '{missing_labels[0]}'. {advice}")
        if len(excluded):
            excluded_sources = ", ".join(sorted(set(excluded["source"])))
            notes.append(
                f"Fold {fold_number} does not train on {len(excluded):,} segments of {excluded_sources}, "
                "whose speakers or recordings it validates or tests on."
            )
    return folds


def _split_sources(segments: pd.DataFrame, settings: DataSettings) -> list[Fold]:
    """Split `segments` by `settings.source_folds`."""
    tested_names = sorted(source.name for source in settings.sources if not source.train_only)
    is_tested = segments["source"].isin(tested_names).to_numpy()
    if settings.source_folds == "by_speaker":
        subset_folds = make_cross_validation_folds(segments[is_tested], settings.number_of_folds, settings.split_seed)
        folds = [fold.map_indices(np.flatnonzero(is_tested)) for fold in subset_folds]
    elif len(tested_names) == 1:  # only the train-only sources remain for validation
        return [_make_leave_one_out_fold(segments, ~is_tested, tested_names[0], settings.split_seed)]
    else:
        folds = [_make_leave_one_out_fold(segments, is_tested, name, settings.split_seed) for name in tested_names]
    return [_add_train_only_rows(segments, ~is_tested, fold) for fold in folds]


def _make_leave_one_out_fold(segments: pd.DataFrame, is_candidate: np.ndarray, test_source: str, seed: int) -> Fold:
    """Test on `test_source`. Train and validate on the `is_candidate` rows that share no group with it."""
    is_test = (segments["source"] == test_source).to_numpy()
    is_shared = segments["group"].isin(segments["group"][is_test]).to_numpy()
    rows = np.flatnonzero(is_test | (is_candidate & ~is_shared))
    return make_fold_with_validation(segments.iloc[rows], is_test[rows], seed).map_indices(rows)


def _add_train_only_rows(segments: pd.DataFrame, is_train_only: np.ndarray, fold: Fold) -> Fold:
    """Add the `is_train_only` rows to the training set of `fold`, except those of its validation and test groups."""
    held_out_groups = segments["group"].iloc[[*fold.valid, *fold.test]]
    is_held_out = segments["group"].isin(held_out_groups).to_numpy()
    added_rows = np.flatnonzero(is_train_only & ~is_held_out)
    return Fold(np.union1d(fold.train, added_rows), fold.valid, fold.test)
