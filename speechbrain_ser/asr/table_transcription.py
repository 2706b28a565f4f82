"""Adding an `asr_text` column to a segment table, in one process or several."""

import itertools
import math
import os
import shutil
import uuid
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tqdm import tqdm

from speechbrain_ser.audio.chunked_reader import CHUNK_CLIP_COUNT
from speechbrain_ser.config.settings import TableSettings, WorkerSettings
from speechbrain_ser.data.corpus import is_synthetic
from speechbrain_ser.data.row_errors import record_row_error
from speechbrain_ser.data.schema import ERROR_COLUMN, SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import build_segments, parse_segment_table, read_cells
from speechbrain_ser.jobs.launch import run_local_workers, submit_workers
from speechbrain_ser.jobs.work_queue import WorkQueue
from speechbrain_ser.storage.atomic import compute_digest, read_json, write_json
from speechbrain_ser.storage.cache import create_private_directory
from speechbrain_ser.storage.result_tables import check_table_output, write_result_rows
from speechbrain_ser.text import compute_word_error_rate

COMMAND = "transcribe"
QUEUE_CACHE_KIND = "drafts"  # the subdirectory of the cache that holds work queues
CHUNK_RESULT_FILE = "transcripts.json"


@dataclass(frozen=True)
class TranscriptionOptions:
    """The options of `transcribe_table`.

    Arguments
    ---------
    model : str
        The Whisper model: a directory, a hub name, or `name@commit`.
    language : str or None
        A code such as "fr", or None to detect the language of each segment.
    beam_count : int
        The beam size; 1 selects greedy search.
    device, precision : str
        As for `Runtime.select`.
    table_settings : TableSettings
        How to read the table, and the cache directory.
    worker_settings : WorkerSettings
        The number of processes, and whether they run locally or on Slurm.
    """

    model: str
    language: str | None = None
    beam_count: int = 1
    device: str = "auto"
    precision: str = "auto"
    table_settings: TableSettings = field(default_factory=TableSettings)
    worker_settings: WorkerSettings = field(default_factory=WorkerSettings)


class _InputTable(NamedTuple):
    path: Path
    cells: pd.DataFrame  # as the user wrote them
    segments: pd.DataFrame
    valid_segments: pd.DataFrame  # the rows without an error, sorted by file


def _read_input_table(table_path: Path, settings: TableSettings) -> _InputTable:
    cells = read_cells(table_path, settings)
    segments = parse_segment_table(cells, table_path, settings, ["wav"])
    record_row_error(segments, segments["wav"] == "", "wav is empty")
    valid_segments = segments[segments[ERROR_COLUMN] == ""].sort_values("wav", kind="stable")
    return _InputTable(table_path, cells, segments, valid_segments)


def _create_work_queue(
    queue_directory: Path, table: _InputTable, options: TranscriptionOptions
) -> tuple[WorkQueue, list[str]]:
    """Return a queue of the table's chunks, and their keys. Chunks and batches are independent of the job count."""
    # Imported here, so that submitting Slurm jobs does not import torch.
    from speechbrain_ser.asr.transcriber import Transcriber
    from speechbrain_ser.models.runtime import configure_allocator

    configure_allocator()
    language = options.language and options.language.lower()
    transcriber = Transcriber(options.model, language, options.device, options.precision, "--model", options.beam_count)
    chunks = itertools.batched(build_segments(table.valid_segments), CHUNK_CLIP_COUNT, strict=False)
    chunks_by_key = {
        compute_digest([transcriber.fingerprint, index, chunk]): chunk for index, chunk in enumerate(chunks)
    }

    def transcribe_chunk(key: str, result_directory: Path) -> None:
        transcripts = transcriber.transcribe_segments(chunks_by_key[key], options.table_settings.cache_folder)
        write_json(result_directory / CHUNK_RESULT_FILE, transcripts)

    return WorkQueue(queue_directory, chunks_by_key, transcribe_chunk), list(chunks_by_key)


