"""Preparing a dataset: read a corpus, validate its rows and make its folds. All errors are reported at once."""

import numpy as np
import pandas as pd

from speechbrain_ser.audio.recording import MIN_CLIP_SECONDS
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.registry import read_corpus
from speechbrain_ser.data.corpus import CUSTOM_CORPUS, SYNTHETIC_NOTE, Corpus, is_synthetic
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.fold_validation import find_fold_errors
from speechbrain_ser.data.folds import (
    Fold,
    add_disputed_rows,
    make_cross_validation_folds,
    make_predefined_fold,
    make_rotating_folds,
    make_unvalidated_folds,
    parse_folds,
    partition_groups,
)
from speechbrain_ser.data.labels import map_labels
from speechbrain_ser.data.manifests import read_manifests
from speechbrain_ser.data.regression_targets import parse_ratings
from speechbrain_ser.data.row_errors import list_row_errors
from speechbrain_ser.data.schema import REGRESSION_LABEL, is_reserved_column
from speechbrain_ser.data.segments import get_text_column
from speechbrain_ser.data.shared_speakers import merge_shared_speakers
from speechbrain_ser.data.soft_labels import find_disputed_rows, resolve_soft_labels
from speechbrain_ser.data.validation import validate_rows
from speechbrain_ser.errors import InputError, raise_if_errors


def prepare_dataset(settings: DataSettings) -> Dataset:
    """Read, validate and split the data of a recipe.

    Arguments
    ---------
    settings : DataSettings
        The recipe's data settings.

    Returns
    -------
    Dataset
        The segments and their folds. Audio is decoded only if the model or ASR needs it.

    Raises
    ------
    InputError
        With the errors of all rows and folds.
    """
    corpus = read_labelled_corpus(settings)
    if corpus.synthetic:
        corpus.notes.insert(0, SYNTHETIC_NOTE)
    segments = parse_folds(corpus.segments.dropna(subset="label"))

    text_column = "text" if settings.transcripts == "manual" else "asr_text"
    needs_transcription = "text" in settings.modalities and not any(get_text_column(segments, text_column))
    if needs_transcription and (text_column == "text" or "wav" not in segments):
        raise InputError(f"{corpus.source} has no {text_column}. Add that column, or wav with transcripts: automatic.")

    needs_audio = "speech" in settings.modalities or needs_transcription
    segments, skipped = validate_rows(segments, settings, needs_audio)
    errors = list_row_errors(segments)
    # Folds are made despite row errors, so that fold errors appear in the same message.
    segments = _select_splittable_rows(segments)
    labels = [] if settings.targets else sorted(set(segments["label"]) - {""})
    for target in settings.targets:
        if segments[target].nunique() < 2:
            errors.append(f"all the ratings of {target} are the same")
    try:
        if len(labels) < (1 if settings.few_labels else 2) and not settings.targets:
            found = f"every usable row has the label '{labels[0]}'" if labels else "no usable row has a label"
            raise InputError(f"at least two classes are needed, and {found}")
        if settings.sources and not settings.manifests:
            segments = merge_shared_speakers(segments, settings, corpus.notes)
        folds = _make_folds(corpus, segments, settings)
        errors += find_fold_errors(segments, folds, settings.allow_shared_speakers, corpus.notes, settings.few_labels)
    except InputError as error:
        errors.append(str(error))
    raise_if_errors(corpus.source, errors)

    corpus.notes.extend(_describe_audio_issues(segments, skipped))
    dataset = Dataset(corpus, segments, labels, settings.targets, folds, skipped, text_column, needs_transcription)
    if "text" in settings.modalities:
        dataset.add_context(settings.text_context_turns)
    return dataset


def read_labelled_corpus(settings: DataSettings) -> Corpus:
    """Read the corpus or manifests of `settings`, and resolve labels, votes and ratings. No audio is decoded."""
    _check_targets(settings)
    corpus = read_manifests(settings.manifests, settings) if settings.manifests else read_corpus(settings)
    if settings.targets:  # class labels, where present, can still select the segments
        labels = pd.Series(get_text_column(corpus.segments, "label"), corpus.segments.index)
        corpus.segments["label"] = labels.replace("", REGRESSION_LABEL)
    if not settings.manifests:
        corpus.segments = map_labels(corpus.segments, settings, corpus.notes, strict=corpus.name == CUSTOM_CORPUS)
    if settings.soft_labels and not any(get_text_column(corpus.segments, "votes")):
        raise InputError(
            f"soft_labels: {corpus.source} has no annotators' labels, which are columns named label_<annotator>."
        )
    corpus.segments = resolve_soft_labels(corpus.segments, settings.soft_labels, corpus.notes)
    if settings.targets:
        parse_ratings(corpus, settings.targets)
    corpus.synthetic = is_synthetic(corpus.segments, corpus.source)
    return corpus


