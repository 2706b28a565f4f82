"""The split of HarperValleyBank by speaker."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.support.common import REPOSITORY_ROOT


def test_call_needs_both_speakers_in_its_split():
    script = runpy.run_path(str(REPOSITORY_ROOT / "recipes/starter/harper_valley.py"))
    speaker_sets = script["SPEAKERS_BY_SPLIT"].values()
    assert len(set().union(*speaker_sets)) == sum(map(len, speaker_sets))

    for directory in ("metadata", "transcript", "audio/caller", "audio/agent"):
        Path("release", directory).mkdir(parents=True)
    for call_id, agent_id in {"same_split": 1, "other_split": 3}.items():
        metadata = {"caller": {"speaker_id": 0}, "agent": {"speaker_id": agent_id}}
        Path(f"release/metadata/{call_id}.json").write_text(json.dumps(metadata))
    turn = {"speaker_role": "agent", "start_ms": 250, "offset_ms": 1250, "duration_ms": 500, "human_transcript": "hi"}
    Path("release/transcript/same_split.json").write_text(json.dumps([turn]))
    soundfile.write("release/audio/caller/same_split.wav", np.zeros(16000), 8000)
    soundfile.write("release/audio/agent/same_split.wav", np.full(8000, 0.5), 8000)

    assert script["write_split"](Path("release"), "test", Path("test")) == 1
    assert pd.read_csv("test/segments.csv").to_numpy().tolist() == [["same_split.wav", 1, 1.25, 1.75, "hi", 1]]
    samples, _ = soundfile.read("test/same_split.wav")
    assert samples[[7999, 8000]] == pytest.approx(np.array([[0, 0], [0, 0.5]]), abs=0.02)
