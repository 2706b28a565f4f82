"""The rules that remove repetition loops and unreliable hypotheses."""

import pytest

from speechbrain_ser.asr.transcriber import accept_hypothesis
from speechbrain_ser.asr.whisper_decoder import Hypothesis, find_loop_start


@pytest.mark.parametrize(("token_ids", "expected_index"), [([9, *[1, 2] * 8], 3), ([1, 2, 3, 4, 5, 6] * 4, 6)])
def test_repetition_loop_is_detected(token_ids, expected_index):
    assert find_loop_start(token_ids) == expected_index


def test_short_repetition_is_not_a_loop():
    assert find_loop_start([9, *[1, 2] * 5]) is None


@pytest.mark.parametrize(
    ("no_speech_probability", "log_probability", "accepts_long_speech", "accepts_brief_speech"),
    [(0.1, -0.3, True, True), (0.7, -0.3, True, False), (0.1, -1.5, True, False), (0.7, -1.5, False, False)],
)
def test_brief_speech_needs_high_confidence(
    no_speech_probability, log_probability, accepts_long_speech, accepts_brief_speech
):
    hypothesis = Hypothesis("Thank you.", no_speech_probability, log_probability)
    assert accept_hypothesis(hypothesis, 1.0) == accepts_long_speech
    assert accept_hypothesis(hypothesis, 0.1) == accepts_brief_speech
