"""Select the segments of an analysis to annotate next, and export them. This implements `select`."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from speechbrain_ser.annotation.active_learning import (
    ACTIVE_SAMPLE,
    RANDOM_SAMPLE,
    REDRAWN_SAMPLE,
    select_random_rows,
    select_segments,
)
from speechbrain_ser.annotation.exporters import AnnotationBatch, export_batch
from speechbrain_ser.annotation.schema import GUESSED_ROLE_SUFFIX
from speechbrain_ser.annotation.selection import (
    EXPORT_DIRECTORY,
    SELECTION_FILE,
    find_overlapping_rows,
    read_analysis_table,
    read_assigned_segments,
)
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.schema import SELECTION_COLUMNS
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.storage.outputs import OutputDirectory
from speechbrain_ser.storage.tables import normalize_name, read_output_csv, write_csv

logger = logging.getLogger(__name__)

MAX_CONTEXT_SECONDS = 120


@dataclass(frozen=True)
class SelectionOptions:
    """Which segments to select, and how to export them. An invalid value raises InputError.

    Attributes
    ----------
    count : int
        Maximum number of segments.
    formats : Sequence[str]
        Keys of `EXPORTERS`.
    labelled_paths : Sequence[Path]
        Tables or selection directories whose segments are excluded.
    labels : Sequence[str]
        The labels that annotators choose from; an item may be a comma-separated list. If empty, the model's.
    random_fraction : float
        Fraction of the selection that is drawn uniformly at random.
    per_call : int or None
        Limit per call, as in `select_segments`.
    context_seconds : float
        Audio to include before and after a segment in its context clip.
    seed : int
        Seed of the random sample and of the presentation order.
    table_settings : TableSettings
        How to read the tables in `labelled_paths`.
    """

    count: int
    formats: Sequence[str] = ("xlsx",)
    labelled_paths: Sequence[Path] = ()
    labels: Sequence[str] = ()
    random_fraction: float = 0.2
    per_call: int | None = None
    context_seconds: float = 5
    seed: int = 0
    table_settings: TableSettings = field(default_factory=TableSettings)

    def __post_init__(self) -> None:
        if self.count < 1:
            raise InputError(f"--count must be 1 or more, not {self.count}.")
        if self.per_call is not None and self.per_call < 1:
            raise InputError(f"--per_call must be 1 or more, not {self.per_call}.")
        if not 0 <= self.random_fraction <= 1:
            raise InputError(f"--random_share must be from 0 to 1, not {self.random_fraction:g}.")
        if not 0 <= self.context_seconds <= MAX_CONTEXT_SECONDS:
            raise InputError(
                f"--context must be from 0 to {MAX_CONTEXT_SECONDS} seconds, not {self.context_seconds:g}."
            )
        if self.seed < 0:
            raise InputError(f"--seed must be 0 or more, not {self.seed}.")


def _read_exclusions(
    analysis_directory: Path, call_names: Sequence[str], output_directory: Path, options: SelectionOptions
) -> dict[Path, pd.DataFrame]:
    """Read the segments of sibling selections, of call tables that a user labelled, and of `labelled_paths`."""
    exclusions = {}
    for directory in sorted(output_directory.parent.glob("*/")):
        is_other_selection = directory != output_directory and os.path.isfile(directory / SELECTION_FILE)
        if is_other_selection and OutputDirectory("select", directory).has_written(SELECTION_FILE):
            exclusions[directory] = read_assigned_segments(directory, TableSettings())

    analysis_outputs = OutputDirectory("analyze", analysis_directory)
    for call_name in call_names:
        table_path = analysis_directory / f"{call_name}.csv"
        if analysis_outputs.is_edited(table_path.name):
            rows = read_assigned_segments(table_path, TableSettings())
            if "label" in rows:
                exclusions[table_path] = rows

    for path in options.labelled_paths:
        exclusions[path] = read_assigned_segments(path, TableSettings() if path.is_dir() else options.table_settings)
    return exclusions


def _drop_non_speech(segments: pd.DataFrame, analysis_directory: Path) -> pd.DataFrame:
    """Return the `segments` that have class probabilities, which must all be for the same labels."""
    probabilities = segments.filter(regex="^p_")
    if probabilities.empty:
        raise InputError(
            f"{analysis_directory} contains ratings, but selection needs a classification model, such as starter."
        )
    is_speech = probabilities.notna().any(axis=1)
    if probabilities[is_speech].isna().any(axis=None):
        raise InputError(
            f"{analysis_directory} mixes models that have different labels. Analyse all its calls with one model."
        )
    return segments[is_speech]


def _mark_excluded(
    segments: pd.DataFrame, exclusions: dict[Path, pd.DataFrame], labelled_paths: Sequence[Path]
) -> pd.DataFrame:
    """Add the `sample` column of `select_segments`. Warn about any of `labelled_paths` that matches no segment."""
    is_excluded = np.zeros(len(segments), bool)
    is_random = np.zeros(len(segments), bool)
    for source, rows in exclusions.items():
        is_overlapping = find_overlapping_rows(segments, rows)
        if is_overlapping.any():
            logger.info("Skipping %s segments that are in %s.", f"{is_overlapping.sum():,}", source)
        elif source in labelled_paths:
            logger.warning("WARNING: %s has no segment of these recordings. Check whether they were moved.", source)
        is_excluded |= is_overlapping
        is_random |= find_overlapping_rows(segments, select_random_rows(rows))
    return segments.assign(sample=np.select([is_random, is_excluded], [RANDOM_SAMPLE, ACTIVE_SAMPLE], ""))


def _check_recordings_exist(selection: pd.DataFrame, analysis_directory: Path) -> None:
    errors = [
        f"{wav} does not exist. Run `analyze` on the call at its current path"
        for wav in set(selection["wav"])
        if not os.path.isfile(wav)
    ]
    raise_if_errors(analysis_directory, sorted(errors))


def _check_same_selection(selection: pd.DataFrame, output_directory: Path) -> None:
    """Raise InputError if `output_directory` contains a selection that differs from `selection`."""
    path = output_directory / SELECTION_FILE
    key_columns = ["ID", "sample"]
    if path.exists() and not read_output_csv(path)[key_columns].equals(selection[key_columns].astype(object)):
        raise InputError(
            f"{output_directory} contains another selection, which `labels` needs to import its annotations. "
            "Choose a new --output_folder, or delete this one if no annotator is working on it."
        )


def _resolve_label_choices(requested_labels: Sequence[str], selection: pd.DataFrame) -> list[str]:
    """Return the distinct `requested_labels`, split at commas; or else the model's labels in `selection`."""
    labels = [normalize_name(label) for label in ",".join(requested_labels).split(",")]
    distinct_labels = [label for label in dict.fromkeys(labels) if label]
    return distinct_labels or [column.removeprefix("p_") for column in selection.filter(regex="^p_")]


