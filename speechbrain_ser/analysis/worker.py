"""Run the call pipeline in any process, and pass the results to the main process through a work queue."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.naming import CallSource
from speechbrain_ser.analysis.options import AnalysisOptions
from speechbrain_ser.analysis.schema import CallAnalysis, CallFingerprint
from speechbrain_ser.analysis.writers import write_playable_copy
from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.data.corpus import SYNTHETIC_MARKER_FILE
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.jobs.work_queue import WorkQueue
from speechbrain_ser.metrics.alerts import resolve_alert_labels
from speechbrain_ser.storage.atomic import compute_digest, read_json, write_json
from speechbrain_ser.storage.outputs import RECORDS_DIRECTORY

if TYPE_CHECKING:
    from speechbrain_ser.inference.classifier import EmotionClassifier

NO_ALERT_THRESHOLD_NOTE = (
    "This model has no alert threshold, so it raises no alerts. `speechbrain-ser alerts` sets one."
)
QUEUE_DIRECTORY = Path(RECORDS_DIRECTORY, "drafts")
RESULT_FILE = "call.json"
RESULT_AUDIO_FILE = "call.flac"
EMBEDDINGS_KEY = "prints"  # stored in the queue of an interrupted run


@dataclass(frozen=True)
class WorkerResult:
    """An `analysis` without speaker names, its `speaker_embeddings` by voice, and its playable `audio_path`."""

    analysis: CallAnalysis
    speaker_embeddings: dict[int, Samples]
    audio_path: Path

    def save_json(self, item_directory: Path) -> None:
        """Write the analysis and the embeddings to `item_directory`."""
        embeddings = {voice: embedding.tolist() for voice, embedding in self.speaker_embeddings.items()}
        write_json(item_directory / RESULT_FILE, {**self.analysis.to_json(), EMBEDDINGS_KEY: embeddings})

    @classmethod
    def load_json(cls, item_directory: Path) -> Self:
        """Read the result in `item_directory`."""
        content = read_json(item_directory / RESULT_FILE)
        embeddings = {int(voice): np.array(values) for voice, values in content[EMBEDDINGS_KEY].items()}
        return cls(CallAnalysis.from_json(content), embeddings, item_directory / RESULT_AUDIO_FILE)


def compute_settings_digest(classifier: EmotionClassifier, options: CallOptions) -> str:
    """Return the digest of the `classifier` and `options` that determine an analysis."""
    uses_asr = options.transcribe or classifier.reads_text
    values: list[object] = [
        classifier.fingerprint,
        options.channels,
        classifier.transcriber.fingerprint if uses_asr else None,
        classifier.keep_non_speech,
        classifier.expected_class_priors,
    ]
    # Stored analyses hold this digest, and are analysed again if it changes. The list above therefore keeps its
    # order, and every later option is appended only when it differs from its default.
    if options.speaker_count:
        values.append(options.speaker_count)
    default_options = CallOptions()
    if options.vad != default_options.vad:
        values.append(asdict(options.vad))
    if options.diarization != default_options.diarization:
        values.append(asdict(options.diarization))
    return compute_digest(values)


class AnalysisWorker:
    """Loads the model, and analyses the calls that have no stored analysis with the same settings.

    Arguments
    ---------
    output_directory : Path
        The analysis directory, which contains the work queue.
    sources : Mapping[str, CallSource]
        The recordings, by call name.
    options : AnalysisOptions
        The model and the pipeline options.

    Attributes
    ----------
    alert_summary : str
        Description of the model's alert threshold.
    ranking : list[str]
        `options.rank_by`, validated against the model's outputs.
    """

    def __init__(self, output_directory: Path, sources: Mapping[str, CallSource], options: AnalysisOptions) -> None:
        from speechbrain_ser.analysis.pipeline import CallPipeline
        from speechbrain_ser.diarization.embedding import load_speaker_encoder
        from speechbrain_ser.inference.classifier import load_classifier

        self._sources = sources
        model = options.classifier
        self._classifier = load_classifier(model) if isinstance(model, ClassifierOptions) else model
        self._pipeline = CallPipeline(self._classifier, options.pipeline)
        threshold = self._classifier.alert_threshold
        self.alert_summary = threshold.format_summary() if threshold else NO_ALERT_THRESHOLD_NOTE
        self.ranking = resolve_alert_labels(options.rank_by, self._classifier.task.output_names, "--rank_by")
        self._settings_digest = compute_settings_digest(self._classifier, options.pipeline)

        self._keys_by_name = {}
        for name, source in sources.items():
            if source.stored_settings_digest != self._settings_digest:
                source_digests = {"path": source.path_digest, "audio": source.audio_digest}
                self._keys_by_name[name] = compute_digest([name, source_digests, self._settings_digest])
        self._names_by_key = {key: name for name, key in self._keys_by_name.items()}
        if self._keys_by_name:
            load_speaker_encoder()  # a failed download is then reported once, instead of once per call
        self._queue = WorkQueue(output_directory / QUEUE_DIRECTORY, self._names_by_key, self._analyze_call)

    @property
    def pending_names(self) -> set[str]:
        """The names of the calls that need to be analysed."""
        return set(self._keys_by_name)

    def process_queue(self) -> None:
        """Analyse every pending call that no other process has claimed."""
        self._queue.process_all()

    @contextmanager
    def claim_result(self, call_name: str) -> Iterator[WorkerResult]:
        """Yield the result for `call_name`, computing it if necessary. It is deleted when the block succeeds."""
        with self._queue.claim_result(self._keys_by_name[call_name]) as item_directory:
            yield WorkerResult.load_json(item_directory)

    def _analyze_call(self, key: str, item_directory: Path) -> None:
        from speechbrain_ser.diarization.speaker_linking import compute_speaker_embeddings

        name = self._names_by_key[key]
        source = self._sources[name]
        recording = Recording(str(source.wav)).decode_all()
        segments = self._pipeline.run(recording)
        analysis = CallAnalysis(
            name=name,
            duration=recording.duration,
            task=self._classifier.task,
            segments=segments,
            ranking=self.ranking,
            alert_summary=self.alert_summary,
            is_model_synthetic=self._classifier.usage.synthetic,
            is_recording_synthetic=(source.wav.parent / SYNTHETIC_MARKER_FILE).exists(),
            fingerprint=CallFingerprint(source.path_digest, source.audio_digest, self._settings_digest),
        )
        embeddings = compute_speaker_embeddings(recording, segments)
        result = WorkerResult(analysis, embeddings, item_directory / RESULT_AUDIO_FILE)
        result.save_json(item_directory)
        write_playable_copy(recording, result.audio_path)


def run_worker(output_directory: Path, sources: Mapping[str, CallSource], options: AnalysisOptions) -> None:
    """Process the queue of `output_directory` in a child job. The arguments are those of `AnalysisWorker`."""
    AnalysisWorker(output_directory, sources, options).process_queue()
