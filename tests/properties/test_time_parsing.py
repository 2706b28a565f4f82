"""Every supported time notation parses to the same number of seconds."""

import contextlib
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from speechbrain_ser.data.parsing import parse_seconds

SWAP_SEPARATORS = str.maketrans(".,", ",.")


@given(st.integers(0, 10_000_000))
@example(59_999)
@example(1_234_567)
@example(3_600_000)
def test_all_notations_parse_equally(milliseconds):
    seconds = milliseconds / 1000
    total_minutes, remaining_milliseconds = divmod(milliseconds, 60_000)
    hours, minutes = divmod(total_minutes, 60)
    seconds_field = f"{remaining_milliseconds / 1000:06.3f}"
    notations = [
        f"{seconds}",
        f"{seconds:,.3f}",
        f"{total_minutes}:{seconds_field}",
        f"{hours:02}:{minutes:02}:{seconds_field}",
    ]
    for text in notations:
        assert parse_seconds(text) == pytest.approx(seconds)
        assert parse_seconds(text.translate(SWAP_SEPARATORS)) == parse_seconds(text)


@given(st.text("0123456789.,:+-e' ", min_size=1, max_size=12))
def test_accepted_time_is_finite_and_non_negative(text):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_seconds(text) < math.inf
