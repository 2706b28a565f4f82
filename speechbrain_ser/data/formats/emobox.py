"""The fold files of the EmoBox benchmark, `fold_N/<corpus>_<split>_fold_N.jsonl`. Ma et al., Interspeech 2024."""

import re
from collections import defaultdict
from pathlib import Path

from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import read_json
from speechbrain_ser.storage.records import Record, parse_json_lines
from speechbrain_ser.storage.tables import normalize_name, read_text

FILE_NAME_PATTERN = re.compile(r".+_fold_\d+\.jsonl")
_SPEAKER_PATTERN = re.compile(r"<id=(.*?),(?:.*,)?spk=([^,>]*)")


def _read_speakers(path: Path) -> dict[str, str]:
    """Return the speaker of each key in the STM file `path`; none if it is missing, or gives each clip its own."""
    speakers = dict(_SPEAKER_PATTERN.findall(read_text(path))) if path.is_file() else {}
    return speakers if len(set(speakers.values())) < len(speakers) else {}


def _read_label_map(path: Path) -> dict[str, str]:
    label_map = read_json(path) if path.is_file() else {}
    return {normalize_name(label): class_name for label, class_name in label_map.items()}


class FoldReader:
    """Reads the fold files of one corpus, with the speakers and the label map in its directory.

    Arguments
    ---------
    corpus_directory : Path
        The parent of the `fold_N` directories.
    data_directory : Path or None
        The `data_folder` setting. EmoBox's paths assume its own download layout, so this directory is searched for
        each file by its name and its parent's name, with any audio extension.
    """

    def __init__(self, corpus_directory: Path, data_directory: Path | None) -> None:
        self._speakers = _read_speakers(corpus_directory / "data.seg.wrd.stm")
        self._label_map = _read_label_map(corpus_directory / "label_map.json")
        self._audio_paths: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in find_audio_files(data_directory) if data_directory else []:
            self._audio_paths[path.parent.name, path.stem].append(path)

    def read_fold_file(self, path: Path) -> list[Record]:
        """Return a record for each line of the fold file `path`."""
        records = []
        for line_number, entry in enumerate(parse_json_lines(path, read_text(path)), 1):
            if not entry:
                continue
            if not {"key", "wav", "emo"} <= entry.keys():
                raise InputError(f"{path}: line {line_number} lacks key, wav or emo, which an EmoBox fold file has.")
            records.append(self._build_record(entry))
        return records

    def _build_record(self, entry: Record) -> Record:
        wav = Path(entry["wav"])
        matching_paths = self._audio_paths.get((wav.parent.name, wav.stem), [])
        record = {
            "ID": entry["key"],
            "wav": str(matching_paths[0] if len(matching_paths) == 1 else wav),
            "channel": "mix",  # EmoBox's `channel` is not an index
            "label": self._label_map.get(normalize_name(str(entry["emo"])), entry["emo"]),
        }
        if self._speakers:
            record["speaker"] = self._speakers.get(entry["key"])
        return record | {name: entry[name] for name in ("start_time", "end_time") if name in entry}
