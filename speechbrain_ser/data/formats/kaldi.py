"""Kaldi data directories. They are parsed here, because lhotse's and kaldiio's readers execute `wav.scp` pipes."""

from pathlib import Path

from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.records import Record
from speechbrain_ser.storage.tables import read_text

_DERIVED_COLUMNS = ("dur", "num_frames", "num_samples")


def _read_mapping(path: Path, encoding: str) -> dict[str, str]:
    """Read the "<key> <value>" lines of `path`. A missing file is an empty mapping."""
    if not path.is_file():
        return {}
    mapping: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if not line.strip():
            continue
        key, *value = line.split(maxsplit=1)
        if key in mapping:
            raise InputError(f"{path}: line {line_number}: the ID '{key}' is on an earlier line too.")
        mapping[key] = "".join(value).strip()
    return mapping


def _parse_segment(path: Path, utterance_id: str, line: str, wavs: dict[str, str], audio_root: Path) -> Record:
    """Parse `line`, the "<recording> <start> <end> [<channel>]" of `utterance_id` in the segments file `path`."""
    fields = line.split()
    if len(fields) not in (3, 4):
        raise InputError(f"{path}: '{utterance_id}' must be followed by a recording ID, a start and an end time.")
    record = dict(zip(("call", "start", "stop", "channel"), fields, strict=False))
    if record["call"] not in wavs:
        raise InputError(f"{path}: the recording '{record['call']}' of '{utterance_id}' is not in wav.scp.")
    record["wav"] = wavs[record["call"]]
    if record["stop"] == "-1":  # the end of the recording
        record["stop"] = str(Recording(str(audio_root / record["wav"])).duration)
    return record


def read_data_directory(directory: Path, audio_root: Path, encoding: str) -> list[Record]:
    """Read a Kaldi data directory.

    Arguments
    ---------
    directory : Path
        Holds `wav.scp`, and optionally `segments`, `text`, and `utt2<column>` and `spk2<column>` files.
    audio_root : Path
        The base of relative audio paths.
    encoding : str
        The encoding of the files.

    Returns
    -------
    list of dict
        One record per utterance. `utt2spk` gives `speaker`, and `utt2emo` gives `emo`, for example.
    """
    wavs = _read_mapping(directory / "wav.scp", encoding)
    for recording_id, wav in wavs.items():
        if wav.endswith("|"):
            raise InputError(
                f"{directory / 'wav.scp'}: '{recording_id}' is a pipe command, and commands are never run. "
                "Replace it with the path of the audio file; any sample rate and most formats are read directly."
            )
    segments_path = directory / "segments"
    records: dict[str, Record] = {recording_id: {"wav": wav} for recording_id, wav in wavs.items()}
    if segments_path.is_file():
        lines = _read_mapping(segments_path, encoding)
        records = {key: _parse_segment(segments_path, key, line, wavs, audio_root) for key, line in lines.items()}

    for path in [directory / "text", *sorted(directory.glob("utt2*")), *sorted(directory.glob("spk2*"))]:
        column = path.name.removeprefix("utt2").removeprefix("spk2")
        if column in ("utt", *_DERIVED_COLUMNS) or path.suffix or not path.is_file():
            continue
        values = _read_mapping(path, encoding)
        for utterance_id, record in records.items():
            key = record.get("speaker", "") if path.name.startswith("spk2") else utterance_id
            if key in values:
                record.setdefault("speaker" if column == "spk" else column, values[key])
    return [{"ID": utterance_id, **record} for utterance_id, record in records.items()]
