"""lhotse manifests: cuts, or recordings with supervisions. Each supervision is a segment."""

from pathlib import Path
from typing import Any

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.records import Record


def _load_manifest(path: Path, class_name: str) -> Any:
    """Load `path` as lhotse's class `class_name`."""
    try:
        import lhotse  # imports torch
    except ImportError:
        raise InputError(f'{path}: lhotse manifests need the lhotse extra: pip install ".[lhotse]"') from None
    try:
        return lhotse.load_manifest(path, getattr(lhotse, class_name))
    except (ValueError, EOFError, OSError) as error:
        raise InputError(f"{path} cannot be read as a lhotse {class_name}: {error}") from error


def _locate_audio(path: Path, supervision: Any, recording: Any) -> Record:
    """Return the `wav` and `channel` of `supervision`, whose channel IDs are those of `recording`."""
    prefix = f"{path}: the recording of '{supervision.id}'"
    channel_ids = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    source = next((source for source in recording.sources if channel_ids[0] in source.channels), None)
    if source is None or (len(channel_ids) > 1 and set(channel_ids) != set(source.channels)):
        raise InputError(f"{prefix} has no file with the channels {channel_ids}. Select one channel, or a whole file.")
    if source.type != "file":
        raise InputError(f"{prefix} has a source of type '{source.type}'. Only files are read; no command is run.")
    transform_names = {transform["name"] for transform in recording.to_dict().get("transforms", [])} - {"Resample"}
    if transform_names:
        raise InputError(f"{prefix} has the transform {min(transform_names)}. Use the manifests before augmentation.")
    return {"wav": source.source, "channel": source.channels.index(channel_ids[0]) if len(channel_ids) == 1 else "mix"}


def _build_record(path: Path, supervision: Any, recording: Any, offset: float = 0.0) -> Record:
    """Return the record of `supervision`, whose times are relative to `offset` seconds of `recording`."""
    start = round(offset + supervision.start, 8)
    optional_fields = {name: getattr(supervision, name) for name in ("speaker", "text", "gender", "language")}
    return {
        **_select_scalars(supervision.custom),
        **_select_scalars(optional_fields),
        **_locate_audio(path, supervision, recording),
        "ID": supervision.id,
        "call": recording.id,
        "start": start,
        "stop": round(start + supervision.duration, 8),
    }


def _select_scalars(fields: dict[str, Any] | None) -> Record:
    return {name: value for name, value in (fields or {}).items() if isinstance(value, str | int | float)}


def read_supervisions(path: Path) -> list[Record]:
    """Read the supervisions at `path`, with the recordings whose file name has "recordings" for "supervisions"."""
    recordings_path = path.with_name(path.name.replace("supervisions", "recordings"))
    if not recordings_path.is_file():
        raise InputError(f"{path} needs its recordings, and there is no {recordings_path.name} beside it.")
    recordings = {recording.id: recording for recording in _load_manifest(recordings_path, "RecordingSet")}
    records = []
    for supervision in _load_manifest(path, "SupervisionSet"):
        if supervision.recording_id not in recordings:
            raise InputError(f"{path}: the recording of '{supervision.id}' is not in {recordings_path.name}.")
        records.append(_build_record(path, supervision, recordings[supervision.recording_id]))
    return records


def read_cuts(path: Path) -> list[Record]:
    """Read the cuts at `path`. A supervision that overlaps several cuts is one record."""
    records: dict[tuple[str, str, float], Record] = {}
    for cut in _load_manifest(path, "CutSet"):
        if type(cut).__name__ not in ("MonoCut", "MultiCut") or not cut.has_recording:
            raise InputError(f"{path}: the cut '{cut.id}' is mixed, padded or without a recording, so it has no file.")
        for supervision in cut.supervisions:
            record = _select_scalars(cut.custom) | _build_record(path, supervision, cut.recording, cut.start)
            records.setdefault((record["ID"], record["wav"], round(record["start"], 3)), record)
    return list(records.values())
