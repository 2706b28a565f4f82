"""`WS /stream`: receives the audio frames of a live call, and sends events."""

import asyncio
import functools
import io
import math
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Literal, NamedTuple

import numpy as np
import soundfile
from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect, status

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import convert_to_samples
from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.events import Event
from speechbrain_ser.inference.stages import PendingTurn, TurnClassifier
from speechbrain_ser.inference.streaming import CallSegmenter
from speechbrain_ser.serving.service import IDLE_TIMEOUT_SECONDS, OverloadError, Service

MAX_FRAME_BYTES = 1 << 20
MIN_CHUNK_SECONDS = 0.06  # shorter frames are buffered, because each VAD call has a fixed overhead
MAX_INLINE_CHUNK_SECONDS = 1  # a longer chunk is processed in a thread, so that it does not block the event loop
MAX_PROVISIONAL_DELAY_SECONDS = 0.05  # at this queueing delay, provisional events are dropped
SHUTDOWN_GRACE_SECONDS = 0.3  # for frames that are in transit at shutdown
QUERY_PARAMETERS = ("sample_rate", "encoding", "channels")
G711_SUBTYPES = {"mulaw": "ULAW", "alaw": "ALAW"}

type Encoding = Literal["pcm16", "mulaw", "alaw"]


class _CloseStatus(NamedTuple):
    """The payload of a WebSocket close frame."""

    code: int
    reason: str = ""


@functools.cache
def _build_g711_table(encoding: Encoding) -> Samples:
    """Return the decoded value of each of the 256 bytes in the G.711 `encoding`."""
    all_bytes = io.BytesIO(bytes(range(256)))
    subtype = G711_SUBTYPES[encoding]
    table, _ = soundfile.read(all_bytes, dtype="float32", samplerate=8000, channels=1, format="RAW", subtype=subtype)
    return table


class _CallBuffer:
    """Decodes and segments the audio of one connection. A WebSocket frame may end within a sample."""

    def __init__(self, classifier: TurnClassifier, sample_rate: int, encoding: Encoding, channel_count: int) -> None:
        self._segmenter = CallSegmenter(classifier, sample_rate, channel_count)
        self._encoding = encoding
        bytes_per_sample = 2 if encoding == "pcm16" else 1
        self._block_align = channel_count * bytes_per_sample  # the size of one sample of every channel
        self.bytes_per_second = sample_rate * self._block_align
        self._buffer = bytearray()

    @property
    def buffered_seconds(self) -> float:
        """Duration of the audio that has not been segmented yet."""
        return len(self._buffer) / self.bytes_per_second

    def append_frame(self, frame: bytes) -> None:
        """Append `frame` to the buffer."""
        self._buffer += frame

    def extract_turns(self, is_last: bool = False) -> list[PendingTurn]:
        """Segment the complete samples in the buffer, and return the turns. `is_last` ends the open turns."""
        byte_count = len(self._buffer) - len(self._buffer) % self._block_align
        encoded_samples = bytes(self._buffer[:byte_count])
        del self._buffer[:byte_count]
        if self._encoding == "pcm16":
            samples = convert_to_samples(np.frombuffer(encoded_samples, "<i2"))
        else:
            samples = _build_g711_table(self._encoding)[np.frombuffer(encoded_samples, np.uint8)]
        channel_samples = samples.reshape(-1, self._segmenter.channel_count).T
        return self._segmenter.push(list(channel_samples), is_last)


