"""Manifests: the files `fold_N/{train,valid,test}.csv`, which preparation writes and a user may supply instead."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from speechbrain_ser.audio.discovery import resolve_audio_paths
from speechbrain_ser.audio.recording import MIX_CHANNELS
from speechbrain_ser.config.settings import DataSettings, TableSettings
from speechbrain_ser.data.corpus import Corpus
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.extra_columns import (
    COLLISION_PREFIX,
    convert_to_extra_columns,
    list_extra_columns,
    normalize_column_name,
)
from speechbrain_ser.data.folds import SPLITS, Fold, make_fold_with_validation
from speechbrain_ser.data.labels import map_labels
from speechbrain_ser.data.manifest_files import SPEAKER_TABLE, ManifestFile, ManifestReader, find_manifest_files
from speechbrain_ser.data.parsing import parse_channel
from speechbrain_ser.data.row_errors import parse_column, record_row_error
from speechbrain_ser.data.schema import MANIFEST_COLUMNS, MANIFEST_GROUP_COLUMN, SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import get_text_column, join_tables, read_cells, require_columns
from speechbrain_ser.data.soft_labels import parse_votes
from speechbrain_ser.data.speakers import identify_speakers
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.storage.tables import read_output_csv, write_csv


def format_locations(segments: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `segments` for output, with explicit times if durations are known, and channels as text."""
    table = segments.copy()
    if "duration" in table:
        times = table.reindex(columns=["start", "stop"])
        table["start"] = times["start"].fillna(0)
        table["stop"] = times["stop"].fillna(table["duration"])
    if "channel" in table:
        table["channel"] = [_format_channel(channel) for channel in table["channel"]]
    return table


def _format_channel(channel: float) -> str:
    if channel == MIX_CHANNELS:
        return "mix"
    return "" if math.isnan(channel) else f"{channel:.0f}"


def write_manifests(
    segments: pd.DataFrame, folds: Sequence[Fold], synthetic: bool, targets: list[str], output_directory: Path
) -> None:
    """Write one CSV file per split of each fold.

    Arguments
    ---------
    segments : pandas.DataFrame
        The validated segments. Those of `MANIFEST_COLUMNS` that it has are written, then its extra columns.
    folds : sequence of Fold
        Row indices into `segments`.
    synthetic : bool
        Whether to mark every row as synthetic in the `data` column.
    targets : list of str
        Regression target columns. If there are any, they replace `label`.
    output_directory : Path
        Receives the `fold_N` directories.
    """
    for name, table in build_manifests(segments, folds, synthetic, targets).items():
        write_manifest(table, output_directory / name)


