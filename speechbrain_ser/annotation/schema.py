"""The annotation type, and the names that exported files share with the importers."""

from dataclasses import dataclass
from pathlib import Path

from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.storage.tables import normalize_name

LABEL_PLACEHOLDER = "?"
GUESSED_ROLE_SUFFIX = " (guess)"
SELECTION_KEY = "selection"  # the column, tier or property that holds the path of the selection directory


@dataclass
class Annotation:
    """One annotator's label for one segment of a recording.

    Attributes
    ----------
    file : Path
        The annotation file.
    location : str
        Row, line, tier or task within `file`, for error messages.
    label : str
        Normalized label; empty if the annotator left the segment unlabelled.
    recording_names : tuple[str, ...]
        Candidate paths or names of the recording, most likely first.
    segment : Segment
        The times, channel, role, speaker and text in `file`. `start` and `stop` are NaN for a label of the entire
        recording. `merge_annotations` resolves the times, `wav` and `channel`.
    selection_directory : str
        Path of the selection that `file` was exported from, if any.
    annotator : str
        Name of the annotator.
    error : str
        Why the annotation cannot be merged; empty for a valid one.
    """

    file: Path
    location: str
    label: str
    recording_names: tuple[str, ...]
    segment: Segment
    selection_directory: str = ""
    annotator: str = ""
    error: str = ""

    def __post_init__(self) -> None:
        self.label = normalize_name(self.label).strip(f"{LABEL_PLACEHOLDER} ")
