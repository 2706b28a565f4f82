"""Parsers for single table cells: times, channels and IDs."""

import math
import re
import unicodedata

from speechbrain_ser.audio.recording import MIX_CHANNELS

CHANNEL_NAMES = {"left": 0, "l": 0, "right": 1, "r": 1, "mix": MIX_CHANNELS}

_DECIMAL_PATTERN = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_TIMESTAMP_PATTERN = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_GROUPED_DIGITS_PATTERN = re.compile(
    r"[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|(?:[\s']\d{3})+(?:[.,]\d+)?)",
)


def parse_seconds(text: str) -> float:
    """Parse a time.

    Arguments
    ---------
    text : str
        Seconds, `mm:ss.s` or `hh:mm:ss.s`, with a decimal point or comma. Seconds may have thousands separators.

    Returns
    -------
    float
        The time in seconds; NaN if `text` is empty.

    Raises
    ------
    ValueError
        If `text` has none of these formats.
    """
    if not text:
        return math.nan
    if _DECIMAL_PATTERN.fullmatch(text):
        return float(text.replace(",", "."))
    if timestamp := _TIMESTAMP_PATTERN.fullmatch(text):
        hours, minutes, seconds = timestamp.groups(default="0")
        return round(3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", ".")), 9)
    if _GROUPED_DIGITS_PATTERN.fullmatch(text):
        ungrouped_text = re.sub(r"[\s']|[.,](?=.*[.,])", "", text)
        return float(ungrouped_text.replace(",", "."))
    raise ValueError("is not a time: use seconds, mm:ss.s or hh:mm:ss.s")


def parse_channel(text: str) -> float:
    """Parse `text`, a channel index or a key of `CHANNEL_NAMES`. Return NaN if it is empty."""
    if not text:
        return math.nan
    if re.fullmatch(r"\d+([.,]0+)?", text):
        return float(text.replace(",", "."))
    if text.lower() in CHANNEL_NAMES:
        return CHANNEL_NAMES[text.lower()]
    raise ValueError("is not a channel: use a number from 0, left, right or mix")


def normalize_id(name: str) -> str:
    """Return a comparison key for `name` that ignores case, spacing, Unicode form and number format (1, 01, 1.0)."""
    key = unicodedata.normalize("NFKC", name).casefold()
    key = re.sub(r"[\u200b-\u200d\ufeff]", "", key)  # zero-width characters
    key = re.sub(r"(\d+)(?:[.,]0+$)?", lambda match: str(int(match[1])), key)
    key = re.sub(r"[\s_-]+", " ", key)
    return re.sub(r"(?<!\d) | (?!\d)", "", key)  # a separator matters only between digits
