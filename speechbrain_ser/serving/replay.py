"""Stream a recording to a server in real time, and print the events as they arrive."""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.errors import InputError
from speechbrain_ser.jobs.error_reporting import run_with_error_reporting
from speechbrain_ser.serving.options import TOKEN_ENVIRONMENT_VARIABLE

FRAME_SECONDS = 0.02
PCM16_SCALE = 32768


async def replay_recording(recording: Recording, url: str, speed: float = 1) -> AsyncIterator[dict[str, Any]]:
    """Send a recording to a server's `/stream` route, and yield the events.

    Arguments
    ---------
    recording : Recording
        The audio to send.
    url : str
        The WebSocket URL of the route, without a query.
    speed : float
        Playback speed, as a multiple of real time.

    Yields
    ------
    dict[str, Any]
        The fields of an `Event`, and `delay`: the seconds from the scheduled time of its last sample to its arrival.
    """
    token = os.environ.get(TOKEN_ENVIRONMENT_VARIABLE)
    async with connect(
        f"{url}?sample_rate={recording.sample_rate}&channels={recording.channel_count}",
        additional_headers={"Authorization": f"Bearer {token}"} if token else {},
        proxy=None,  # the audio must not pass through another host
    ) as connection:
        start_time = time.monotonic()
        send_task = asyncio.create_task(_send_audio(connection, recording, start_time, speed))
        try:
            async for message in connection:
                event = json.loads(message)
                yield event | {"delay": time.monotonic() - start_time - event["stop"] / speed}
        finally:
            send_task.cancel()
            with suppress(ConnectionClosed, asyncio.CancelledError):
                await send_task


async def _send_audio(connection: ClientConnection, recording: Recording, start_time: float, speed: float) -> None:
    """Send `recording` as 16-bit PCM frames, each at its scheduled time after `start_time`."""
    frame_samples = round(FRAME_SECONDS * recording.sample_rate)
    for offset in range(0, recording.frame_count, frame_samples):
        samples = recording.read_frames(offset, min(offset + frame_samples, recording.frame_count))
        send_time = start_time + (offset + frame_samples) / recording.sample_rate / speed
        await asyncio.sleep(send_time - time.monotonic())
        pcm_samples = np.clip(samples * PCM16_SCALE, -PCM16_SCALE, PCM16_SCALE - 1).astype("<i2")
        await connection.send(pcm_samples.tobytes())
    await connection.send("close")


def _format_event(event: dict[str, Any]) -> str:
    """Format `event` as one line: times, delay, channel, prediction, flags and transcript."""
    label = event["label"]
    values = event["ratings"] if label is None else {label: event["probabilities"][label]}
    fields = [
        f"{event['start']:7.2f} to {event['stop']:7.2f} s (+{event['delay']:.2f})",
        f"channel {event['channel']}",
        ", ".join(f"{name} {value:.2f}" for name, value in values.items()) or event["reason"],
    ]
    if not event["final"]:
        fields.append("provisional")
    if event["alert"]:
        fields.append("ALERT")
    if event["text"]:
        fields.append(event["text"])
    return "  ".join(fields)


async def _print_events(path: str, url: str, speed: float) -> None:
    try:
        async for event in replay_recording(Recording(path), url, speed):
            print(_format_event(event), flush=True)
    except InvalidStatus as error:
        raise InputError(f"{url}: {error} {bytes(error.response.body).decode()}") from error
    except WebSocketException as error:
        raise InputError(f"{url}: {error}") from error


def main() -> int:
    """Run the client with the command-line arguments, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", metavar="CALL", help="the audio file to send")
    parser.add_argument("--url", default="ws://127.0.0.1:8000/stream", help="WebSocket URL (default: %(default)s)")
    parser.add_argument("--speed", type=float, default=1, help="multiple of real time (default: %(default)s)")
    arguments = parser.parse_args()
    return run_with_error_reporting(lambda: asyncio.run(_print_events(arguments.path, arguments.url, arguments.speed)))


if __name__ == "__main__":
    sys.exit(main())
