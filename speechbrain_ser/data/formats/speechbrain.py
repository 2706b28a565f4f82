"""SpeechBrain's JSON and CSV manifests, whose `start` and `stop` count samples."""

import csv
import re
from pathlib import Path
from typing import Any

from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.data.schema import MANIFEST_GROUP_COLUMN
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.records import Record

ROOT_VARIABLES = ("data_root", "data_folder")
_MIN_SAMPLE_RATE = 1000  # a span of this many units for each second of `duration` is not in seconds


def is_speechbrain_csv(path: Path) -> bool:
    """Check whether the CSV file `path` has SpeechBrain's form. Our own manifests have `speaker` and no variable."""
    with path.open(encoding="utf-8", errors="replace") as file:
        header = {name.strip().lower() for name in file.readline().split(",")}
        first_row = file.readline()
    has_variable = any(f"${name}" in first_row for name in ROOT_VARIABLES)
    has_speakers = not header.isdisjoint({"speaker", "role", MANIFEST_GROUP_COLUMN})
    return "id" in header and (has_variable or ("duration" in header and not has_speakers))


def _convert_times(record: Record, audio_root: Path) -> Record:
    """Return `record` with `wav` as a path, and with any sample indices converted to seconds."""
    record = dict(record)
    if isinstance(record.get("wav"), dict):  # the argument of SpeechBrain's `read_audio`
        location = record.pop("wav")
        record["wav"] = location["file"]
        start = location.get("start", 0)
        stop = location.get("stop", start)
    elif all(re.fullmatch(r"\d+", str(record.get(name))) for name in ("start", "stop")) and "wav" in record:
        start = int(record["start"])
        stop = int(record["stop"])
        duration: Any = record.get("duration", record.get("length", 1))
        if stop - start < _MIN_SAMPLE_RATE * float(duration):
            return record
    else:
        return record
    recording = Recording(str(audio_root / record["wav"]))
    stop = recording.frame_count if stop == start else stop
    return record | {"start": start / recording.sample_rate, "stop": stop / recording.sample_rate}


def read_manifest(path: Path, audio_root: Path) -> list[Record]:
    """Read the JSON or CSV manifest `path`, with `audio_root` as `ROOT_VARIABLES` and the base of relative paths."""
    from speechbrain.dataio.dataio import load_data_csv, load_data_json  # imports torch

    load_data = load_data_json if path.suffix.lower() == ".json" else load_data_csv
    try:
        entries = load_data(path, dict.fromkeys(ROOT_VARIABLES, str(audio_root)))
    except KeyError as error:
        raise InputError(
            f"{path} has a variable other than {' and '.join(ROOT_VARIABLES)}, which are the only ones set: {error}"
        ) from error
    except (ValueError, TypeError, IndexError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a SpeechBrain manifest: {error}") from error
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise InputError(f"{path} is not a SpeechBrain manifest, which maps each ID to an object.")
    try:
        return [_convert_times({**entry, "ID": segment_id}, audio_root) for segment_id, entry in entries.items()]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has an invalid wav, start, stop or duration: {error!r}") from error