def _run_worker(queue_directory: Path, table_path: Path, options: TranscriptionOptions) -> None:
    """Transcribe unclaimed chunks. It reads the table itself, so that a pickled job contains none of its data."""
    table = _read_input_table(table_path, options.table_settings)
    queue, _ = _create_work_queue(queue_directory, table, options)
    queue.process_all()


def _collect_transcripts(queue_directory: Path, table: _InputTable, options: TranscriptionOptions) -> pd.DataFrame:
    """Return the columns `text` and `error` for every row. They are NaN for a row that is invalid."""
    worker = partial(_run_worker, queue_directory, table.path, options)
    chunk_count = math.ceil(len(table.valid_segments) / CHUNK_CLIP_COUNT)
    transcripts = []
    try:
        with run_local_workers(options.worker_settings, options.device, worker, chunk_count, command=COMMAND):
            queue, keys = _create_work_queue(queue_directory, table, options)
            for key in tqdm(keys, "Transcribing", unit="chunk", delay=2, leave=False, disable=None):
                with queue.claim_result(key) as result_directory:
                    transcripts += read_json(result_directory / CHUNK_RESULT_FILE)
    finally:
        shutil.rmtree(queue_directory, ignore_errors=True)
    results = pd.DataFrame(transcripts, index=table.valid_segments.index, columns=["text", "error"])
    return results.reindex(table.segments.index)


def _build_output_table(table: _InputTable, texts: pd.Series, errors: pd.Series, output_path: Path) -> pd.DataFrame:
    output_table = table.cells.reset_index(drop=True).assign(asr_text=texts)
    output_directory = output_path.resolve().parent
    if output_directory != table.path.resolve().parent:  # audio paths are relative to the table that contains them
        output_table["wav"] = [os.path.relpath(wav, output_directory) if wav else "" for wav in table.segments["wav"]]
    if is_synthetic(table.segments, table.path):
        output_table["data"] = "synthetic"
    if errors.any():
        output_table["asr_error"] = errors
    return output_table


def _print_word_error_rate(rows: pd.DataFrame) -> None:
    if "text" not in rows:
        return
    word_error_rate = compute_word_error_rate(rows["text"].tolist(), rows["asr_text"].tolist())
    if word_error_rate is not None:
        print(f"WER {word_error_rate:.1f}% against the text column, on the rows where it is not empty.")


def transcribe_table(table_path: Path, output_path: Path, options: TranscriptionOptions, launch_id: str = "") -> int:
    """Write a copy of a segment table with an `asr_text` column, and print the WER if it has a `text` column.

    Arguments
    ---------
    table_path : Path
        The segment table.
    output_path : Path
        The CSV file to write.
    options : TranscriptionOptions
        The model, and the table and worker settings.
    launch_id : str
        Set only by the final Slurm job, to the name of the queue that the worker jobs have filled.

    Returns
    -------
    int
        The exit status: 1 if a row could not be transcribed, else 0.
    """
    table = _read_input_table(table_path, options.table_settings)
    outputs = check_table_output(COMMAND, output_path, [table_path])
    # A queue is valid for one launch only, since a recording may change. A rerun resumes from the transcript cache.
    queue_root = create_private_directory(options.table_settings.cache_folder, QUEUE_CACHE_KIND)
    queue_directory = queue_root / (launch_id or uuid.uuid4().hex)
    if options.worker_settings.launcher == "slurm" and not launch_id:
        worker = partial(_run_worker, queue_directory, table_path, options)
        finalizer = partial(transcribe_table, table_path, output_path, options, queue_directory.name)
        return submit_workers(options.worker_settings, output_path.parent / "jobs", worker, finalizer, command=COMMAND)

    results = _collect_transcripts(queue_directory, table, options)
    errors = results["error"].fillna(table.segments[ERROR_COLUMN])
    output_table = _build_output_table(table, results["text"].fillna(""), errors, output_path)
    _print_word_error_rate(output_table[errors == ""])
    return write_result_rows(output_table, outputs, output_path, table.segments[SOURCE_LOCATION_COLUMN], errors)
