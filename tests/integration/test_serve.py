"""The `serve` command: a server on the loopback interface, with HTTP and WebSocket clients."""

import asyncio
import io
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.asr.transcriber import Transcriber
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.serving import http, websocket
from speechbrain_ser.serving.options import TOKEN_ENVIRONMENT_VARIABLE
from speechbrain_ser.serving.replay import replay_recording
from tests.support.common import SAMPLE_DIRECTORY, build_arguments, run_cli
from tests.support.forked_python import ForkedPython
from tests.support.server import encode_audio, get_handshake_error, receive_until_closed, run_server, stream_audio
from tests.support.streams import collect_final_events

SAMPLE_RATE = 8000
CALL_PATH = SAMPLE_DIRECTORY / "synthetic_01.flac"
STEREO_SAMPLES = soundfile.read(CALL_PATH, dtype="int16")[0]
MONO_SAMPLES = STEREO_SAMPLES[:, 0]
STEREO_CLIP = STEREO_SAMPLES[20_800:34_400]
CLIP = STEREO_CLIP[:, 0]
CLIP_WAV = encode_audio(CLIP)


@pytest.fixture(scope="module")
def classifier(speech_run):
    return EmotionClassifier(speech_run / "model", precision="fp32")


@pytest.fixture(scope="module")
def server(classifier):
    with run_server(classifier) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def token_server(classifier):
    with run_server(classifier, token="secret") as running_server:
        yield running_server


