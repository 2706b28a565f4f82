"""The analysis of one call, its JSON format, and the migration of earlier formats. This module needs no torch."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from speechbrain_ser.analysis.records import SegmentRecord, build_records, list_record_columns, parse_record
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.segments import format_segment_id
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import read_json
from speechbrain_ser.tasks import Task, restore_task

FORMAT_VERSION = 3
IDENTIFIER_COLUMNS = ("ID", "wav", "call", "speaker")


@dataclass(frozen=True)
class CallFingerprint:
    """Digests of a recording's `path`, of its `audio` file, and of the `settings` that it was analysed with."""

    path: str = ""
    audio: str = ""
    settings: str = ""


@dataclass(frozen=True)
class CallAnalysis:
    """The result of analysing one call.

    Attributes
    ----------
    name : str
        Name of the call, and the stem of its files.
    duration : float
        Duration of the recording in seconds.
    task : Task
        The model's task, with its class or target names.
    segments : Sequence[Segment]
        The segments in order of time, with speakers and predictions.
    ranking : Sequence[str]
        The labels or target that the call is ranked by. If empty, a default is chosen.
    alert_summary : str
        Description of the model's alert threshold.
    is_model_synthetic : bool
        Whether the model was trained on synthetic data.
    is_recording_synthetic : bool
        Whether the recording is synthetic.
    fingerprint : CallFingerprint
        Identifies the inputs, so that an unchanged call is not analysed again.
    format_version : int
        Format of the file that this was loaded from. A file of an earlier format is never updated in place.
    """

    name: str
    duration: float
    task: Task
    segments: Sequence[Segment]
    ranking: Sequence[str] = ()
    alert_summary: str = ""
    is_model_synthetic: bool = False
    is_recording_synthetic: bool = False
    fingerprint: CallFingerprint = CallFingerprint()
    format_version: int = FORMAT_VERSION

    @property
    def columns(self) -> list[str]:
        """The keys of each row of `build_rows`."""
        return [*IDENTIFIER_COLUMNS, *list_record_columns(self.task)]

    def build_rows(self) -> list[SegmentRecord]:
        """Return one row per segment, as stored in the JSON and CSV files."""
        rows = []
        for segment, record in zip(self.segments, build_records(self.segments, self.task), strict=True):
            segment_id = format_segment_id(self.name, segment.channel, segment.start, segment.stop)
            rows.append({"ID": segment_id, "wav": segment.wav, "call": self.name, "speaker": segment.speaker, **record})
        return rows

    def with_recording_path(self, wav: Path) -> Self:
        """Return a copy whose segments refer to the recording at `wav`."""
        return replace(self, segments=[replace(segment, wav=str(wav)) for segment in self.segments])

    def to_json(self) -> dict[str, Any]:
        """Return the content of the JSON file, in the current format."""
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "duration": self.duration,
            "labels": list(self.task.class_names),
            "targets": list(self.task.target_names),
            "ranking": list(self.ranking),
            "alerts": self.alert_summary,
            "synthetic_model": self.is_model_synthetic,
            "synthetic": self.is_recording_synthetic,
            "identity": asdict(self.fingerprint),
            "columns": self.columns,
            "segments": self.build_rows(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Parse the `content` of a JSON file of any format. A missing required key raises KeyError."""
        rows = content["segments"]
        if content["format_version"] < FORMAT_VERSION:
            rows = _migrate_rows(content["name"], rows)
        return cls(
            name=content["name"],
            duration=content["duration"],
            task=restore_task(content),
            segments=[parse_record(row) for row in rows],
            ranking=content.get("ranking", []),
            alert_summary=content.get("alerts", ""),
            is_model_synthetic=content.get("synthetic_model", False),
            is_recording_synthetic=content.get("synthetic", False),
            fingerprint=CallFingerprint(**content["identity"]),
            format_version=content["format_version"],
        )


def _migrate_rows(call_name: str, rows: Sequence[SegmentRecord]) -> list[SegmentRecord]:
    """Upgrade `rows` from format 1 or 2, which have no diarization: each channel becomes a speaker of unknown role."""
    channels = list(dict.fromkeys(row["channel"] for row in rows))
    defaults = {"wav": "", "role": "", "role_guessed": 0, "note": "", "alert": ""}
    migrated_rows = []
    for row in rows:
        voice = channels.index(row["channel"]) + 1
        migrated_rows.append({**defaults, "voice": voice, "speaker": f"{call_name}_{voice}", **row})
    return migrated_rows


def load_analysis(path: Path) -> CallAnalysis | None:
    """Load the analysis at `path`. Return None if the file is missing or is anything else."""
    try:
        content = read_json(path, FORMAT_VERSION)
        return CallAnalysis.from_json(content) if content["name"] == path.stem else None
    except InputError, KeyError, OSError, TypeError:
        return None


@dataclass(frozen=True)
class StoredAnalyses:
    """The analyses in `directory`, except `excluded_names`. Each iteration loads them one at a time, to save memory."""

    directory: Path
    excluded_names: Collection[str] = ()

    def __iter__(self) -> Iterator[CallAnalysis]:
        for path in sorted(self.directory.glob("*.json")):
            analysis = None if path.stem in self.excluded_names else load_analysis(path)
            if analysis is not None:
                yield analysis
