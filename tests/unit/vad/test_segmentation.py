"""`TurnSegmenter` on constructed speech probabilities, one for each 32 ms frame."""

import pytest

from speechbrain_ser.vad.options import VadOptions
from speechbrain_ser.vad.segmentation import TurnSegmenter

CLICK = [1] * 3
LONG_PAUSE = [0] * 22  # 704 ms
WORD = [1] * 10
FAINT_WORD = [0.6, 0.4] * 5  # reaches the onset, and stays above the offset
NOISY_PAUSE = [0.2, 0.4] * 5  # 320 ms; falls below the offset, and never reaches the onset
PROBABILITIES = CLICK + LONG_PAUSE + FAINT_WORD + NOISY_PAUSE + WORD + LONG_PAUSE + WORD


def find_speech_regions(probabilities, max_turn_seconds=10, **options):
    segmenter = TurnSegmenter(VadOptions(**options), max_turn_seconds)
    return [turn.speech_regions_ms for turn in segmenter.push(probabilities) + segmenter.flush()]


def test_long_pause_ends_turn():
    assert find_speech_regions(PROBABILITIES) == [((700, 1220), (1340, 1860)), ((2364, 2784),)]


def test_long_turn_splits_at_longest_pause_first():
    probabilities = [1] * 20 + [0] * 4 + [1] * 20 + [0] + [1] * 150
    expected = [((0, 704),), ((704, 1424),), ((1424, 3440),), ((3440, 5440),), ((5440, 6240),)]
    assert find_speech_regions(probabilities, max_turn_seconds=2) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"onset": 0.7}, [((1340, 1860),), ((2364, 2784),)]),
        ({"offset": 0.1}, [((700, 1860),), ((2364, 2784),)]),
        ({"min_silence_duration_ms": 800}, [((0, 196), (700, 1220), (1340, 1860), (2364, 2784))]),
        ({"min_speech_duration_ms": 400}, [((700, 1220), (1340, 1860))]),
        ({"speech_pad_ms": 0}, [((800, 1120), (1440, 1760)), ((2464, 2784),)]),
    ],
)
def test_option_changes_regions(options, expected):
    assert find_speech_regions(PROBABILITIES, **options) == expected
