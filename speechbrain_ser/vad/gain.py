"""The two gain rules that precede the Silero model, which misses speech at a low level.

`normalize_peak` needs a complete clip. `AutomaticGainControl` is causal, so a stream and its recording get equal gains.
"""

import heapq

import numpy as np

from speechbrain_ser.arrays import Samples

TARGET_PEAK = 0.5
TARGET_RMS_LEVEL = 0.3
MAX_GAIN = 1000
REFERENCE_FRAME_COUNT = 20
MIN_RELATIVE_LEVEL_CHANGE = 0.15


def normalize_peak(samples: Samples) -> Samples:
    """Remove the DC offset from non-silent `samples`, and scale their peak to `TARGET_PEAK`."""
    centered = samples - samples.mean()
    return centered * (TARGET_PEAK / np.abs(centered).max())


class AutomaticGainControl:
    """Amplifies one channel so that its loudest frames so far reach `TARGET_RMS_LEVEL`. It never attenuates."""

    def __init__(self) -> None:
        self._highest_levels = [TARGET_RMS_LEVEL / MAX_GAIN] * REFERENCE_FRAME_COUNT  # a min-heap
        self._previous_level = 0.0

    def compute_next_gain(self, level: float) -> float:
        """Update the state with the RMS `level` of the next frame, and return the gain for that frame."""
        # A frame at a constant level is excluded from the reference, so that a ringback tone does not set the gain.
        if abs(level - self._previous_level) > MIN_RELATIVE_LEVEL_CHANGE * level:
            heapq.heappushpop(self._highest_levels, level)
        self._previous_level = level
        reference_level = max(self._highest_levels[0], level)
        return max(1.0, TARGET_RMS_LEVEL / reference_level)
