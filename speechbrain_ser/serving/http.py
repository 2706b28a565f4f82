"""`POST /predict` and `POST /analyze`. The request body is an audio file, which is never written to disk."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.requests import ClientDisconnect

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.analysis.records import build_records
from speechbrain_ser.audio.decoding import HEADERLESS_FORMATS
from speechbrain_ser.audio.errors import AudioError, DecodingError, TooLongError, TooManySamplesError
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.parsing import parse_channel
from speechbrain_ser.diarization.options import MAX_SPEAKER_COUNT
from speechbrain_ser.inference.events import Event
from speechbrain_ser.inference.stages import PendingTurn
from speechbrain_ser.models.batching import estimate_speech_cost, make_batches
from speechbrain_ser.serving.batcher import Batcher
from speechbrain_ser.serving.service import IDLE_TIMEOUT_SECONDS, OverloadError, Service

MAX_CLIP_SECONDS = 60  # a clip is encoded in one forward pass, which blocks all other requests
MAX_CHANNEL_COUNT = 8
MAX_CONCURRENT_ANALYSES = 2
MAX_CONCURRENT_DECODES = 2
MAX_BUFFERED_BODIES = 4  # the limit on buffered bytes, as a multiple of the maximum body size
AUDIO_BODY_SCHEMA = {
    "requestBody": {"required": True, "content": {"audio/*": {"schema": {"type": "string", "format": "binary"}}}}
}
RAW_FORMATS = [suffix.removeprefix(".") for suffix in (*HEADERLESS_FORMATS, ".vox")]

FormatQuery = Annotated[
    str | None,
    Query(
        alias="format",
        pattern=f"^({'|'.join(RAW_FORMATS)})$",
        description="The format of headerless audio, such as ulaw.",
    ),
]
ChannelQuery = Annotated[
    str,
    Query(
        pattern=r"^(\d{0,2}|left|right|mix)$",
        description="An index from 0, left, right or mix. Required if the file has several active channels.",
    ),
]
SpeakerCountQuery = Annotated[
    int | None,
    Query(
        alias="speakers",
        ge=1,
        le=MAX_SPEAKER_COUNT,
        description="The number of speakers in a single-channel recording. By default it is estimated.",
    ),
]


def _decode_body(body: bytes, raw_format: str | None, max_seconds: float) -> Recording:
    """Decode `body` in memory. `raw_format` names the format of headerless audio."""
    name = f"the body.{raw_format}" if raw_format else "the body"
    try:
        recording = Recording(name, max_seconds, body)
    except TooManySamplesError as error:
        raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, str(error)) from None
    except TooLongError:
        detail = f"the audio duration exceeds this route's limit of {max_seconds:g} s"
        raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, detail) from None
    except DecodingError as error:
        if raw_format:
            raise
        raise DecodingError(f"{error}. For headerless audio, set the format parameter, as in ?format=ulaw") from None
    if recording.channel_count > MAX_CHANNEL_COUNT:
        raise AudioError(f"the body has {recording.channel_count} channels, above the limit of {MAX_CHANNEL_COUNT}")
    return recording


@dataclass(frozen=True)
class _QueuedStage:
    """A pipeline stage that runs ASR and emotion recognition on the worker thread of `batcher`."""

    batcher: Batcher

    def run(self, turns: Sequence[PendingTurn]) -> list[PendingTurn]:
        """Submit `turns` one batch at a time, so that a long call does not starve other requests."""
        classified_turns = []
        for batch in make_batches(turns, lambda turn: estimate_speech_cost(turn.segment.duration)):
            futures = [self.batcher.submit_turn(turn) for turn in batch]
            classified_turns += [future.result() for future in futures]
        return classified_turns


class UploadRoutes:
    """The routes that receive an audio file and classify it with `service`.

    The docstring of each handler is its description in the OpenAPI schema.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._buffered_bytes = 0
        self._analysis_count = 0
        self._decoding_semaphore = asyncio.Semaphore(MAX_CONCURRENT_DECODES)
        self.router = APIRouter()
        self.router.post("/predict", name="predict", openapi_extra=AUDIO_BODY_SCHEMA)(self.predict_clip)
        self.router.post("/analyze", name="analyze", openapi_extra=AUDIO_BODY_SCHEMA)(self.analyze_call)

    async def predict_clip(self, request: Request, channel: ChannelQuery = "", raw_format: FormatQuery = None) -> Event:
        """Classify one clip of up to 60 s. If it contains no speech, `label` is null and `reason` is set."""
        channel_index = int(parse_channel(channel)) if channel else None
        async with self._receive_body(request) as body, self._decoding_semaphore:
            self._service.check_queue_delay()
            turn = await asyncio.to_thread(self._decode_clip, body, raw_format, channel_index)
        turn = await asyncio.wrap_future(self._service.batcher.submit_turn(turn))
        return Event.from_segment(turn.segment)

    async def analyze_call(
        self, request: Request, speaker_count: SpeakerCountQuery = None, raw_format: FormatQuery = None
    ) -> dict[str, Any]:
        """Analyze a complete call. Return its `duration` in seconds, and the `segments` of the `analyze` command."""
        async with self._receive_body(request) as body:
            if self._analysis_count >= MAX_CONCURRENT_ANALYSES:
                raise OverloadError(f"{MAX_CONCURRENT_ANALYSES} analyses are in progress")
            self._analysis_count += 1
            try:
                return await asyncio.to_thread(self._run_pipeline, body, raw_format, speaker_count)
            finally:
                self._analysis_count -= 1

    def _decode_clip(self, body: bytes, raw_format: str | None, channel: int | None) -> PendingTurn:
        """Decode `channel` of `body` as one turn with an empty dialogue context."""
        recording = _decode_body(body, raw_format, MAX_CLIP_SECONDS)
        samples = recording.read_segment(Segment(recording.path, channel=channel))
        event_channel = max(channel or 0, 0)  # a mix or an unspecified channel is reported as channel 0
        segment = Segment(recording.path, stop=recording.duration, channel=event_channel)
        return PendingTurn(segment, samples, self._service.classifier.create_context_buffer())

    def _run_pipeline(self, body: bytes, raw_format: str | None, speaker_count: int | None) -> dict[str, Any]:
        recording = _decode_body(body, raw_format, 60 * self._service.limits.max_minutes)
        classifier = self._service.classifier
        pipeline = CallPipeline(classifier, CallOptions(speaker_count=speaker_count))
        pipeline.asr = None  # the batcher transcribes, without the disk cache
        pipeline.emotion = _QueuedStage(self._service.batcher)
        segments = pipeline.run(recording)
        return {"duration": recording.duration, "segments": build_records(segments, classifier.task)}

    @asynccontextmanager
    async def _receive_body(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body of `request`. Only received bytes count against the buffer limit, until the block ends."""
        self._service.check_queue_delay()
        self._check_body_size(int(request.headers.get("content-length", 0)))
        if request.headers.get("content-type", "").startswith("multipart/"):
            detail = "Multipart forms are not supported. Send the file as the request body: curl --data-binary @FILE"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, detail)

        chunks = []
        body_size = 0
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS) as timeout:
                async for chunk in request.stream():
                    chunks.append(chunk)
                    body_size += len(chunk)
                    self._buffered_bytes += len(chunk)
                    self._check_body_size(body_size)
                    if self._buffered_bytes > MAX_BUFFERED_BODIES * self._max_body_bytes:
                        raise OverloadError("the upload buffer is full")
                    timeout.reschedule(asyncio.get_running_loop().time() + IDLE_TIMEOUT_SECONDS)
            if not body_size:
                raise AudioError("the body is empty: send an audio file")
            body = b"".join(chunks)
            chunks.clear()  # so that the body is not in memory twice
            yield body
        except TimeoutError, ClientDisconnect:
            detail = f"the body is incomplete: the client disconnected or sent no data for {IDLE_TIMEOUT_SECONDS} s"
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail) from None
        finally:
            self._buffered_bytes -= body_size

    @property
    def _max_body_bytes(self) -> float:
        return self._service.limits.max_megabytes * 1e6

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > self._max_body_bytes:
            detail = f"the body size exceeds the limit of {self._service.limits.max_megabytes:g} MB"
            raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, detail)
