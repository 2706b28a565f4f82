"""Reading CEMO's table of segments."""

from functools import partial
from pathlib import Path

import pandas as pd

from speechbrain_ser.config.loading import RECIPE_ROOT
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.cemo.labels import (
    MAJOR_COLUMNS,
    MINOR_COLUMNS,
    consolidate_labels,
    list_votes,
    parse_macro_class,
)
from speechbrain_ser.corpora.cemo.subset import MAX_DURATION_SECONDS, MIN_DURATION_SECONDS, select_subset
from speechbrain_ser.corpora.cemo.tables import build_agreement_table, build_class_frequency_table, build_subset_table
from speechbrain_ser.corpora.corpus import require_data_directory
from speechbrain_ser.corpora.custom import read_table_with_speakers
from speechbrain_ser.data.corpus import AGREEMENT_TABLE, CLASS_FREQUENCY_TABLE, SUBSET_TABLE, Corpus, is_synthetic
from speechbrain_ser.data.row_errors import list_row_errors, parse_column, record_row_error
from speechbrain_ser.data.segments import require_columns
from speechbrain_ser.data.soft_labels import encode_votes
from speechbrain_ser.data.speakers import parse_roles
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.storage.tables import normalize_name

SAMPLE_DIRECTORY = RECIPE_ROOT / "recipes" / "CEMO" / "sample"


def read(settings: DataSettings) -> Corpus:
    """Read CEMO, and select the paper's balanced subset unless a `fold` column defines the subset.

    Arguments
    ---------
    settings : DataSettings
        The table is `table`, or else is in `data_folder`, or else is the bundled synthetic sample.

    Returns
    -------
    Corpus
        All turns. Those outside the subset have no label.
    """
    path = _find_table(settings)
    known_columns = [*MAJOR_COLUMNS, *MINOR_COLUMNS, *settings.targets]
    segments, notes = read_table_with_speakers(path, settings, ["wav", "start", "stop"], known_columns)
    require_columns(segments, path, ["role"])
    segments["role"] = parse_roles(segments)
    record_row_error(segments, ~(segments["stop"] > segments["start"]), "stop is not after start")
    if "label" not in segments or settings.label_match == "both_majors":
        require_columns(segments, path, MAJOR_COLUMNS)
    _resolve_labels(segments, settings.label_map)
    # Any row can affect the subset, so row errors cannot be deferred to the audio validation.
    raise_if_errors(path, list_row_errors(segments))

    include_published = not is_synthetic(segments, path)
    corpus = Corpus("CEMO", path, segments, notes=notes)
    corpus.tables[CLASS_FREQUENCY_TABLE] = build_class_frequency_table(segments)
    if _has_major_columns(segments):
        corpus.tables[AGREEMENT_TABLE] = build_agreement_table(segments, include_published)
    if "fold" in segments:
        segments["label"] = segments["label"].where(segments["fold"] != "")
        notes.append(f"The fold column gives the subset: {segments['label'].count():,} of {len(segments):,} segments.")
    else:
        _apply_balanced_subset(corpus, settings, include_published)
    return corpus


def _find_table(settings: DataSettings) -> Path:
    if settings.table is not None:
        return settings.table
    directory = SAMPLE_DIRECTORY if settings.data_folder is None else require_data_directory(settings)
    candidate_paths = [directory / f"segments.{extension}" for extension in ("csv", "tsv", "xlsx", "parquet", "jsonl")]
    table_paths = [path for path in candidate_paths if path.is_file()]
    if len(table_paths) != 1:
        raise InputError(
            f"data_folder: {directory} must hold one segments.csv, .tsv, .xlsx, .parquet or .jsonl; or set table."
        )
    return table_paths[0]


def _has_major_columns(segments: pd.DataFrame) -> bool:
    return set(MAJOR_COLUMNS) <= set(segments)


def _parse_label(label: str, label_map: dict[str, str | None]) -> str:
    """Return the macro-class of `label`. `label_map` applies only to labels outside CEMO's scheme."""
    try:
        return parse_macro_class(label)
    except ValueError:
        mapped_label = label_map.get(normalize_name(label), label)
        return parse_macro_class(mapped_label or "")


def _resolve_labels(segments: pd.DataFrame, label_map: dict[str, str | None]) -> None:
    """Convert every label column of `segments` to macro-classes, and fill `label`, `votes` and `coders_agree`."""
    parse_label = partial(_parse_label, label_map=label_map)
    for column in [*MAJOR_COLUMNS, *MINOR_COLUMNS, "label"]:
        if column in segments:
            segments[column] = parse_column(segments, column, parse_label).fillna("")
    if not _has_major_columns(segments):
        segments["coders_agree"] = True
        return

    segments["coders_agree"] = segments[MAJOR_COLUMNS[0]] == segments[MAJOR_COLUMNS[1]]
    annotations = list(zip(segments[MAJOR_COLUMNS].to_numpy(), segments.filter(MINOR_COLUMNS).to_numpy(), strict=True))
    votes = []
    for major_labels, minor_labels in annotations:
        # A mixture is a vote for each of its macro-classes.
        macro_classes = "/".join(list_votes(major_labels, minor_labels)).split("/")
        votes.append(encode_votes(macro_classes))
    segments["votes"] = votes
    if "label" not in segments:
        segments["label"] = [consolidate_labels(*annotation) for annotation in annotations]


def _apply_balanced_subset(corpus: Corpus, settings: DataSettings, include_published: bool) -> None:
    """Remove the labels outside the balanced subset from `corpus`, and add the table of the selection."""
    candidates = corpus.segments
    if settings.label_match == "both_majors":
        candidates = candidates[candidates["coders_agree"]].assign(label=candidates[MAJOR_COLUMNS[0]])
    stages = select_subset(candidates, settings.split_seed)
    if stages.subset.empty:
        raise InputError(
            f"{corpus.source}: no caller has a Positive segment of {MIN_DURATION_SECONDS} to {MAX_DURATION_SECONDS} s, "
            "so the balanced subset is empty."
        )
    corpus.segments["label"] = stages.subset["label"]
    corpus.tables[SUBSET_TABLE] = build_subset_table(stages, include_published)
    if stages.subset["label"].value_counts().nunique() > 1:
        corpus.notes.append("Some classes have fewer segments than Positive, so the subset is not balanced.")
