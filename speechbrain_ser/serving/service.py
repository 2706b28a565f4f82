"""The state that all routes share: the model, its queue, the limits and the Prometheus metrics."""

from http import HTTPStatus

import numpy as np
from fastapi import HTTPException
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.diarization.embedding import load_speaker_encoder
from speechbrain_ser.inference.classifier import EmotionClassifier
from speechbrain_ser.inference.stages import PendingTurn, classify_turns
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.serving.batcher import Batcher
from speechbrain_ser.serving.options import ServerLimits

IDLE_TIMEOUT_SECONDS = 30  # for a client that sends nothing or reads nothing
WARM_UP_SECONDS = 3
# A new stream is rejected at this fraction of `max_delay`, well before open streams would be closed.
NEW_STREAM_DELAY_FRACTION = 0.25


class OverloadError(HTTPException):
    """Status 503 with a `Retry-After` header. `cause` names the limit that is reached."""

    def __init__(self, cause: str) -> None:
        detail = f"The server is busy: {cause}. Try again shortly."
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, detail, {"Retry-After": "1"})


class Service:
    """The model, with the queue and the metrics that the routes share.

    Arguments
    ---------
    classifier : EmotionClassifier
        The model.
    limits : ServerLimits
        Limits on requests and streams.
    """

    def __init__(self, classifier: EmotionClassifier, limits: ServerLimits) -> None:
        self.classifier = classifier
        self.limits = limits
        self.batcher = Batcher(self._classify_batch, priority_timeout=limits.max_delay)

        self.registry = CollectorRegistry()
        self._response_counter = Counter(
            "ser_responses", "Responses by route and status", ["route", "status"], registry=self.registry
        )
        self.stream_gauge = Gauge("ser_streams", "Open streams", registry=self.registry)
        self.latency_histogram = Histogram(
            "ser_turn_seconds", "Latency from the end of a live turn to its event", registry=self.registry
        )
        self._audio_counter = Counter("ser_audio_seconds", "Duration of the classified audio", registry=self.registry)
        self._batch_size_histogram = Histogram(
            "ser_batch_turns", "Turns per batch", buckets=(1, 2, 4, 8), registry=self.registry
        )
        delay_gauge = Gauge("ser_delay_seconds", "Estimated queueing delay", registry=self.registry)
        delay_gauge.set_function(self.batcher.estimate_delay)
        ProcessCollector(registry=self.registry)

    def warm_up_model(self) -> None:
        """Load every model that a request may need, and initialize the speed estimate of the batcher."""
        noise = np.random.default_rng(0).normal(0, 0.1, WARM_UP_SECONDS * SAMPLE_RATE).astype(np.float32)
        utterances = [Utterance(noise, "")]
        load_speaker_encoder()
        if self.classifier.reads_text:
            self.classifier.transcribe_clips([noise])
        self.classifier.classify_utterances(utterances)  # loads the VAD model, which rejects the noise
        self.classifier.classify_utterances(utterances, skip_vad=True)
        with self.batcher.measure_speed(WARM_UP_SECONDS):
            self.classifier.classify_utterances(utterances, skip_vad=True)

    def check_queue_delay(self, is_live: bool = False) -> None:
        """Raise `OverloadError` if the queueing delay is too high for a new request or, if `is_live`, a new stream."""
        max_delay = self.limits.max_delay
        if is_live:
            max_delay *= NEW_STREAM_DELAY_FRACTION
        delay = self.batcher.estimate_delay(is_live)
        if delay > max_delay:
            raise OverloadError(f"the queueing delay is {delay:.1f} s")

    def count_response(self, route: str, status_code: int) -> None:
        """Increment the response counter of `route` and `status_code`."""
        self._response_counter.labels(route, status_code).inc()

    def _classify_batch(self, turns: list[PendingTurn]) -> list[PendingTurn]:
        self._batch_size_histogram.observe(len(turns))
        self._audio_counter.inc(sum(len(turn.samples) for turn in turns) / SAMPLE_RATE)
        return classify_turns(self.classifier, turns)
