"""Analyse recordings into an analysis directory. This implements `analyze`.

Any job may run the pipeline on a call. The main process stores the results in input order, because speaker linking
depends on the earlier calls.
"""

import logging
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.directory import AnalysisDirectory, DirectoryUpdate
from speechbrain_ser.analysis.index import INDEX_PAGE_FILE, write_index
from speechbrain_ser.analysis.options import AnalysisOptions
from speechbrain_ser.analysis.schema import StoredAnalyses
from speechbrain_ser.analysis.worker import QUEUE_DIRECTORY, AnalysisWorker, run_worker
from speechbrain_ser.analysis.writers import build_call_table
from speechbrain_ser.audio.discovery import expand_audio_paths
from speechbrain_ser.config.settings import TableSettings, WorkerSettings, validate_settings
from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.jobs.launch import run_local_workers, submit_workers
from speechbrain_ser.metrics.alerts import resolve_alert_labels
from speechbrain_ser.storage.outputs import RECORDS_DIRECTORY

if TYPE_CHECKING:
    from speechbrain_ser.inference.classifier import EmotionClassifier

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class AnalysisResult:
    """The calls of an analysis directory, including those that earlier analyses stored in it.

    Attributes
    ----------
    index : pd.DataFrame
        The content of index.csv: a row for each call, in ranked order, and then one for each failure.
    segments : dict[str, pd.DataFrame]
        The content of each call's CSV file, by the name in the `call` column of `index`.
    failures : dict[str, str]
        The error message of each call that could not be analysed.
    page_path : Path or None
        The page to open: the index, or that of a single requested call. None if it failed, or runs on Slurm.
    analyses : StoredAnalyses
        The stored calls, which are loaded one at a time on iteration.
    """

    analyses: StoredAnalyses
    failures: dict[str, str] = field(default_factory=dict)
    index: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    segments: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)
    page_path: Path | None = None

    @property
    def exit_status(self) -> int:
        """1 if any call failed, and otherwise 0."""
        return 1 if self.failures else 0


def analyze(
    model: str | Path | EmotionClassifier | ClassifierOptions,
    calls: str | Path | Iterable[str | Path],
    output_directory: str | Path,
    *,
    channels: Iterable[int] | None = None,
    transcribe: bool = False,
    speakers: int | None = None,
    role_channels: Mapping[str, int | str] | None = None,
    people: str | Path | None = None,
    rank_by: str | Sequence[str] = (),
    workers: WorkerSettings | None = None,
    load_segments: bool = True,
) -> AnalysisResult:
    """Segment, diarize and classify complete recordings, as the `analyze` command does.

    A call that cannot be analysed is listed in the result's `failures`. Any other invalid input raises `InputError`.

    Arguments
    ---------
    model : str or Path or EmotionClassifier or ClassifierOptions
        A model directory, a hub id, "starter" or a loaded classifier. Load one to set its device or other options.
        The command passes `ClassifierOptions`, which also configures the memory allocator of the process.
    calls : str or Path or Iterable
        Audio files, or directories of them.
    output_directory : str or Path
        The analysis directory, new or existing. A call that it holds with the same settings is not analysed again.
    channels : Iterable[int] or None
        The channel indices to analyse, from 0. None selects all.
    transcribe : bool
        Whether to run ASR even if the model has no text input.
    speakers : int or None
        The speaker count of a single-channel recording. None estimates it.
    role_channels : Mapping[str, int or str] or None
        The channel of each role, as in `{"caller": 0, "agent": 1}`. None infers the roles.
    people : str or Path or None
        A table of roles and speaker names that override the inferred ones.
    rank_by : str or Sequence[str]
        The labels or the target that rank the index. By default, fear and anger.
    workers : WorkerSettings or None
        Further processes, local or on Slurm. They need `model` as `ClassifierOptions`.
    load_segments : bool
        Whether to fill the result's `segments`, whose memory grows with the number of calls.

    Returns
    -------
    AnalysisResult
        The index, and each call's segments.

    Examples
    --------
    >>> result = analyze("starter", "calls/", "analysis", role_channels={"caller": 0, "agent": 1})
    >>> result.segments[result.index["call"][0]][["start", "role", "predicted"]]  # doctest: +SKIP
    """
    call_paths = [Path(call).expanduser() for call in ([calls] if isinstance(calls, str | Path) else calls)]
    if not call_paths:
        raise InputError("calls is empty. Pass audio files, or directories of them.")
    pipeline_options = CallOptions(None if channels is None else sorted(set(channels)) or None, transcribe, speakers)
    table_settings = validate_settings(TableSettings, {"role_channels": role_channels or {}}, "analyze")
    if isinstance(model, str | Path):
        from speechbrain_ser.inference.classifier import EmotionClassifier  # imports torch

        model = EmotionClassifier(model)
    options = AnalysisOptions(
        classifier=model,
        pipeline=pipeline_options,
        workers=workers or WorkerSettings(),
        people_table=None if people is None else Path(people).expanduser(),
        role_channels=table_settings.role_channels,
        rank_by=[rank_by] if isinstance(rank_by, str) else rank_by,
    )
    result = analyze_calls(call_paths, Path(output_directory).expanduser(), options)
    if not load_segments:
        return result
    return replace(result, segments={analysis.name: build_call_table(analysis) for analysis in result.analyses})