def _build_annotator_table(selection: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `selection` that annotators may see, with a suffix on guessed roles."""
    roles = selection["role"]
    is_guessed = (selection["role_guessed"] == 1) & (roles != "")
    return selection[list(SELECTION_COLUMNS)].assign(role=roles.mask(is_guessed, roles + GUESSED_ROLE_SUFFIX))


def _print_summary(selection: pd.DataFrame, candidate_count: int, requested_count: int, output_directory: Path) -> None:
    if len(selection) < requested_count:
        cause = " under --per_call" if len(selection) < candidate_count else ""
        logger.warning("Only %s segments are left%s.", f"{len(selection):,}", cause)
    random_count = (selection["sample"] == RANDOM_SAMPLE).sum()
    print(
        f"Selected {len(selection):,} of {candidate_count:,} segments, from {selection['call'].nunique():,} calls; "
        f"{random_count:,} of them at random.\n"
        f"Give each annotator a copy of {output_directory / EXPORT_DIRECTORY}. "
        f"Do not share {output_directory / SELECTION_FILE}: it identifies the random sample."
    )


def export_selection(analysis_directory: Path, output_directory: Path, options: SelectionOptions) -> pd.DataFrame:
    """Select segments, and write the selection record and the files for annotators.

    Arguments
    ---------
    analysis_directory : Path
        An output of `analyze`.
    output_directory : Path
        Receives `SELECTION_FILE` and `EXPORT_DIRECTORY`. The segments of sibling selections are excluded.
    options : SelectionOptions
        Which segments to select, and how to export them.

    Returns
    -------
    pd.DataFrame
        The content of `SELECTION_FILE`: `SELECTION_COLUMNS`, `sample` and `analysis`.
    """
    outputs = OutputDirectory("select", output_directory, [analysis_directory, *options.labelled_paths])
    outputs.check_writable(EXPORT_DIRECTORY, SELECTION_FILE)
    segments = read_analysis_table(analysis_directory)
    call_names = segments["call"].unique().tolist()
    exclusions = _read_exclusions(analysis_directory, call_names, output_directory.resolve(), options)
    segments = _mark_excluded(_drop_non_speech(segments, analysis_directory), exclusions, options.labelled_paths)
    candidate_count = (segments["sample"] == "").sum()
    if not candidate_count:
        raise InputError(f"{analysis_directory} has no speech left that is neither labelled nor selected.")

    selection = select_segments(segments, options.count, options.random_fraction, options.per_call, options.seed)
    new_segments = selection[selection["sample"] != REDRAWN_SAMPLE]
    _check_recordings_exist(new_segments, analysis_directory)
    _check_same_selection(selection, output_directory)
    record = selection[[*SELECTION_COLUMNS, "sample"]].assign(analysis=str(analysis_directory.resolve()))
    with outputs.open_outputs() as temporary_directory:
        batch = AnnotationBatch(
            segments=_build_annotator_table(new_segments),
            labels=_resolve_label_choices(options.labels, selection),
            context_seconds=options.context_seconds,
            selection_directory=output_directory.resolve(),
            output_directory=temporary_directory / EXPORT_DIRECTORY,
        )
        export_batch(batch, options.formats)
        write_csv(record, temporary_directory / SELECTION_FILE)
    _print_summary(new_segments, candidate_count, options.count, output_directory)
    return record
