"""A server on the loopback interface, and client helpers for it."""

import io
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace

import httpx
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from speechbrain_ser.serving.app import Server
from speechbrain_ser.serving.options import ServerLimits
from speechbrain_ser.serving.service import Service

TEST_LIMITS = ServerLimits(max_megabytes=2, max_minutes=2, max_streams=4, max_delay=60)
CLIENT_TIMEOUT_SECONDS = 60
FRAME_BYTES = 321  # odd, so that frames end within a sample


@dataclass(frozen=True)
class RunningServer:
    """An HTTP client for a test server, with the server's stream URL, service and socket address."""

    http: httpx.Client
    stream_url: str
    service: Service
    address: tuple[str, int]


@contextmanager
def run_server(classifier, token="", **limit_overrides):
    """Serve `classifier` on a thread of this process, so that a test can patch the server's objects."""
    service = Service(classifier, replace(TEST_LIMITS, **limit_overrides))
    server = Server(service, token)
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        thread = threading.Thread(target=server.run, args=[[server_socket]])
        thread.start()
        host, port = server_socket.getsockname()
        with httpx.Client(base_url=f"http://{host}:{port}", timeout=CLIENT_TIMEOUT_SECONDS, trust_env=False) as client:
            try:
                yield RunningServer(client, f"ws://{host}:{port}/stream", service, (host, port))
            finally:
                server.should_exit = True
                thread.join()


def encode_audio(samples, subtype="PCM_16", file_format="WAV"):
    """Return 8 kHz `samples` as the bytes of an audio file."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, 8000, subtype, format=file_format)
    return buffer.getvalue()


def receive_until_closed(connection):
    """Return the events that arrive on `connection` until the server closes it."""
    events = []
    with pytest.raises(ConnectionClosed):
        while True:
            events.append(json.loads(connection.recv(CLIENT_TIMEOUT_SECONDS)))
    return events


def stream_audio(url, encoded_samples):
    """Send `encoded_samples` to `url` in frames, require a normal closure, and return the final events."""
    with connect(url, proxy=None) as connection:
        for offset in range(0, len(encoded_samples), FRAME_BYTES):
            connection.send(encoded_samples[offset : offset + FRAME_BYTES])
        connection.send("close")
        events = receive_until_closed(connection)
        assert connection.close_code == 1000
    return [event for event in events if event["final"]]


def get_handshake_error(url, **connect_options):
    """Require that the WebSocket handshake with `url` fails, and return the status code and the error detail."""
    with pytest.raises(InvalidStatus) as error_info, connect(url, proxy=None, **connect_options):
        pass
    response = error_info.value.response
    return response.status_code, json.loads(response.body)["detail"]