class StreamRoutes:
    """The WebSocket route, which classifies live calls with `service`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._shutdown_deadline = math.inf
        self._open_streams: set[asyncio.Event] = set()  # each is set when its stream has closed
        self._receive_timeouts: set[asyncio.Timeout] = set()
        service.stream_gauge.set_function(lambda: len(self._open_streams))
        self.router = APIRouter()
        self.router.websocket("/stream", name="stream")(self.handle_stream)

    @property
    def _is_shutting_down(self) -> bool:
        return self._shutdown_deadline < math.inf

    async def close_streams(self) -> None:
        """Close every stream gracefully, so that each open turn gets its final event."""
        self._shutdown_deadline = asyncio.get_running_loop().time() + SHUTDOWN_GRACE_SECONDS
        for timeout in self._receive_timeouts:
            if not timeout.expired():
                timeout.reschedule(self._shutdown_deadline)
        for stream_closed in list(self._open_streams):
            await stream_closed.wait()

    async def handle_stream(
        self,
        websocket: WebSocket,
        sample_rate: Annotated[int, Query(ge=8_000, le=48_000)] = 8_000,
        encoding: Encoding = "pcm16",
        channel_count: Annotated[int, Query(alias="channels", ge=1, le=2)] = 1,
    ) -> None:
        """Serve one connection until it closes.

        Arguments
        ---------
        websocket : WebSocket
            The connection. The client sends binary audio frames, then the text "close".
        sample_rate : int
            Sample rate of the audio, in Hz.
        encoding : Encoding
            Sample encoding: 16-bit little-endian PCM, or G.711.
        channel_count : int
            Number of interleaved channels.
        """
        _check_query_parameters(websocket)
        if len(self._open_streams) >= self._service.limits.max_streams or self._is_shutting_down:
            raise OverloadError(f"{len(self._open_streams)} streams are open")
        self._service.check_queue_delay(is_live=True)

        call = _CallBuffer(self._service.classifier, sample_rate, encoding, channel_count)
        stream_closed = asyncio.Event()
        self._open_streams.add(stream_closed)
        try:
            with suppress(WebSocketDisconnect, TimeoutError):  # the client disconnected, or does not read its events
                await websocket.accept()
                close_status = await self._process_frames(websocket, call)
                await self._send_events(websocket, call.extract_turns(is_last=True))
                await asyncio.wait_for(websocket.close(close_status.code, close_status.reason), IDLE_TIMEOUT_SECONDS)
        finally:
            self._open_streams.remove(stream_closed)
            stream_closed.set()

    async def _process_frames(self, websocket: WebSocket, call: _CallBuffer) -> _CloseStatus:
        """Receive frames and send events until the stream must be closed."""
        limits = self._service.limits
        received_seconds = 0.0
        lag_seconds = 0.0  # processing time in excess of real time
        lag_at_previous_turn = 0.0
        while True:
            frame = await self._receive_frame(websocket)
            if isinstance(frame, _CloseStatus):
                return frame
            received_seconds += len(frame) / call.bytes_per_second
            if received_seconds > 60 * limits.max_minutes:
                reason = f"The stream exceeds the limit of {limits.max_minutes:g} minutes."
                return _CloseStatus(status.WS_1009_MESSAGE_TOO_BIG, reason)
            call.append_frame(frame)
            chunk_seconds = call.buffered_seconds
            if chunk_seconds < MIN_CHUNK_SECONDS:
                continue

            start_time = time.monotonic()
            if chunk_seconds > MAX_INLINE_CHUNK_SECONDS:
                turns = await asyncio.to_thread(call.extract_turns)
            else:
                turns = call.extract_turns()
            await self._send_events(websocket, turns)
            lag_seconds = max(lag_seconds + time.monotonic() - start_time - chunk_seconds, 0)
            if not turns:
                continue
            # The stream may recover from one slow turn, so it is closed only if the lag increases again.
            if lag_seconds > lag_at_previous_turn > limits.max_delay:
                reason = f"Processing lags the stream by {lag_seconds:.1f} s."
                return _CloseStatus(status.WS_1013_TRY_AGAIN_LATER, reason)
            lag_at_previous_turn = lag_seconds

    async def _receive_frame(self, websocket: WebSocket) -> bytes | _CloseStatus:
        """Return the next binary frame, or the status with which to close the stream."""
        deadline = min(asyncio.get_running_loop().time() + IDLE_TIMEOUT_SECONDS, self._shutdown_deadline)
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                self._receive_timeouts.add(timeout)
                try:
                    message = await websocket.receive()
                finally:
                    self._receive_timeouts.remove(timeout)
        except TimeoutError:
            if self._is_shutting_down:
                return _CloseStatus(status.WS_1012_SERVICE_RESTART, "The server is shutting down.")
            return _CloseStatus(status.WS_1008_POLICY_VIOLATION, f"No frame was received for {IDLE_TIMEOUT_SECONDS} s.")
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if message.get("text") is None:
            return message["bytes"]
        if message["text"] == "close":
            return _CloseStatus(status.WS_1000_NORMAL_CLOSURE)
        return _CloseStatus(status.WS_1003_UNSUPPORTED_DATA, "Send audio as binary frames, and then the text 'close'.")

    async def _send_events(self, websocket: WebSocket, turns: list[PendingTurn]) -> None:
        """Classify `turns` one at a time, so that a client that sends faster than real time starves no other."""
        batcher = self._service.batcher
        for turn in turns:
            if not turn.final and batcher.estimate_delay(is_live=True) >= MAX_PROVISIONAL_DELAY_SECONDS:
                continue
            with self._service.latency_histogram.time():
                classified_turn = await asyncio.wrap_future(batcher.submit_turn(turn, is_live=True))
            event = Event.from_segment(classified_turn.segment, turn.final)
            await asyncio.wait_for(websocket.send_json(asdict(event)), IDLE_TIMEOUT_SECONDS)


def _check_query_parameters(websocket: WebSocket) -> None:
    """Reject unknown query parameters: after a misspelled one, the audio would silently be decoded as noise."""
    for name in websocket.query_params:
        if name not in QUERY_PARAMETERS:
            raise InputError(f"Unknown query parameter '{name}'. Valid parameters: {', '.join(QUERY_PARAMETERS)}.")
