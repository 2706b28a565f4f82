"""Finding the files that the `manifests` setting names, and reading each as a segment table, whatever its format."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path

import pandas as pd

from speechbrain_ser.config.settings import DataSettings, TableSettings
from speechbrain_ser.data.folds import SPLIT_ALIASES, SPLITS
from speechbrain_ser.data.formats import emobox, kaldi, lhotse, speechbrain
from speechbrain_ser.data.schema import INPUT_COLUMNS, MANIFEST_GROUP_COLUMN
from speechbrain_ser.data.segments import convert_to_segments, read_cells
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.records import Record
from speechbrain_ser.storage.tables import TABLE_SUFFIXES, normalize_header

SPEAKER_TABLE = "speakers.csv"  # beside manifests that have no speaker column
# The usual names in other toolkits. The first one that a file has applies, unless it has the column itself.
TOOLKIT_ALIASES = {"label": ("emo", "emotion"), "speaker": ("spk_id",), "text": ("wrd", "words")}
# The columns that a null in `columns` removes from a prepared manifest. Preparation may have derived the others.
_IGNORABLE_COLUMNS = ("start", "stop", "text", "call", "turn", "role", "agent", "sex")
_LHOTSE_NAME_PATTERN = re.compile(r"(?:.*[\W_])?(cuts|supervisions|recordings)(?:[\W_].*)?\.(?:jsonl?|ya?ml)(?:\.gz)?")


class ManifestFormat(IntEnum):
    """The formats, in order of precedence if a directory holds one split in several."""

    EMOBOX = auto()
    LHOTSE_CUTS = auto()
    LHOTSE_SUPERVISIONS = auto()
    KALDI = auto()
    TABLE = auto()
    SPEECHBRAIN = auto()


@dataclass(frozen=True)
class ManifestFile:
    """The `path` and `format` of one `split` of the fold `fold_index`. `split` is "" for data that is not split."""

    path: Path
    format: ManifestFormat
    fold_index: int = 0
    split: str = ""


def _detect_format(path: Path) -> ManifestFormat | None:
    """Return the format of the file or directory `path`, or None if it is not a manifest by itself."""
    if path.is_dir():
        return ManifestFormat.KALDI if (path / "wav.scp").is_file() else None
    if emobox.FILE_NAME_PATTERN.fullmatch(path.name) and path.parent.name.startswith("fold_"):
        return ManifestFormat.EMOBOX
    if match := _LHOTSE_NAME_PATTERN.fullmatch(path.name):
        return {"cuts": ManifestFormat.LHOTSE_CUTS, "supervisions": ManifestFormat.LHOTSE_SUPERVISIONS}.get(match[1])
    suffix = path.suffix.lower()
    if suffix == ".json" or (suffix == ".csv" and speechbrain.is_speechbrain_csv(path)):
        return ManifestFormat.SPEECHBRAIN
    return ManifestFormat.TABLE if suffix in TABLE_SUFFIXES else None


def _parse_split(path: Path) -> str:
    """Return the split that a word in the name of `path` denotes, or "" unless there is exactly one."""
    words = re.findall(r"[a-z]+", path.name.lower())
    splits = {SPLIT_ALIASES.get(word, word) for word in words}.intersection(SPLITS)
    return splits.pop() if len(splits) == 1 else ""


def _select_file(candidates: list[ManifestFile]) -> ManifestFile:
    """Return the one of `candidates`, all of one split, that is named as ours, or else has the first format."""
    for candidate in candidates:
        if candidate.path.name == f"{candidate.split}.csv":
            return candidate
    first_format = min(candidate.format for candidate in candidates)
    first, *others = [candidate for candidate in candidates if candidate.format == first_format]
    if others:
        raise InputError(
            f"manifests: {first.path} and {others[0].path.name} could both be the {first.split or 'only'} manifest. "
            "Keep one in that directory, or set manifests to a single file."
        )
    return first


def _find_fold_files(directory: Path, fold_index: int, allow_unsplit: bool) -> list[ManifestFile]:
    """Return the manifest of each split in `directory`, or its only manifest if `allow_unsplit` is true."""
    files = []
    for path in sorted(directory.glob("[!.]*")):
        if path.name != SPEAKER_TABLE and (manifest_format := _detect_format(path)):
            files.append(ManifestFile(path, manifest_format, fold_index, _parse_split(path)))
    splits = [split for split in SPLITS if any(file.split == split for file in files)]
    if {"train", "test"} <= set(splits):
        return [_select_file([file for file in files if file.split == split]) for split in splits]
    if allow_unsplit and files and not splits:
        return [_select_file(files)]
    raise InputError(
        f"manifests: {directory} has no {'test' if 'train' in splits else 'train'} manifest: a table, a SpeechBrain, "
        "lhotse or EmoBox file, or a Kaldi directory, with that word in its name. To make folds from a single "
        "manifest, set manifests to its path."
    )


def find_manifest_files(path: Path) -> list[ManifestFile]:
    """List the manifests at `path`: one manifest, a directory of splits, or a directory of `fold_N` directories."""
    if not path.exists():
        raise InputError(f"manifests: there is no file or directory {path}.")
    if manifest_format := _detect_format(path):
        return [ManifestFile(path, manifest_format)]
    if not path.is_dir():
        raise InputError(f"manifests: {path} is not a table, a SpeechBrain manifest, or lhotse cuts or supervisions.")
    fold_count = len(list(path.glob("fold_[0-9]*/")))
    if not fold_count:
        return _find_fold_files(path, 0, allow_unsplit=True)
    files = []
    for fold_index in range(fold_count):
        files += _find_fold_files(path / f"fold_{fold_index + 1}", fold_index, allow_unsplit=False)
    return files


class ManifestReader:
    """Reads manifests as segment tables, with the recipe's `columns`, `sheet`, `encoding` and `data_folder`.

    Arguments
    ---------
    settings : DataSettings
        The recipe's data settings.

    Attributes
    ----------
    has_prepared_manifests : bool
        Whether a file had the form that `prepare` writes, in which `label_map` and `labels` are already applied.
    unused_headers : set of str
        The headers in `columns` that such a file did not have.
    """

    def __init__(self, settings: DataSettings) -> None:
        self.has_prepared_manifests = False
        self.unused_headers: set[str] = set()
        self._settings = settings
        self._audio_root = settings.data_folder or Path.cwd()  # other toolkits' paths are relative to their recipe
        self._emobox_reader: emobox.FoldReader | None = None
        self._required_columns = list(settings.targets) or ["label"]
        if "speech" in settings.modalities:
            self._required_columns.append("wav")
        derived_columns = [MANIFEST_GROUP_COLUMN, "duration", "source", "weight", "votes"]
        self._column_names = [*INPUT_COLUMNS, *derived_columns, *settings.targets]

    def read_segments(self, file: ManifestFile) -> pd.DataFrame:
        """Read `file` as a segment table with its extra columns."""
        settings: TableSettings = self._settings
        if file.format == ManifestFormat.TABLE:
            cells, settings = self._read_table_cells(file)
            audio_root = file.path.parent
        else:
            records = self._read_records(file)
            settings = _add_toolkit_aliases(settings, {key for record in records for key in record})
            cells = read_cells(file.path, settings, self._column_names, records)
            audio_root = self._audio_root
        segments = convert_to_segments(
            cells, file.path, settings, self._required_columns, self._column_names, True, audio_root
        )
        return segments.drop(columns="duration", errors="ignore")

    def _read_table_cells(self, file: ManifestFile) -> tuple[pd.DataFrame, TableSettings]:
        """Return the cells of a table, and the settings that apply to it.

        A recipe's settings describe the table that it prepares, so they must not spoil the manifests written from it.
        """
        if file.path.name == f"{file.split}.csv":
            settings = TableSettings(encoding="utf-8" if _is_utf8(file.path) else self._settings.encoding)
            cells = read_cells(file.path, settings, self._column_names)
            if set(self._required_columns) <= set(cells):
                self.has_prepared_manifests = True
                if columns := self._select_applicable_columns(cells.columns):
                    settings = settings.model_copy(update={"columns": columns})
                    cells = read_cells(file.path, settings, self._column_names)
                return cells, settings
        return read_cells(file.path, self._settings, self._column_names), self._settings

    def _select_applicable_columns(self, headers: Collection[str]) -> dict[str, str | None]:
        """Return the entries of `columns` that apply to a prepared manifest with `headers`."""
        normalized_headers = set(map(normalize_header, headers))
        columns: dict[str, str | None] = {}
        for name, header in self._settings.columns.items():
            if header and normalize_header(header) not in normalized_headers:
                self.unused_headers.add(header)
            elif header or name in _IGNORABLE_COLUMNS:
                columns[name] = header
        return columns

    def _read_records(self, file: ManifestFile) -> list[Record]:
        match file.format:
            case ManifestFormat.KALDI:
                return kaldi.read_data_directory(file.path, self._audio_root, self._settings.encoding)
            case ManifestFormat.LHOTSE_CUTS:
                return lhotse.read_cuts(file.path)
            case ManifestFormat.LHOTSE_SUPERVISIONS:
                return lhotse.read_supervisions(file.path)
            case ManifestFormat.EMOBOX:
                if self._emobox_reader is None:
                    self._emobox_reader = emobox.FoldReader(file.path.parent.parent, self._settings.data_folder)
                return self._emobox_reader.read_fold_file(file.path)
            case _:
                return speechbrain.read_manifest(file.path, self._audio_root)


def _is_utf8(path: Path) -> bool:
    content = path.read_bytes()
    return content.decode(errors="replace").encode() == content


def _add_toolkit_aliases(settings: TableSettings, headers: Collection[str]) -> TableSettings:
    """Return `settings` with the `TOOLKIT_ALIASES` that are among `headers` added to `columns`."""
    columns = dict(settings.columns)
    for name, aliases in TOOLKIT_ALIASES.items():
        for alias in aliases:
            if alias in headers and name not in headers and alias not in columns.values():
                columns.setdefault(name, alias)
    return settings.model_copy(update={"columns": columns})
