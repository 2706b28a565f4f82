"""Analyses with known values, created without a model."""

from pathlib import Path

import numpy as np
import soundfile

from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.segments import format_segment_id
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.storage.atomic import write_json
from speechbrain_ser.tasks import create_task

LABELS = ["anger", "fear", "neutral"]
NEUTRAL_PROBABILITIES = (0.1, 0.2, 0.7)
SAMPLE_RATE = 8000
DURATION_SECONDS = 12
# The channel, start, stop, role and text of each segment. Both calls have the same agent.
TWO_CALLS = {
    "mono": [
        (0, 1.0, 3.0, "agent", "bonjour"),
        (0, 4.0, 7.0, "caller", '=1+1 "très" vite'),
        (0, 8.0, 11.5, "caller", "au secours"),
    ],
    "stereo é": [(1, 0.5, 3.0, "agent", "allô"), (0, 2.5, 6.0, "caller", "venez"), (1, 9.0, 11.0, "agent", "oui")],
}


def get_segment_id(call_name, index):
    """Return the ID of the segment at `index` of `call_name` in TWO_CALLS."""
    channel, start, stop, _, _ = TWO_CALLS[call_name][index]
    return format_segment_id(call_name, channel, start, stop)


def write_recording(path, channel_count=1, duration=DURATION_SECONDS):
    """Write `duration` seconds of noise, seeded by the file name, to `path`, and return the absolute path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.name.encode()))
    soundfile.write(path, rng.uniform(-0.3, 0.3, (round(duration * SAMPLE_RATE), channel_count)), SAMPLE_RATE)
    return path.resolve()


def build_prediction(probabilities):
    """Return a prediction with the `probabilities` of LABELS, or a rejection if they are None."""
    if probabilities is None:
        return Prediction(None, reason="no speech")
    return Prediction(LABELS[np.argmax(probabilities)], dict(zip(LABELS, probabilities, strict=True)))


def write_analysis(calls=TWO_CALLS, get_probabilities=lambda call_name, index: NEUTRAL_PROBABILITIES):
    """Write the recordings of `calls` to calls/ and their analyses to analysis/, and return that directory."""
    directory = Path("analysis")
    for name, turns in calls.items():
        wav = write_recording(f"calls/{name}.wav", channel_count=1 + max(channel for channel, *_ in turns))
        segments = [
            Segment(
                str(wav),
                start,
                stop,
                channel,
                voice=1 if role == "agent" else 2,
                role=role,
                role_guessed=name == "mono",
                speaker="agent 1" if role == "agent" else f"{name} caller",
                text=text,
                prediction=build_prediction(get_probabilities(name, index)),
            )
            for index, (channel, start, stop, role, text) in enumerate(turns)
        ]
        analysis = CallAnalysis(name, DURATION_SECONDS, create_task(LABELS, []), segments)
        write_json(directory / f"{name}.json", analysis.to_json())
    return directory
