"""Another system's table of predictions, aligned with the test segments of a run."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from speechbrain_ser.audio.decoding import AUDIO_SUFFIXES
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.parsing import normalize_id
from speechbrain_ser.data.segments import get_text_column, require_columns
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.storage.tables import normalize_name, read_table
from speechbrain_ser.tasks import Task

ID_ALIASES = ("file", "file name", "wav", "path", "utterance id", "utt id")
PREDICTION_ALIASES = ("prediction", "predicted label", "pred")
SYNTHETIC_COLUMNS = ("data", "model_data")
MAX_LISTED_LABEL_COUNT = 10


@dataclass(frozen=True)
class ExternalPredictions:
    """The content of a predictions file.

    Attributes
    ----------
    predictions : pd.DataFrame
        A row for each test segment of the run, with the run's references and speakers and the file's predictions.
        A prediction that `label_map` maps to null is "".
    unused_row_count : int
        The number of the file's rows that are not test segments.
    is_synthetic : bool
        Whether the file is marked as derived from synthetic data.
    """

    predictions: pd.DataFrame
    unused_row_count: int
    is_synthetic: bool


def read_external_predictions(
    path: Path, settings: TableSettings, task: Task, run_predictions: pd.DataFrame
) -> ExternalPredictions:
    """Read a table with `ID` and `predicted`, or `predicted_<target>`. It must cover every test segment of a run.

    Arguments
    ---------
    path : Path
        The table.
    settings : TableSettings
        Its headers, sheet and encoding, and the `label_map` from its labels to the run's.
    task : Task
        The run's task.
    run_predictions : pd.DataFrame
        The run's test predictions, which supply the segments, folds, speakers and references.

    Returns
    -------
    ExternalPredictions
        The predictions, in the row order of `run_predictions`.
    """
    prediction_columns = list(task.tier_columns.values())
    aliases = dict.fromkeys(ID_ALIASES, "ID")
    if len(prediction_columns) == 1:
        aliases |= dict.fromkeys(("predicted", *PREDICTION_ALIASES), prediction_columns[0])
    column_names = ["ID", *prediction_columns, "label"]
    table = read_table(path, column_names, aliases, settings.columns, settings.sheet, settings.encoding)
    require_columns(table, path, ["ID", *prediction_columns])

    segment_ids = run_predictions["ID"]
    test_rows = _select_test_rows(path, table, segment_ids)
    unique_rows = test_rows.drop_duplicates(["ID", *prediction_columns])
    _check_unique_ids(path, unique_rows)

    predictions = run_predictions[["ID", "fold", "speaker", *task.target_columns]].copy()
    for column in prediction_columns:
        if task.class_names:
            values = _parse_labels(path, unique_rows, settings, task.class_names)
        else:
            values = _parse_ratings(path, unique_rows[column])
        predictions[column] = segment_ids.map(values.set_axis(unique_rows["ID"]))
    if task.class_names and "label" in table:
        _check_references(path, unique_rows, predictions)
    is_synthetic = any("synthetic" in get_text_column(table, column) for column in SYNTHETIC_COLUMNS)
    return ExternalPredictions(predictions, len(table) - len(test_rows), is_synthetic)


def _normalize_external_id(external_id: str) -> str:
    """Apply `normalize_id` to `external_id`, or to its stem if it is the path of an audio file."""
    path = PureWindowsPath(external_id)  # accepts both separators
    return normalize_id(path.stem if path.suffix.lower() in AUDIO_SUFFIXES else external_id)


def _select_test_rows(path: Path, table: pd.DataFrame, segment_ids: pd.Series) -> pd.DataFrame:
    """Return the rows of `table` for `segment_ids`, with those IDs. Raise `InputError` if a segment has no row."""
    expected_ids = set(segment_ids)
    matched_ids = table["ID"]
    ids_by_key = {normalize_id(segment_id): segment_id for segment_id in expected_ids}
    if not expected_ids <= set(matched_ids) and len(ids_by_key) == len(expected_ids):
        # Other systems name a segment by its file, and a spreadsheet removes leading zeros.
        normalized_matches = matched_ids.map(_normalize_external_id).map(ids_by_key)
        matched_ids = matched_ids.where(matched_ids.isin(expected_ids), normalized_matches)
    is_test_row = matched_ids.isin(expected_ids)

    missing_ids = expected_ids - set(matched_ids)
    if missing_ids:
        message = (
            f"{path} has no row for {len(missing_ids):,} of the run's {len(expected_ids):,} test segments, "
            f"such as '{min(missing_ids)}'. A paired test needs all of them."
        )
        unmatched_ids = table.loc[~is_test_row, "ID"]
        if len(unmatched_ids):
            message += f" {len(unmatched_ids):,} of its IDs match no test segment, such as '{unmatched_ids.iloc[0]}'."
        raise InputError(message)
    return table.assign(ID=matched_ids)[is_test_row]


def _check_unique_ids(path: Path, rows: pd.DataFrame) -> None:
    duplicated_rows = rows[rows["ID"].duplicated(keep=False)]
    if duplicated_rows.empty:
        return
    segment_id = duplicated_rows["ID"].iloc[0]
    first_row_number, second_row_number, *_ = duplicated_rows.index[duplicated_rows["ID"] == segment_id]
    raise InputError(
        f"{path}: rows {first_row_number} and {second_row_number} give different predictions for '{segment_id}'. "
        "A file holds one prediction for each segment, so put each system or seed in its own file."
    )


def _parse_labels(path: Path, rows: pd.DataFrame, settings: TableSettings, class_names: list[str]) -> pd.Series:
    """Return the `predicted` column of `rows` as `class_names`, with "" where `settings.label_map` gives null."""
    labels = rows["predicted"].map(normalize_name).map(lambda label: settings.label_map.get(label, label))
    empty_rows = rows[labels == ""]
    if len(empty_rows):
        first_row = empty_rows.iloc[0]
        reason = first_row.get("error") or first_row.get("note")  # the columns that `predict` writes
        raise InputError(
            f"{path}: predicted is empty for {len(empty_rows):,} test segments, such as row {first_row.name}"
            f"{f' ({reason})' if reason else ''}. Fill them in, as `evaluate` does for every segment, "
            "or count them as wrong with --label_map \"{'': null}\"."
        )
    unknown_labels = sorted(set(labels.dropna()) - set(class_names))
    if unknown_labels:
        listed_labels = ", ".join(f"'{label}'" for label in unknown_labels[:MAX_LISTED_LABEL_COUNT])
        raise InputError(
            f"{path}: the run's classes are {', '.join(class_names)}, but the file predicts {listed_labels}. "
            f"Map each to a class, or to null to count it as wrong, as in --label_map '{{{unknown_labels[0]}: CLASS}}'."
        )
    return labels.fillna("")


def _parse_ratings(path: Path, cells: pd.Series) -> pd.Series:
    """Convert `cells` to numbers. A comma is the decimal separator unless a cell has a decimal point."""
    has_decimal_point = cells.str.contains(".", regex=False).any()
    ratings = pd.to_numeric(cells if has_decimal_point else cells.str.replace(",", "."), errors="coerce").astype(float)
    invalid_cells = cells[~np.isfinite(ratings)]
    errors = [f"row {row_number}: {cells.name} '{cell}' is not a number" for row_number, cell in invalid_cells.items()]
    raise_if_errors(path, errors)
    return ratings


def _check_references(path: Path, rows: pd.DataFrame, predictions: pd.DataFrame) -> None:
    """Raise `InputError` if the `label` of one of `rows` is a class other than its reference in `predictions`."""
    file_labels = rows["label"].map(normalize_name)
    run_labels = rows["ID"].map(dict(zip(predictions["ID"], predictions["label"], strict=True)))
    conflicting_rows = rows.index[file_labels.isin(set(run_labels)) & (file_labels != run_labels)]
    if len(conflicting_rows):
        row_number = conflicting_rows[0]
        raise InputError(
            f"{path}: label differs from the run's reference in {len(conflicting_rows):,} rows, such as row "
            f"{row_number} ('{file_labels[row_number]}', not '{run_labels[row_number]}'), so its IDs may name other "
            "segments. To ignore that column, set --columns '{label: null}'."
        )
