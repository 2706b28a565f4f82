"""Invariants of `TurnSegmenter` on random sequences of speech and pauses."""

import numpy as np
import pytest

from speechbrain_ser.vad.options import VadOptions
from speechbrain_ser.vad.segmentation import TurnSegmenter
from speechbrain_ser.vad.silero import FRAME_MS

RUN_COUNT = 300


@pytest.mark.parametrize("seed", range(20))
def test_turns_are_disjoint_with_bounded_duration(seed):
    run_lengths = np.random.default_rng(seed).geometric(np.resize([0.15, 0.04], RUN_COUNT))
    probabilities = np.repeat(np.resize([0.0, 1.0], RUN_COUNT), run_lengths).tolist()
    segmenter = TurnSegmenter(VadOptions(), max_turn_seconds=3)
    turns = segmenter.push(probabilities) + segmenter.flush()

    boundaries_ms = np.array([(turn.speech_regions_ms[0][0], turn.speech_regions_ms[-1][1]) for turn in turns])
    assert (np.diff(boundaries_ms.ravel()) >= 0).all()
    assert boundaries_ms.max() <= FRAME_MS * len(probabilities)
    durations_ms = np.diff(boundaries_ms)
    assert durations_ms.min() >= 200
    assert durations_ms.max() <= 3700