def assert_events_match_library(events, classifier, samples):
    """Assert that the JSON `events` equal the final events of a library stream on `samples`."""
    expected_events = collect_final_events(classifier.stream(SAMPLE_RATE), [samples])
    assert expected_events
    for event, expected in zip(events, expected_events, strict=True):
        assert (event["start"], event["stop"], event["label"]) == (expected.start, expected.stop, expected.label)
        assert event["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)


@contextmanager
def start_incomplete_upload(server):
    """Yield a socket that has sent `server` only the first 4 bytes of a request body."""
    with socket.create_connection(server.address) as client_socket:
        client_socket.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000\r\n\r\nRIFF")
        yield client_socket


def test_predict_equals_library(server, classifier):
    (expected,) = classifier.classify_batch([CLIP], sample_rate=SAMPLE_RATE)
    event = server.http.post("/predict", content=CLIP_WAV).json()
    assert event["label"] == expected.label
    assert event["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)


@pytest.mark.parametrize(
    ("query", "body"),
    [("format=sln", CLIP.tobytes()), ("channel=left", encode_audio(STEREO_CLIP))],
    ids=["raw", "stereo"],
)
def test_predict_query_selects_samples(server, query, body):
    expected = server.http.post("/predict", content=CLIP_WAV).json()
    assert server.http.post(f"/predict?{query}", content=body).json() == expected


def test_predict_reports_silence(server):
    assert server.http.post("/predict", content=encode_audio(np.zeros_like(CLIP))).json()["reason"] == "silent"


def test_analyze_route_equals_command(server, speech_run, tmp_path):
    run_cli("analyze", speech_run / "model", CALL_PATH, output_folder="analysis", precision="fp32")
    stored_records = json.loads((tmp_path / "analysis/synthetic_01.json").read_text())["segments"]
    served_records = server.http.post("/analyze", content=CALL_PATH.read_bytes()).json()["segments"]
    assert served_records
    for served_record, stored_record in zip(served_records, stored_records, strict=True):
        assert served_record == pytest.approx({key: stored_record[key] for key in served_records[0]}, abs=1e-4)
    assert 'ser_responses_total{route="/analyze",status="200"} 1.0' in server.http.get("/metrics").text


@pytest.mark.parametrize(("encoding", "subtype"), [("pcm16", "PCM_16"), ("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_stream_channels_equal_library(server, classifier, encoding, subtype):
    url = f"{server.stream_url}?encoding={encoding}&channels=2"
    events = stream_audio(url, encode_audio(STEREO_SAMPLES, subtype, "RAW"))
    decoded_samples, _ = soundfile.read(io.BytesIO(encode_audio(STEREO_SAMPLES, subtype)))
    for channel, samples in enumerate(decoded_samples.T):
        channel_events = [event for event in events if event["channel"] == channel]
        assert_events_match_library(channel_events, classifier, samples)


def test_replay_client_receives_every_event(server, classifier):
    async def collect_events():
        return [event async for event in replay_recording(Recording(str(CALL_PATH)), server.stream_url, speed=100)]

    events = [event for event in asyncio.run(collect_events()) if event["final"] and event["channel"] == 0]
    assert_events_match_library(events, classifier, MONO_SAMPLES)


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_detail"),
    [
        ("/predict", b"", 422, "empty"),
        ("/predict", b"not audio" * 50, 422, "cannot be decoded"),
        ("/analyze", b"not audio" * 50, 422, "?format=ulaw"),
        ("/predict", CLIP_WAV[:9000], 422, "truncated"),
        ("/predict", encode_audio(STEREO_SAMPLES[:80_000]), 422, "left, right"),
        ("/predict?channel=2", CLIP_WAV, 422, "no channel 2"),
        ("/predict?format=/etc/x", CLIP_WAV, 422, "format"),
        ("/predict", encode_audio(np.zeros(61 * SAMPLE_RATE), file_format="FLAC"), 413, "limit of 60 s"),
        ("/analyze", encode_audio(np.zeros(121 * SAMPLE_RATE), file_format="FLAC"), 413, "limit of 120 s"),
        ("/analyze", encode_audio(np.zeros((800, 9))), 422, "9 channels"),
        ("/analyze?speakers=11", CLIP_WAV, 422, "speakers"),
        ("/analyze", bytes(2_000_001), 413, "limit of 2 MB"),
        ("/analyze", [bytes(1_500_000)] * 2, 413, "limit of 2 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_upload_gets_client_error(server, path, body, expected_status, expected_detail):
    response = server.http.post(path, content=body if isinstance(body, bytes) else iter(body))
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]


def test_playlist_opens_no_file_or_url(server):
    with socket.create_server(("127.0.0.1", 0)) as target_socket:
        for target in [str(CALL_PATH), f"http://127.0.0.1:{target_socket.getsockname()[1]}/a.flac"]:
            hls_playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n"
            concat_playlist = f"ffconcat version 1.0\nfile {target}\n"
            for body in [hls_playlist, concat_playlist, target]:
                assert server.http.post("/analyze", content=body).status_code == 422
        target_socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            target_socket.accept()


@pytest.mark.parametrize("headers", [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "other.example"}])
def test_foreign_origin_or_host_is_forbidden(server, headers):
    assert server.http.post("/predict", content=CLIP_WAV, headers=headers).status_code == 403


def test_cross_origin_stream_is_forbidden(server):
    status_code, _ = get_handshake_error(server.stream_url, origin="http://127.0.0.1:1")
    assert status_code == 403


@pytest.mark.parametrize("host", ["localhost:80", "[::1]:80"])
def test_loopback_host_header_is_accepted(server, host):
    assert server.http.get("/health", headers={"Host": host, "Origin": f"http://{host}"}).json()["status"] == "ok"


def test_non_loopback_host_requires_token(run_cli_expecting_error, monkeypatch):
    monkeypatch.delenv(TOKEN_ENVIRONMENT_VARIABLE, raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("A socket was bound."))
    assert TOKEN_ENVIRONMENT_VARIABLE in run_cli_expecting_error("serve", "starter", host="0.0.0.0")


def test_limit_must_be_positive(run_cli_expecting_error):
    assert "--max_streams" in run_cli_expecting_error("serve", "starter", port=0, max_streams=0)


@pytest.mark.parametrize(("path", "expected_status"), [("/health", 200), ("/docs", 200), ("/metrics", 401)])
def test_only_public_paths_need_no_token(token_server, path, expected_status):
    assert token_server.http.get(path).status_code == expected_status


@pytest.mark.parametrize(
    ("authorization", "expected_status"), [("Bearer", 401), ("Bearer secre", 401), ("Bearer secret", 200)]
)
def test_upload_requires_exact_token(token_server, authorization, expected_status):
    headers = {"Authorization": authorization, "Host": "calls.example"}
    assert token_server.http.post("/predict", content=CLIP_WAV, headers=headers).status_code == expected_status


def test_stream_requires_token(token_server):
    status_code, _ = get_handshake_error(token_server.stream_url)
    assert status_code == 401
    headers = {"Authorization": "Bearer secret"}
    with connect(token_server.stream_url, proxy=None, additional_headers=headers) as connection:
        assert connection.response.status_code == 101


@pytest.mark.parametrize(("query", "expected_detail"), [("encoding=opus", "encoding"), ("rate=16000", "'rate'")])
def test_invalid_stream_query_is_rejected(server, query, expected_detail):
    status_code, detail = get_handshake_error(f"{server.stream_url}?{query}")
    assert status_code == 422
    assert expected_detail in detail


def test_stream_limits_isolate_faulty_clients(classifier):
    with (
        run_server(classifier, max_streams=2, max_minutes=1) as server,
        start_incomplete_upload(server),
        connect(server.stream_url, proxy=None) as idle_connection,
    ):
        idle_connection.send(CLIP.tobytes())
        assert_events_match_library(stream_audio(server.stream_url, MONO_SAMPLES.tobytes()), classifier, MONO_SAMPLES)

        with connect(server.stream_url, proxy=None) as aborted_connection:
            expected_error = (503, "The server is busy: 2 streams are open. Try again shortly.")
            assert get_handshake_error(server.stream_url) == expected_error
            aborted_connection.send(MONO_SAMPLES.tobytes())
            aborted_connection.socket.shutdown(socket.SHUT_RDWR)
        assert server.http.post("/predict", content=CLIP_WAV).status_code == 200

        idle_connection.send(np.zeros(61 * SAMPLE_RATE, np.int16).tobytes())
        assert len(receive_until_closed(idle_connection)) == 1  # the open turn gets its event
        assert idle_connection.close_code == 1009


def test_idle_upload_times_out(server, monkeypatch):
    monkeypatch.setattr(http, "IDLE_TIMEOUT_SECONDS", 0.2)
    with start_incomplete_upload(server) as client_socket:
        assert client_socket.recv(12) == b"HTTP/1.1 408"


def test_idle_stream_times_out(server, monkeypatch):
    monkeypatch.setattr(websocket, "IDLE_TIMEOUT_SECONDS", 0.2)
    with connect(server.stream_url, proxy=None) as connection:
        assert receive_until_closed(connection) == []
        assert connection.close_code == 1008


def test_overload_is_rejected_and_queue_is_batched(classifier, monkeypatch):
    model_released = threading.Event()
    batch_sizes = []
    original_classify = classifier.classify_utterances

    def classify_after_release(utterances):
        assert model_released.wait(60)
        batch_sizes.append(len(utterances))
        return original_classify(utterances)

    monkeypatch.setattr(classifier, "classify_utterances", classify_after_release)
    with run_server(classifier, max_delay=5) as server, ThreadPoolExecutor(12) as executor:
        server.service.batcher.record_speed(elapsed_seconds=1e6, cost=1e6)  # a real-time factor of 1
        futures = [executor.submit(server.http.post, "/predict", content=CLIP_WAV) for _ in range(12)]
        first_response = next(as_completed(futures)).result()
        assert first_response.status_code == 503
        assert first_response.headers["Retry-After"]
        assert not batch_sizes
        assert server.http.get("/health").status_code == 200
        model_released.set()
        status_codes = [future.result().status_code for future in futures]

    assert set(status_codes) == {200, 503}
    assert sum(batch_sizes) == status_codes.count(200)
    assert len(batch_sizes) < sum(batch_sizes)


@pytest.mark.parametrize(
    ("turn_latencies", "expected_code"), [([9, 9, 9, 9], 1013), ([20, 0, 0, 0], 1000)], ids=["growing", "transient"]
)
def test_only_growing_lag_closes_stream(classifier, monkeypatch, turn_latencies, expected_code):
    clock = SimpleNamespace(seconds=0)
    remaining_latencies = iter(turn_latencies)
    original_classify = classifier.classify_utterances

    def classify_with_latency(utterances):
        clock.seconds += next(remaining_latencies)
        return original_classify(utterances)

    monkeypatch.setattr(websocket, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(classifier, "classify_utterances", classify_with_latency)
    samples = np.tile(np.pad(CLIP, (0, SAMPLE_RATE)), len(turn_latencies))
    with run_server(classifier, max_delay=5) as server, connect(server.stream_url, proxy=None) as connection:
        with suppress(ConnectionClosed):
            for frame in np.array_split(samples, 20):
                connection.send(frame.tobytes())
            connection.send("close")
        assert len(receive_until_closed(connection)) >= 2
        assert connection.close_code == expected_code


def test_no_audio_or_text_is_written(fusion_run, tmp_path, monkeypatch, capfd):
    transcript = "mon adresse"
    monkeypatch.setattr(Transcriber, "transcribe_clips", lambda _, clips: [transcript] * len(clips))
    monkeypatch.setenv("SPEECHBRAIN_SER_CACHE", str(tmp_path))
    monkeypatch.setattr("tempfile.SpooledTemporaryFile", None)
    with run_server(EmotionClassifier(fusion_run / "model")) as server:
        assert server.http.post("/predict", content=CLIP_WAV).json()["text"] == transcript
        assert server.http.post("/analyze", content=CALL_PATH.read_bytes()).json()["segments"][0]["text"] == transcript
        assert stream_audio(server.stream_url, CLIP.tobytes())[0]["text"] == transcript
        assert "adresse" not in server.http.get("/metrics").text
        assert "adresse" not in "".join(capfd.readouterr())
    assert not list(tmp_path.iterdir())


def test_sigterm_completes_open_turns(classifier, speech_run):
    arguments = build_arguments("serve", speech_run / "model", port=0, precision="fp32")
    with ForkedPython("-m", "speechbrain_ser", *arguments) as process:
        address = process.stdout.readline().split("/")[2]
        assert address.startswith("127.0.0.1:")
        with connect(f"ws://{address}/stream", proxy=None) as connection:
            connection.send(CLIP.tobytes())
            connection.ping().wait(60)
            os.kill(process.pid, signal.SIGTERM)
            with suppress(ConnectionClosed):
                while True:  # the client is still sending when the server closes the stream
                    connection.send(b"")
            assert_events_match_library(receive_until_closed(connection), classifier, CLIP)
        assert connection.close_code == 1012
        assert process.wait(60).returncode == 0
