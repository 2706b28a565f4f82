"""Detection of crosstalk and echo: speech that leaks from one channel of a call into another."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from speechbrain_ser.arrays import Floats

MAX_DELAY_FRAMES = 20
MIN_SOURCE_FRAMES = 30
MIN_CORRELATION = 0.6
MIN_LOG_LEVEL_DEVIATION = 1e-3  # the correlation of a constant level is undefined
DOUBLE_TALK_QUANTILE = 0.75  # above this quantile of the level ratio, both channels may contain speech
MAX_LEAKAGE_GAIN = 0.7
LEAKAGE_GAIN_MARGIN = 2.5  # the gain of the leakage path varies with frequency
REVERBERATION_FRAMES = 4
LEVEL_EPSILON = 1e-9


def _estimate_leakage(levels: Floats, source_levels: Floats, is_source_speech: NDArray[np.bool_]) -> tuple[float, int]:
    """Return the gain and the delay in frames from `source_levels` to `levels`. The gain is 0 without leakage."""
    is_source_dominant = is_source_speech & (source_levels > levels)
    frame_indices = np.flatnonzero(is_source_dominant[:-MAX_DELAY_FRAMES])
    if len(frame_indices) < MIN_SOURCE_FRAMES:
        return 0.0, 0

    best_correlation = MIN_CORRELATION
    best_gain = 0.0
    best_delay = 0
    for delay in range(MAX_DELAY_FRAMES):
        log_levels = np.log(
            [source_levels[frame_indices] + LEVEL_EPSILON, levels[frame_indices + delay] + LEVEL_EPSILON]
        )
        log_ratios = log_levels[1] - log_levels[0]
        single_talk_levels = log_levels[:, log_ratios <= np.quantile(log_ratios, DOUBLE_TALK_QUANTILE)]
        if single_talk_levels.std(axis=1).min() <= MIN_LOG_LEVEL_DEVIATION:
            continue
        correlation = np.corrcoef(single_talk_levels)[0, 1]
        if correlation > best_correlation:
            best_correlation = correlation
            best_gain = float(np.exp(np.median(log_ratios)))
            best_delay = delay
    return best_gain, best_delay


def detect_crosstalk(levels: Floats, source_levels: Floats, is_source_speech: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find the frames of one channel whose level is explained by leakage from a source channel.

    Arguments
    ---------
    levels : Floats
        RMS level of each frame of the channel, of shape (frames,).
    source_levels : Floats
        RMS level of each frame of the source channel, of shape (frames,).
    is_source_speech : NDArray[np.bool_]
        Whether each frame of the source channel is speech, of shape (frames,).

    Returns
    -------
    NDArray[np.bool_]
        Whether each frame contains only crosstalk, of shape (frames,).
    """
    gain, delay = _estimate_leakage(levels, source_levels, is_source_speech)
    if not 0 < gain < MAX_LEAKAGE_GAIN:
        return np.zeros(len(levels), bool)
    delayed_levels = np.pad(source_levels, (delay + REVERBERATION_FRAMES, 1))
    source_envelope = sliding_window_view(delayed_levels, REVERBERATION_FRAMES + 2).max(axis=1)[: len(levels)]
    return levels < min(LEAKAGE_GAIN_MARGIN * gain, 1) * source_envelope
