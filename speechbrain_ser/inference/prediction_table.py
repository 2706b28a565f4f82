"""The `predict` command: from audio files, directories or a table to a CSV file of probabilities or ratings."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speechbrain_ser.audio.discovery import expand_audio_paths
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.corpus import is_synthetic
from speechbrain_ser.data.parsing import parse_channel
from speechbrain_ser.data.row_errors import record_row_error
from speechbrain_ser.data.schema import ERROR_COLUMN, SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import build_clip_names, read_segment_table, require_columns
from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.embedding_file import EmbeddingFile
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.storage.result_tables import check_table_output, write_result_rows
from speechbrain_ser.storage.tables import TABLE_SUFFIXES


def _read_inputs(input_paths: list[Path], table_settings: TableSettings) -> pd.DataFrame:
    if any(path.suffix.lower() in (".txt", *TABLE_SUFFIXES) for path in input_paths):
        if len(input_paths) > 1:
            raise InputError(
                f"Got {len(input_paths)} inputs that include a table. "
                "Pass one table, or any number of audio files and directories."
            )
        return read_segment_table(input_paths[0], table_settings, [])
    audio_paths = [path.as_posix() for path in expand_audio_paths(input_paths)]
    clip_names = build_clip_names(set(audio_paths))
    segment_ids = [clip_names[path] for path in audio_paths]
    return pd.DataFrame({"ID": segment_ids, "wav": audio_paths, SOURCE_LOCATION_COLUMN: segment_ids, ERROR_COLUMN: ""})


def _fill_missing_channels(segments: pd.DataFrame, channel_name: str) -> None:
    try:
        channel = parse_channel(channel_name)
    except ValueError as error:
        raise InputError(f"--channel '{channel_name}' {error}.") from None
    segments["channel"] = segments["channel"].fillna(channel) if "channel" in segments else channel


def write_predictions(
    classifier_options: ClassifierOptions,
    input_paths: list[Path],
    output_path: Path,
    table_settings: TableSettings,
    default_channel: str | None = None,
    embeddings_path: Path | None = None,
) -> int:
    """Classify clips, and write one CSV row for each.

    Arguments
    ---------
    classifier_options : ClassifierOptions
        The model, and how to run it.
    input_paths : list[Path]
        One segment table, or any number of audio files and directories.
    output_path : Path
        The CSV file to write.
    table_settings : TableSettings
        How to read a segment table. Its `label_map` renames the labels of a transformers checkpoint.
    default_channel : str or None
        The channel of the rows that specify none: an index from 0, "left", "right" or "mix".
    embeddings_path : Path or None
        The `.npz` file for the embeddings, if they are requested.

    Returns
    -------
    int
        The exit status: 1 if any row has an error, otherwise 0.
    """
    segments = _read_inputs(input_paths, table_settings)
    if default_channel is not None:
        _fill_missing_channels(segments, default_channel)
    output_directory = check_table_output("predict", output_path, input_paths)
    embedding_file = EmbeddingFile(embeddings_path, input_paths) if embeddings_path else None

    # These modules import torch, which takes seconds, so invalid arguments are reported first.
    from speechbrain_ser.inference.batch import classify_segments, find_text_column
    from speechbrain_ser.inference.classifier import load_classifier

    classifier = load_classifier(replace(classifier_options, label_map=table_settings.label_map))
    if classifier.reads_speech or find_text_column(classifier, segments) is None:
        require_columns(segments, input_paths[0], ["wav"])
        record_row_error(segments, segments["wav"] == "", "wav is empty")

    segment_ids = segments["ID"].tolist()
    array_context = embedding_file.open_array(segment_ids, classifier.model.width) if embedding_file else nullcontext()
    with array_context as embeddings:
        predictions = classify_segments(classifier, segments, embeddings=embeddings).drop(columns="alert_score")
    table = segments[["ID"]].join(predictions)
    if not classifier.reads_text:
        table = table.drop(columns="text")
    if classifier.usage.synthetic:
        table["model_data"] = "synthetic"
    if is_synthetic(segments, input_paths[0]):
        table["data"] = "synthetic"
    return write_result_rows(table, output_directory, output_path, segments[SOURCE_LOCATION_COLUMN], table["error"])
