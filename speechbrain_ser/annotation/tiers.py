"""Read the tiers of Praat and ELAN files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from speechbrain_ser.annotation.schema import SELECTION_KEY
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.errors import InputError

if TYPE_CHECKING:
    from praatio.textgrid import IntervalTier


@dataclass(frozen=True)
class TierFile:
    """The content of a Praat or ELAN file.

    Attributes
    ----------
    path : Path
        The file.
    tiers : dict[str, list[Segment]]
        The non-empty entries of each tier, with their values as `text`. A time that the file lacks is infinity.
    selection_reference : str
        "<selection directory>/<call>" in a file that `select` exported; otherwise empty.
    media_paths : tuple[str, ...]
        The recordings that the file links to.
    """

    path: Path
    tiers: dict[str, list[Segment]]
    selection_reference: str
    media_paths: tuple[str, ...] = ()


def _is_truncated(tier: IntervalTier) -> bool:
    """Return whether the intervals of `tier` are contiguous but end before the tier does.

    praatio raises no error on a truncated file. Praat always fills a tier to its end, with blank intervals if needed.
    """
    boundaries = [tier.minTimestamp, *(interval.end for interval in tier.entries)]
    is_contiguous = boundaries[:-1] == [interval.start for interval in tier.entries]
    return is_contiguous and boundaries[-1] < tier.maxTimestamp - 0.001


def read_textgrid(path: Path) -> TierFile:
    """Read the Praat TextGrid at `path`. A point becomes a segment of zero duration."""
    from praatio import textgrid

    try:
        grid = textgrid.openTextgrid(
            str(path), includeEmptyIntervals=True, reportingMode="silence", duplicateNamesMode="rename"
        )
    except Exception as error:  # praatio propagates any exception of its parser
        raise InputError(
            f"Cannot read {path} as a TextGrid ({type(error).__name__}). "
            'In Praat, set "Text writing" to UTF-8 in the settings, and use "Save as text file".'
        ) from error
    last_tier = grid.tiers[-1] if grid.tiers else None
    if isinstance(last_tier, textgrid.IntervalTier) and _is_truncated(last_tier):
        raise InputError(f"{path} is truncated in tier '{last_tier.name}'. Save it again from Praat.")

    tiers = {}
    for tier in grid.tiers:
        # An entry is (start, stop, label) for an interval, and (time, label) for a point.
        tiers[tier.name] = [Segment("", entry[0], entry[-2], text=entry.label) for entry in tier.entries if entry.label]
    selection_entries = tiers.pop(SELECTION_KEY, [])
    return TierFile(path, tiers, selection_entries[0].text if selection_entries else "")


def _convert_elan_time(time_ms: int | None, origin_ms: int) -> float:
    """Convert `time_ms` to seconds in the recording. The unaligned time of a subdivision becomes infinity."""
    return math.inf if time_ms is None else (time_ms + origin_ms) / 1000


def read_elan(path: Path) -> TierFile:
    """Read the ELAN file at `path`, and apply the time origin of its first recording."""
    from pympi import Eaf

    try:
        document = Eaf(path, suppress_version_warning=True)
        entries_by_tier = {name: document.get_annotation_data_for_tier(name) for name in document.get_tier_names()}
        media = [descriptor for descriptor in document.media_descriptors if "MEDIA_URL" in descriptor]
        origin_ms = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
    except Exception as error:  # pympi raises no narrower class
        raise InputError(f"Cannot read {path} as an ELAN file: {error}") from error

    tiers = {}
    for name, entries in entries_by_tier.items():
        tiers[name] = [
            Segment("", _convert_elan_time(start_ms, origin_ms), _convert_elan_time(stop_ms, origin_ms), text=value)
            for start_ms, stop_ms, value, *_ in entries
            if value
        ]
    media_paths = tuple(unquote(descriptor["MEDIA_URL"]).removeprefix("file://") for descriptor in media)
    return TierFile(path, tiers, dict(document.properties).get(SELECTION_KEY) or "", media_paths)