def analyze_calls(call_paths: Sequence[Path], output_directory: Path, options: AnalysisOptions) -> AnalysisResult:
    """Analyse recordings, and write a table, JSON, a TextGrid and a page for each, with an index of all calls.

    A call that the directory already holds, with the same audio and settings, is not analysed again.

    Arguments
    ---------
    call_paths : Sequence[Path]
        Audio files, or directories of them.
    output_directory : Path
        The analysis directory, new or existing.
    options : AnalysisOptions
        The model and the options. With the Slurm launcher, the function returns once the jobs are submitted.

    Returns
    -------
    AnalysisResult
        The stored analyses, their index and the calls that failed. Its `segments` is empty.
    """
    wavs = list(dict.fromkeys(wav.resolve() for wav in expand_audio_paths(list(call_paths))))
    directory = AnalysisDirectory(output_directory, wavs, options)
    if options.workers.launcher == "slurm":
        _submit_slurm_jobs(call_paths, directory, options)
        return AnalysisResult(StoredAnalyses(output_directory))

    # Without the lock, concurrent commands would not see each other's agents.
    with FileLock(output_directory / RECORDS_DIRECTORY / "analyze.lock"):
        result = _analyze_locally(directory, options)
    if options.people_table:
        directory.overrides.check_rows_match(result.analyses)
    is_single_call = len(call_paths) == 1 and not call_paths[0].is_dir()
    if not is_single_call:
        return replace(result, page_path=output_directory / INDEX_PAGE_FILE)
    (call_name,) = directory.sources
    return result if result.failures else replace(result, page_path=output_directory / f"{call_name}.html")


def _submit_slurm_jobs(call_paths: Sequence[Path], directory: AnalysisDirectory, options: AnalysisOptions) -> None:
    """Submit an array of workers, and a final job that stores their results."""
    from speechbrain_ser.models.serialization import load_description

    # An invalid --rank_by must fail now, not in the final job.
    output_names = load_description(options.classifier.model_directory).output_names
    resolve_alert_labels(options.rank_by, output_names, "--rank_by")
    worker = partial(run_worker, directory.path, directory.sources, options)
    finalizer = partial(_run_final_job, call_paths, directory.path, replace(options, workers=WorkerSettings()))
    submit_workers(options.workers, directory.path / "jobs", worker, finalizer, command="analyze")


def _run_final_job(call_paths: Sequence[Path], output_directory: Path, options: AnalysisOptions) -> int:
    return analyze_calls(call_paths, output_directory, options).exit_status


def _analyze_locally(directory: AnalysisDirectory, options: AnalysisOptions) -> AnalysisResult:
    """Analyse the pending calls in this process and any local jobs, and write the index."""
    run_child_job = partial(run_worker, directory.path, directory.sources, options)
    call_count = len(directory.sources)
    device = options.classifier.device if isinstance(options.classifier, ClassifierOptions) else "auto"
    with run_local_workers(options.workers, device, run_child_job, call_count, command="analyze"):
        worker = AnalysisWorker(directory.path, directory.sources, options)
        logger.info("%s", worker.alert_summary)
        failures = _store_calls(directory, worker)
    shutil.rmtree(directory.path / QUEUE_DIRECTORY)
    analyses = StoredAnalyses(directory.path, excluded_names=failures)
    with directory.get_outputs().open_outputs() as temporary_directory:
        index = write_index(temporary_directory, analyses, failures, worker.ranking, options.pipeline.channels)
    return AnalysisResult(analyses, failures, index)


def _store_calls(directory: AnalysisDirectory, worker: AnalysisWorker) -> dict[str, str]:
    """Store the results of `worker`, and update the other calls. Return the error message of each failed call."""
    from speechbrain_ser.diarization.speaker_linking import SpeakerRegistry

    pending_names = worker.pending_names
    update = DirectoryUpdate(worker.ranking, directory.find_speaker_renames(pending_names))
    stale_files = directory.find_stale_files(pending_names, update)
    registry = SpeakerRegistry(directory.path)
    registry.rename_agents(update.new_speaker_names)
    failures = {}
    for name in dict.fromkeys([*directory.sources, *stale_files]):
        try:
            if name in pending_names:
                with worker.claim_result(name) as result:
                    directory.store_result(result, registry, worker.ranking)
                logger.info("%s: %d segments.", name, len(result.analysis.segments))
            else:
                if name in stale_files:
                    directory.rewrite_call(name, stale_files[name], update)
                logger.info("%s: already analysed.", name)
        except InputError as error:
            logger.error("error: %s", error)
            failures[name] = str(error)
    return failures