def write_manifest(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path`, with as many digits as each number needs to be read back exactly."""
    write_csv(table, path, float_format=partial(np.format_float_positional, trim="-"))


def build_manifests(
    segments: pd.DataFrame, folds: Sequence[Fold], synthetic: bool, targets: list[str]
) -> dict[str, pd.DataFrame]:
    """Return the tables that `write_manifests` writes for these arguments, by relative path."""
    table = format_locations(segments)
    table["text"] = get_text_column(segments)
    if synthetic:
        table["data"] = "synthetic"
    if not table["group"].equals(table["speaker"]):
        table[MANIFEST_GROUP_COLUMN] = table["group"]

    columns = [*MANIFEST_COLUMNS, *list_extra_columns(segments, targets)]
    if targets:
        label_index = columns.index("label")
        columns[label_index : label_index + 1] = targets
    manifests = {}
    for fold_number, fold in enumerate(folds, 1):
        for split, rows in fold.get_splits().items():
            if len(rows):
                manifests[f"fold_{fold_number}/{split}.csv"] = table.iloc[rows].filter(columns)
    return manifests


def load_written_manifests(dataset: Dataset, directory: Path) -> None:
    """Set the folds and the manifest columns of a dataset to what its written manifests hold.

    Arguments
    ---------
    dataset : Dataset
        Modified in place. It keeps the results of validation, so no audio is decoded again.
    directory : Path
        The unedited output of `write_manifests` for `dataset`. `read_manifests` validates any other manifests.
    """
    segments = dataset.segments
    tables = []
    for fold_index, fold in enumerate(dataset.folds):
        fold_rows = np.concatenate(list(fold.get_splits().values()))
        row_by_id = pd.Series(fold_rows, segments["ID"].iloc[fold_rows].astype(str))  # an ID is unique in its fold
        rows_by_split = fold.get_splits()
        for split in SPLITS:
            if len(rows_by_split[split]) == 0:  # an empty split has no manifest
                continue
            table = read_output_csv(directory / f"fold_{fold_index + 1}" / f"{split}.csv")
            rows_by_split[split] = row_by_id[table["ID"]].to_numpy(copy=True)
            tables.append(table.set_axis(rows_by_split[split]))
        dataset.folds[fold_index] = Fold(**rows_by_split)

    cells = pd.concat(tables)
    cells = cells[~cells.index.duplicated()]
    for column in cells.columns.intersection(segments.columns):
        values = cells[column]
        if column == "wav":
            values = values.map(resolve_audio_paths(values.unique(), Path.cwd()))
        elif column == "channel":
            values = values.map(parse_channel)
        elif pd.api.types.is_numeric_dtype(segments[column]):
            values = values.replace("", "nan").astype(float)
        # A row without times still spans its file, although the manifests state that span.
        values = values[segments[column].notna()[values.index]]
        segments.loc[values.index, column] = values.astype(segments[column].dtype)


def read_manifests(path: Path, settings: DataSettings) -> Corpus:
    """Read manifests, ours or another toolkit's, as a corpus with their folds.

    Arguments
    ---------
    path : Path
        A directory of `fold_N` directories, a directory of the splits of one fold, or a single manifest.
    settings : DataSettings
        Selects the columns, by `columns`, `modalities`, `targets` and `soft_labels`.

    Returns
    -------
    Corpus
        Rows with identical content in several folds are one segment. A row that was edited in one fold is a separate
        segment, with the same `ID` and another `variant`. An extra column must have one value for each segment.
        A single manifest is split as a table is.
    """
    files = find_manifest_files(path)
    is_split = bool(files[0].split)
    reader = ManifestReader(settings)
    rows, memberships = _read_manifest_files(path, files, reader)
    if "source" in rows and "weight" in rows:  # as written for `sources`; `weight` alone may have any meaning
        rows["weight"] = parse_column(rows, "weight", _parse_weight)
    else:
        rows = convert_to_extra_columns(rows, ["source", "weight"])
    if not settings.soft_labels:
        rows = rows.drop(columns="votes", errors="ignore")
    if "votes" in rows:
        has_valid_votes = parse_column(rows, "votes", lambda text: bool(parse_votes(text))).notna()
        rows["votes"] = rows["votes"].where(has_valid_votes, "")
    notes = _identify_manifest_speakers(rows, path, settings.group_by)
    raise_if_errors(path, _find_duplicate_ids(rows, memberships))
    if reader.unused_headers:
        notes.append(f"columns: the manifests have no {', '.join(sorted(reader.unused_headers))}, so it is not mapped.")
    if reader.has_prepared_manifests and (settings.label_map or settings.labels):
        notes.append("The manifests' labels are used as they stand: label_map and labels apply only in preparing them.")

    extra_columns = list_extra_columns(rows, settings.targets)
    content_columns = [column for column in rows if column not in (SOURCE_LOCATION_COLUMN, *extra_columns)]
    segment_indices = rows.groupby(content_columns, dropna=False, sort=False).ngroup()
    for column in extra_columns:
        is_different = rows[column] != rows[column].groupby(segment_indices).transform("first")
        if is_different.any():
            location = rows[SOURCE_LOCATION_COLUMN][is_different].iloc[0]
            notes.append(f"The column {column} is ignored, since {location} differs in it from an earlier fold.")
            del rows[column]
    segments = rows.set_axis(segment_indices)[~segment_indices.duplicated().to_numpy()]
    segments["variant"] = segments.groupby("ID").cumcount()
    if "label" in segments and not reader.has_prepared_manifests and not settings.targets:
        segments = map_labels(segments, settings, notes, strict=False)
    if not is_split:
        return Corpus(settings.corpus, path, segments, notes=notes)

    if not settings.few_labels and (memberships["split"] == "valid").groupby(memberships["fold"]).sum().min() == 0:
        notes.append("Where a fold has no validation manifest, some of its training speakers are held out to validate.")
    memberships = memberships.assign(row=segment_indices)
    make_folds = partial(_make_manifest_folds, memberships=memberships, settings=settings)
    return Corpus(settings.corpus, path, segments, "the folds of the given manifests", make_folds, notes)


def _read_manifest_files(
    path: Path, files: Sequence[ManifestFile], reader: ManifestReader
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `files`, which are at `path`, and a parallel table of their `fold` index and `split`."""
    tables = []
    memberships = []
    for file in files:
        table = reader.read_segments(file)
        if file.path != path:
            table[SOURCE_LOCATION_COLUMN] = f"{file.path.relative_to(path)} " + table[SOURCE_LOCATION_COLUMN]
        tables.append(table.drop(columns=["split", "fold"], errors="ignore") if file.split else table)
        memberships += [(file.fold_index, file.split)] * len(table)
    return join_tables(tables), pd.DataFrame(memberships, columns=["fold", "split"])


def _identify_manifest_speakers(rows: pd.DataFrame, path: Path, group_by: str | None) -> list[str]:
    """Call `identify_speakers`. Manifests at `path` without a speaker column take it from `SPEAKER_TABLE`."""
    group_names = [MANIFEST_GROUP_COLUMN]
    if group_by:
        group_names += [normalize_column_name(group_by), COLLISION_PREFIX + normalize_column_name(group_by)]
    group_column = next((name for name in group_names if name in rows), None)
    table_path = (path if path.is_dir() else path.parent) / SPEAKER_TABLE
    if "speaker" not in rows and table_path.is_file():
        speakers = read_cells(table_path, TableSettings(), ["ID", "speaker"])
        require_columns(speakers, table_path, ["ID", "speaker"])
        speakers = speakers[["ID", "speaker"]].drop_duplicates()
        conflicting_ids = speakers["ID"][speakers["ID"].duplicated()]
        raise_if_errors(table_path, [f"the ID '{segment_id}' has two speakers" for segment_id in conflicting_ids])
        rows["speaker"] = rows["ID"].map(speakers.set_index("ID")["speaker"]).fillna("")
        record_row_error(rows, rows["speaker"] == "", f"{SPEAKER_TABLE} has no speaker for the ID '" + rows["ID"] + "'")
    if "speaker" not in rows and "role" not in rows and group_column is None:
        raise InputError(
            f"{path} has no speaker IDs, so it cannot be checked that the test speakers are new to the model. "
            f"Write {table_path} with the columns ID and speaker; or, if a field holds the speakers, set "
            "--columns '{speaker: your field}'; or set group_by to a field whose groups share no speaker."
        )
    return identify_speakers(rows, path, group_column)


def _parse_weight(text: str) -> float:
    weight = float(text or 1)
    if not 0 < weight < math.inf:
        raise ValueError("is not above 0")
    return weight


def _find_duplicate_ids(rows: pd.DataFrame, memberships: pd.DataFrame) -> list[str]:
    """Return an error per row whose ID recurs within its fold, or in the test sets of two folds."""
    is_repeated_in_fold = memberships.assign(ID=rows["ID"]).duplicated(["fold", "ID"])
    test_ids = rows["ID"][memberships["split"] == "test"]
    is_tested_twice = test_ids.duplicated().reindex(rows.index, fill_value=False)
    duplicates = rows.loc[is_repeated_in_fold | is_tested_twice, [SOURCE_LOCATION_COLUMN, "ID"]]
    return [
        f"{location}: the ID '{segment_id}' is already in this fold, or is already tested in another"
        for location, segment_id in duplicates.to_numpy()
    ]


def _make_manifest_folds(segments: pd.DataFrame, memberships: pd.DataFrame, settings: DataSettings) -> list[Fold]:
    """Make the folds of `segments` from `memberships`, which has the `fold`, `split` and `row` of each manifest row."""
    folds = []
    for _, fold_memberships in memberships.groupby("fold"):
        rows_by_split = {}
        for split in SPLITS:
            corpus_rows = fold_memberships["row"][fold_memberships["split"] == split]
            rows_by_split[split] = np.flatnonzero(segments["row"].isin(corpus_rows))
        fold = Fold(**rows_by_split)
        if not (settings.few_labels or (fold_memberships["split"] == "valid").any()):
            rows = np.union1d(fold.train, fold.test)
            is_test = np.isin(rows, fold.test)
            fold = make_fold_with_validation(segments.iloc[rows], is_test, settings.split_seed).map_indices(rows)
        folds.append(fold)
    return folds
