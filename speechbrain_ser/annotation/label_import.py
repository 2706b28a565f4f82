"""Import annotators' files as one training table, and report their agreement. This implements `labels`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from speechbrain_ser.annotation.active_learning import RANDOM_SAMPLE, REDRAWN_SAMPLE
from speechbrain_ser.annotation.agreement_report import format_agreement_report, warn_about_typos
from speechbrain_ser.annotation.importers import AnnotationReader, parse_optional_channel, read_annotations
from speechbrain_ser.annotation.merge import merge_annotations
from speechbrain_ser.annotation.recording_lookup import RecordingLookup
from speechbrain_ser.annotation.schema import Annotation
from speechbrain_ser.annotation.selection import SELECTION_FILE, find_overlapping_rows
from speechbrain_ser.audio.recording import MIX_CHANNELS
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.result_tables import check_table_output
from speechbrain_ser.storage.tables import write_csv

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelImportOptions:
    """How to read annotation files and find their recordings.

    Attributes
    ----------
    audio_directory : Path or None
        Searched for the recordings whose paths are missing or outdated.
    selection_directories : Sequence[Path]
        Outputs of `select` that have moved since the files were exported.
    analysis_directories : Sequence[Path]
        Outputs of `analyze`, which provide the speakers. If empty, those of the selections.
    label_tiers : Sequence[str]
        Names of the tiers, or Label Studio controls, that contain labels. If empty, they are detected by name.
    default_channel : str
        Channel of the annotations that specify none: an index, "left", "right" or "mix". If empty, it is inferred.
    random_only : bool
        Whether to keep only the random sample.
    table_settings : TableSettings
        How to read tables; also `role_channels` and `label_map`.
    """

    audio_directory: Path | None = None
    selection_directories: Sequence[Path] = ()
    analysis_directories: Sequence[Path] = ()
    label_tiers: Sequence[str] = ()
    default_channel: str = ""
    random_only: bool = False
    table_settings: TableSettings = field(default_factory=TableSettings)


@dataclass(frozen=True)
class LabelImportResult:
    """The training `table` that was written, and the `rejected_annotations`, each with its `error`."""

    table: pd.DataFrame
    rejected_annotations: list[Annotation]


def _find_selection_directories(annotations: Sequence[Annotation], extra_directories: Sequence[Path]) -> list[Path]:
    """Return the selections that `annotations` refer to. `extra_directories` must replace any that have moved."""
    for directory in extra_directories:
        if not (directory / SELECTION_FILE).is_file():
            raise InputError(f"--selection: {directory} has no {SELECTION_FILE}. Pass the --output_folder of `select`.")
    files_by_directory = {
        Path(annotation.selection_directory): annotation.file
        for annotation in annotations
        if annotation.selection_directory
    }
    missing_directories = [path for path in files_by_directory if not (path / SELECTION_FILE).is_file()]
    if len(missing_directories) > len(extra_directories):
        directory = missing_directories[0]
        raise InputError(
            f"{files_by_directory[directory]} is from the selection {directory}, which has moved. "
            "Pass its new path as --selection."
        )
    directories = [path for path in (*files_by_directory, *extra_directories) if path not in missing_directories]
    return list(dict.fromkeys(path.resolve() for path in directories))


def _log_unlabelled_counts(annotations: Sequence[Annotation]) -> None:
    unlabelled_counts = Counter(
        annotation.annotator for annotation in annotations if annotation.selection_directory and not annotation.label
    )
    for annotator, segment_count in unlabelled_counts.items():
        logger.info("Segments that %s left without a label: %s", annotator, f"{segment_count:,}")


def _log_rejected_annotations(annotations: Sequence[Annotation]) -> None:
    """Log all `annotations`, without truncation, with one line per file and error."""
    descriptions_by_error = defaultdict(list)
    for annotation in annotations:
        descriptions_by_error[annotation.file, annotation.error].append(f"'{annotation.label}' ({annotation.location})")
    for (path, error), descriptions in descriptions_by_error.items():
        logger.error("error: %s: cannot import %s: %s.", path, ", ".join(descriptions), error)


def _warn_about_missing_redrawn_rows(table: pd.DataFrame, lookup: RecordingLookup) -> None:
    """Warn if `table` lacks segments of the random sample that were labelled in an earlier round."""
    locations = table.assign(channel=table["channel"].replace("mix", MIX_CHANNELS))
    missing_count = 0
    for selected_rows in lookup.selected_segments.values():
        redrawn_rows = selected_rows[selected_rows["sample"] == REDRAWN_SAMPLE]
        missing_count += int((~find_overlapping_rows(redrawn_rows, locations)).sum())
    if missing_count:
        logger.warning(
            "WARNING: %s segments of the random sample were labelled in an earlier round, and are not in these files. "
            "Without them the sample lacks unusual segments. Pass the annotators' files of all rounds.",
            f"{missing_count:,}",
        )


def _print_report(table: pd.DataFrame) -> None:
    print(format_agreement_report(table), end="\n\n")
    warn_about_typos(table)
    missing_speaker_count = (table["speaker"] == "").sum()
    if missing_speaker_count:
        logger.warning(
            "Rows without a speaker, which `train` requires: %s. Pass the output of `analyze` as --analysis.",
            f"{missing_speaker_count:,}",
        )


def import_labels(sources: Sequence[Path], output_path: Path, options: LabelImportOptions) -> LabelImportResult:
    """Merge annotation files into a training table, write it, and print the annotators' agreement.

    Arguments
    ---------
    sources : Sequence[Path]
        One file or directory per annotator.
    output_path : Path
        The CSV file to write.
    options : LabelImportOptions
        How to read the files and find their recordings.

    Returns
    -------
    LabelImportResult
        The table, and the annotations that could not be merged into it.
    """
    outputs = check_table_output("labels", output_path, list(sources))
    try:
        default_channel = parse_optional_channel(options.default_channel)
    except ValueError as error:
        raise InputError(f"--channel '{options.default_channel}' {error}.") from None
    annotations = read_annotations(sources, AnnotationReader(options.table_settings, options.label_tiers), output_path)
    selection_directories = _find_selection_directories(annotations, options.selection_directories)
    lookup = RecordingLookup(selection_directories, options.analysis_directories, options.audio_directory)
    _log_unlabelled_counts(annotations)
    for annotation in annotations:
        annotation.label = options.table_settings.label_map.get(annotation.label, annotation.label) or ""
    annotations = [annotation for annotation in annotations if annotation.label]

    table = merge_annotations(annotations, lookup, default_channel)
    rejected_annotations = [annotation for annotation in annotations if annotation.error]
    _log_rejected_annotations(rejected_annotations)
    _warn_about_missing_redrawn_rows(table, lookup)
    if options.random_only:
        table = table[table["sample"] == RANDOM_SAMPLE]
    if table.empty:
        scope = " of the random sample" if options.random_only else ""
        raise InputError(f"No label{scope} could be imported from {', '.join(map(str, sources))}.")
    _print_report(table)

    # An empty text column would mean that the segments have no words, and a model would not transcribe them.
    table = table.drop(columns=[column for column in ("speaker", "text") if not any(table[column])])
    with outputs.open_output(output_path.name) as temporary_path:
        write_csv(table, temporary_path)
    summary = f"Wrote {len(table):,} rows to {output_path}."
    if rejected_annotations:
        summary += f" Labels that could not be imported: {len(rejected_annotations):,}."
    print(summary)
    return LabelImportResult(table, rejected_annotations)
