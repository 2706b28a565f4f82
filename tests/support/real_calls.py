"""Reference segments of the real calls, and frame-level comparison with them."""

import numpy as np
import pandas as pd

from tests.support.common import get_real_data

FRAMES_PER_SECOND = 100
ACTIVITY_SHAPE = (12, 60_000)  # channels or speakers, frames


def read_reference_segments():
    """Return the annotated segments that contain words, as a table for each recording's path."""
    directory = get_real_data("calls")
    rows = pd.read_csv(directory / "segments.csv").dropna()
    has_words = rows["text"].str.replace(r"\[.*?\]|<.*?>", "", regex=True).str.contains(r"\w")
    return {directory / wav: call_rows for wav, call_rows in rows[has_words].groupby("wav")}


def build_activity_mask(segments, attribute="channel"):
    """Return whether each value of `attribute` is active in each frame. `segments` is a table or a list of Segment."""
    if isinstance(segments, pd.DataFrame):
        segments = segments.itertuples()
    mask = np.zeros(ACTIVITY_SHAPE, bool)
    for segment in segments:
        frames = slice(round(FRAMES_PER_SECOND * segment.start), round(FRAMES_PER_SECOND * segment.stop))
        mask[getattr(segment, attribute), frames] = True
    return mask
