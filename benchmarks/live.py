"""Measure the server: throughput relative to offline inference, latency under concurrent calls, and memory use."""

import argparse
import asyncio
import io
import itertools
import json
import math
import random
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import soundfile
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from benchmarks.common import CLI_COMMAND, format_arguments, time_interleaved
from speechbrain_ser import EmotionClassifier
from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.audio.recording import Recording, read_audio, resample_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.models.runtime import configure_allocator
from speechbrain_ser.serving.replay import replay_recording

SAMPLE_RATE = 8000
FRAME_SAMPLE_COUNT = 160  # 20 ms in each WebSocket message
CHUNK_SAMPLE_COUNT = 1600  # 200 ms in each call of Stream.push
PREDICT_CLIENT_COUNT = 8
ANALYZE_CLIENT_COUNT = 2
REPEAT_COUNT = 3
CLIP_STRIDE = 5
RAMP_UP_SECONDS = 10
MEMORY_SAMPLE_COUNT = 6


@contextmanager
def run_server(model: str) -> Iterator[str]:
    """Serve `model` on a free port, and yield the server's address as "host:port"."""
    command = [*CLI_COMMAND, *format_arguments("serve", model, port=0, max_streams=200)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            # The first line of output contains the server's URL.
            yield process.stdout.readline().split("/")[2]
        finally:
            process.terminate()


def fetch_server_memory_mb(address: str) -> float:
    """Return the resident memory of the server at `address`, from its /metrics route."""
    metrics = httpx.get(f"http://{address}/metrics", timeout=60, trust_env=False).text
    resident_bytes = re.findall(r"^process_resident_memory_bytes (.*)", metrics, re.MULTILINE)[0]
    return float(resident_bytes) / 1e6


def read_process_memory_mb() -> float:
    """Return the resident memory of this process."""
    resident_kilobytes = re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(resident_kilobytes) / 1e3


async def post_files(url: str, paths: list[Path], client_count: int) -> None:
    """Post each file of `paths` to `url`, with `client_count` concurrent requests."""
    pending_paths = iter(paths)
    async with httpx.AsyncClient(timeout=600, trust_env=False) as client:

        async def post_pending_files() -> None:
            for path in pending_paths:
                response = await client.post(url, content=path.read_bytes())
                response.raise_for_status()

        await asyncio.gather(*(post_pending_files() for _ in range(client_count)))


async def stream_call(address: str, call_path: Path) -> None:
    """Stream `call_path` to the server at `address` as fast as it accepts frames, and receive all the events."""
    samples, _ = soundfile.read(call_path, dtype="int16")
    async with connect(f"ws://{address}/stream?channels=2", proxy=None, max_queue=None) as websocket:
        for offset in range(0, len(samples), FRAME_SAMPLE_COUNT):
            await websocket.send(samples[offset : offset + FRAME_SAMPLE_COUNT].tobytes())
        await websocket.send("close")
        events = [json.loads(message) async for message in websocket]
        assert events, f"The server sent no events for {call_path}."


async def stream_calls(address: str, call_paths: list[Path]) -> None:
    """Stream all `call_paths` concurrently to the server at `address`."""
    await asyncio.gather(*(stream_call(address, call_path) for call_path in call_paths))


def measure_throughput(model: str, address: str, call_paths: list[Path], clip_paths: list[Path]) -> None:
    """Print the time of each route, and of the same inference in this process.

    Arguments
    ---------
    model : str
        The name or directory of the model that the server has loaded.
    address : str
        The server's "host:port".
    call_paths : list[Path]
        The inputs of /analyze and /stream.
    clip_paths : list[Path]
        The inputs of /predict.
    """
    configure_allocator()
    classifier = EmotionClassifier(model)
    pipeline = CallPipeline(classifier)

    def classify_clips() -> None:
        classifier.classify_batch([read_audio(Segment(str(clip_path))) for clip_path in clip_paths])

    def analyze_calls() -> None:
        for call_path in call_paths:
            pipeline.run(Recording(str(call_path)).decode_all())

    workloads_by_route = {
        "POST /predict": {
            "offline": classify_clips,
            "served": lambda: asyncio.run(post_files(f"http://{address}/predict", clip_paths, PREDICT_CLIENT_COUNT)),
        },
        "POST /analyze": {
            "offline": analyze_calls,
            "served": lambda: asyncio.run(post_files(f"http://{address}/analyze", call_paths, ANALYZE_CLIENT_COUNT)),
        },
        "WS /stream": {
            "offline": analyze_calls,
            "served": lambda: asyncio.run(stream_calls(address, call_paths)),
        },
    }
    print("| Route | Offline | Served | Fraction of offline throughput |\n|---|---|---|---|")
    for route, workloads in workloads_by_route.items():
        timings = time_interleaved(workloads, REPEAT_COUNT)
        offline_seconds = timings["offline"].seconds
        served_seconds = timings["served"].seconds
        relative_throughput = offline_seconds / served_seconds
        print(f"| {route} | {offline_seconds:.1f} s | {served_seconds:.1f} s | {relative_throughput:.0%} |", flush=True)


def perturb_speed(call_path: Path) -> Recording:
    """Load `call_path` at a random speed. Kernels are cached by input length, so repeats would understate memory."""
    samples, _ = soundfile.read(call_path, dtype="float32")
    perturbed_samples = resample_audio(samples, SAMPLE_RATE, random.uniform(7000, 9000))
    buffer = io.BytesIO()
    soundfile.write(buffer, perturbed_samples, SAMPLE_RATE, format="WAV")
    return Recording(call_path.name, content=buffer.getvalue())


async def run_load_test(address: str, call_paths: list[Path], client_count: int, duration_seconds: float) -> None:
    """Stream calls in real time, and print a table row with the latency of the final events and the memory use.

    Arguments
    ---------
    address : str
        The server's "host:port".
    call_paths : list[Path]
        The calls that each client replays in a loop.
    client_count : int
        The number of concurrent streams.
    duration_seconds : float
        The duration of the test.
    """
    latencies = []
    connection_errors = []
    memory_samples_mb = []
    deadline = time.monotonic() + duration_seconds

    async def run_client(client_index: int) -> None:
        await asyncio.sleep(RAMP_UP_SECONDS * client_index / client_count)
        for call_path in itertools.islice(itertools.cycle(call_paths), client_index, None):
            recording = await asyncio.to_thread(perturb_speed, call_path)
            try:
                async for event in replay_recording(recording, f"ws://{address}/stream"):
                    if event["final"]:
                        latencies.append(event["delay"])
            except WebSocketException as error:
                connection_errors.append(error)
                await asyncio.sleep(1)

    client_tasks = [asyncio.create_task(run_client(client_index)) for client_index in range(client_count)]
    while time.monotonic() < deadline:
        await asyncio.sleep(duration_seconds / MEMORY_SAMPLE_COUNT)
        memory_samples_mb.append(await asyncio.to_thread(fetch_server_memory_mb, address))
    for task in client_tasks:
        task.cancel()
    median_latency, p95_latency = np.percentile(latencies or [np.nan], [50, 95])
    memory_summary = ", ".join(f"{memory_mb:.0f}" for memory_mb in memory_samples_mb)
    print(
        f"| {client_count} | {len(latencies)} | {median_latency:.2f} s | {p95_latency:.2f} s "
        f"| {len(connection_errors)} | {memory_summary} |",
        flush=True,
    )


def measure_stream_memory(model: str, call_paths: list[Path], hours: float) -> None:
    """Push channel 0 of `call_paths` into one stream of `model` repeatedly for `hours`, and print the memory use."""
    samples = np.concatenate([soundfile.read(call_path, dtype="int16")[0][:, 0] for call_path in call_paths])
    chunks = np.array_split(samples, len(samples) // CHUNK_SAMPLE_COUNT)
    stream = EmotionClassifier(model).stream(SAMPLE_RATE)
    pass_count = math.ceil(hours * 3600 * SAMPLE_RATE / len(samples))
    report_interval = max(pass_count // 4, 1)
    for pass_number in range(1, pass_count + 1):
        turn_count = 0
        for chunk in chunks:
            turn_count += sum(event.final for event in stream.push(chunk))
        if pass_number in (1, pass_count) or pass_number % report_interval == 0:
            audio_hours = pass_number * len(samples) / SAMPLE_RATE / 3600
            memory_mb = read_process_memory_mb()
            print(f"After {audio_hours:.2f} h: {memory_mb:.0f} MB, {turn_count} turns per pass", flush=True)


def main() -> None:
    """Run the measurements that the options select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter", help="the name or directory of the model")
    parser.add_argument("--calls", type=Path, required=True, help="a directory of 8 kHz stereo calls")
    parser.add_argument("--clips", type=Path, help="a directory of clips; enables the throughput measurement")
    parser.add_argument(
        "--hold", type=int, nargs="+", default=[], help="the number of concurrent real-time calls in each load test"
    )
    parser.add_argument("--minutes", type=float, default=1, help="the duration of each load test")
    parser.add_argument("--stream_hours", type=float, help="only push this many hours into one in-process stream")
    options = parser.parse_args()
    call_paths = sorted(options.calls.glob("*.wav"))
    if options.stream_hours:
        measure_stream_memory(options.model, call_paths, options.stream_hours)
        return
    with run_server(options.model) as address:
        if options.clips:
            clip_paths = sorted(options.clips.rglob("*.wav"))[::CLIP_STRIDE]
            measure_throughput(options.model, address, call_paths, clip_paths)
        print("| Calls | Turns | Median latency | p95 | Refused or dropped | Memory over time, MB |")
        print("|---|---|---|---|---|---|")
        for client_count in options.hold:
            asyncio.run(run_load_test(address, call_paths, client_count, 60 * options.minutes))


if __name__ == "__main__":
    main()