def _check_targets(settings: DataSettings) -> None:
    """Raise `InputError` if `settings.targets` has a reserved name or conflicts with another setting."""
    for target in settings.targets:
        if is_reserved_column(target):
            raise InputError(
                f"targets: '{target}' names another column here. Set --targets rating --columns '{{rating: {target}}}'."
            )
    if settings.targets and (settings.soft_labels or settings.sources):
        raise InputError("targets cannot be combined with soft_labels, nor with sources, whose scales may differ.")


def _select_splittable_rows(segments: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that can be assigned to a split, sorted by `ID`, with the `row` and `group` columns."""
    is_annotated = (segments["label"] != "") | find_disputed_rows(segments)
    segments = segments[is_annotated & (segments["speaker"] != "")]
    segments = segments.dropna(subset=list(segments.filter(["split", "fold"])))
    segments = segments.sort_values("ID", kind="stable").reset_index(names="row")
    segments["group"] = segments.get("group", segments["speaker"])
    return segments


def _make_folds(corpus: Corpus, segments: pd.DataFrame, settings: DataSettings) -> list[Fold]:
    """Make the folds. Disputed rows only extend the training sets, so that soft and hard labels are comparable."""
    labelled_rows = np.flatnonzero(segments["label"] != "")
    if (settings.manifests and corpus.make_folds) or len(labelled_rows) == len(segments):
        return _apply_protocol(corpus, segments, settings)
    labelled_segments = segments.iloc[labelled_rows].reset_index(drop=True)
    labelled_folds = _apply_protocol(corpus, labelled_segments, settings)
    return [add_disputed_rows(segments, labelled_rows, fold) for fold in labelled_folds]


def _apply_protocol(corpus: Corpus, segments: pd.DataFrame, settings: DataSettings) -> list[Fold]:
    """Split `segments` by the first applicable protocol, and describe it in `corpus.protocol` if that is empty."""
    if corpus.make_folds:
        return corpus.make_folds(segments)
    if "split" in segments:
        protocol = "the table's own split"
        folds = [make_predefined_fold(segments, settings.split_seed, needs_validation=not settings.few_labels)]
    elif "fold" in segments:
        protocol = "the table's own folds"
        partition_indices, _ = pd.factorize(segments["fold"], sort=True)
        if settings.few_labels:
            folds = make_unvalidated_folds(partition_indices)
        else:
            folds = make_rotating_folds(segments, partition_indices, settings.split_seed)
    elif settings.few_labels:
        fold_count = min(settings.number_of_folds, segments["group"].nunique())
        group_name = settings.group_by or "speaker"
        protocol = f"{fold_count} folds by {group_name}" if fold_count > 1 else f"one {group_name}, before adaptation"
        folds = make_unvalidated_folds(partition_groups(segments, fold_count, settings.split_seed))
    else:
        protocol = f"{settings.number_of_folds} folds by {settings.group_by or 'speaker'}"
        folds = make_cross_validation_folds(segments, settings.number_of_folds, settings.split_seed)
    corpus.protocol = corpus.protocol or protocol
    return folds


def _describe_audio_issues(segments: pd.DataFrame, skipped: pd.DataFrame) -> list[str]:
    """Return the report's notes on `skipped` rows and on `segments` that are too short."""
    notes = []
    if len(skipped):
        notes.append(f"skip_bad_rows left out {len(skipped):,} segments, listed in skipped.csv.")
    if "duration" in segments:
        short_count = int((segments["duration"] < MIN_CLIP_SECONDS).sum())
        if short_count:
            notes.append(
                f"{short_count:,} segments are shorter than {MIN_CLIP_SECONDS} s, and are padded with silence."
            )
    return notes
