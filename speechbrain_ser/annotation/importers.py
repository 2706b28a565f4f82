"""Import annotators' files: tables, Praat, ELAN, Audacity and Label Studio."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from speechbrain_ser.annotation.label_studio import read_label_studio
from speechbrain_ser.annotation.schema import GUESSED_ROLE_SUFFIX, SELECTION_KEY, Annotation
from speechbrain_ser.annotation.selection import SELECTION_FILE
from speechbrain_ser.annotation.tiers import TierFile, read_elan, read_textgrid
from speechbrain_ser.audio.decoding import AUDIO_SUFFIXES
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.parsing import parse_channel, parse_seconds
from speechbrain_ser.data.schema import COLUMN_ALIASES, ERROR_COLUMN, INPUT_COLUMNS, SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import parse_segment_table
from speechbrain_ser.data.speakers import ROLES
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.tables import TABLE_SUFFIXES, normalize_name, read_table, read_text

logger = logging.getLogger(__name__)

IGNORED_FILE_NAMES = (SELECTION_FILE, "README.txt", "config.xml")  # written by `select`; they contain no labels
IGNORED_SUFFIXES = (*AUDIO_SUFFIXES, ".pfsx")  # .pfsx files are ELAN's view settings
_LABEL_TIER_PATTERN = re.compile(r"[eé]motion|label|[eé]tiquette")
_TEXT_TIER_PATTERN = re.compile(r"\b(texte?|transcri\w*|words?|mots|ortho\w*)\b")
_IGNORED_TIER_PATTERN = re.compile(r"\b(phone(me)?s?|syllables?|notes?|comment\w*)\b")
_AUDACITY_LINE_PATTERN = re.compile(r"\s*[\d.,]+\t[\d.,]+(\t|\s*$)")


def parse_optional_channel(text: str) -> int | None:
    """Parse `text` as a channel index, or as None if it is empty. Raise ValueError if it is invalid."""
    return _convert_channel(parse_channel(text))


def _convert_channel(value: float) -> int | None:
    return None if math.isnan(value) else int(value)


def _normalize_tier_name(tier_name: str) -> str:
    return normalize_name(tier_name).replace("_", " ")


def _is_label_tier(tier_name: str) -> bool:
    return bool(_LABEL_TIER_PATTERN.search(_normalize_tier_name(tier_name)))


def _is_text_tier(tier_name: str) -> bool:
    return bool(_TEXT_TIER_PATTERN.search(_normalize_tier_name(tier_name))) and not _is_label_tier(tier_name)


def _is_ignored_tier(tier_name: str) -> bool:
    return bool(_IGNORED_TIER_PATTERN.search(_normalize_tier_name(tier_name)))


def _join_text(text_entries: Sequence[Segment], segment: Segment) -> str:
    """Join the `text_entries` whose midpoints are inside `segment`."""
    return " ".join(
        entry.text for entry in text_entries if segment.start < (entry.start + entry.stop) / 2 < segment.stop
    )


def _is_table(lines: Sequence[str]) -> bool:
    """Return whether the non-blank `lines` of a text file start with a table header instead of an Audacity label."""
    if not lines or _AUDACITY_LINE_PATTERN.match(lines[0]):
        return False
    has_audacity_lines = any(_AUDACITY_LINE_PATTERN.match(line) for line in lines)
    return not has_audacity_lines or bool(_LABEL_TIER_PATTERN.search(lines[0].lower()))


def _parse_audacity_line(path: Path, line_number: int, line: str) -> Annotation:
    location = f"line {line_number}"
    try:
        start_text, stop_text, label = f"{line}\t".split("\t", 2)
        # parse_seconds accepts an empty cell, so an empty time is replaced with an invalid one.
        start = parse_seconds(start_text.strip() or "-")
        stop = parse_seconds(stop_text.strip() or "-")
    except ValueError:
        return Annotation(path, location, line, (), Segment(""), error="expected start, stop and label, tab-separated")
    return Annotation(path, location, label, (path.stem,), Segment("", start, stop))


@dataclass
class AnnotationReader:
    """Reads an annotation file in the format that its suffix indicates.

    Attributes
    ----------
    settings : TableSettings
        How to read tables and text files, and the channel of each role.
    label_tiers : Sequence[str]
        Names of the tiers, or Label Studio controls, that contain labels. If empty, they are detected by name.
    skipped_tiers : set[str]
        The non-empty tiers that were not read, in all files so far.
    """

    settings: TableSettings
    label_tiers: Sequence[str] = ()
    skipped_tiers: set[str] = field(default_factory=set)

    def read_file(self, path: Path) -> list[Annotation]:
        """Return the annotations in `path`, including those with an empty label or an `error`."""
        read_format = _READERS_BY_SUFFIX.get(path.suffix.lower())
        if read_format is None:
            raise InputError(f"{path} has an unsupported file type. Use one of: {', '.join(_READERS_BY_SUFFIX)}.")
        return read_format(self, path)

    def _read_textgrid(self, path: Path) -> list[Annotation]:
        return self._convert_tiers(read_textgrid(path))

    def _read_elan(self, path: Path) -> list[Annotation]:
        return self._convert_tiers(read_elan(path))

    def _read_label_studio(self, path: Path) -> list[Annotation]:
        return read_label_studio(path, self.label_tiers)

    def _read_text_file(self, path: Path) -> list[Annotation]:
        """Read `path` as Audacity labels, or as a table if it has a header."""
        lines = read_text(path, self.settings.encoding).splitlines()
        if _is_table([line for line in lines if line.strip()]):
            return self._read_table(path)
        return [
            _parse_audacity_line(path, line_number, line)
            for line_number, line in enumerate(lines, 1)
            if line.strip() and not line.startswith("\\")  # a backslash starts the frequency range of a label
        ]

    def _read_table(self, path: Path) -> list[Annotation]:
        settings = self.settings
        aliases = COLUMN_ALIASES | {"emotion": "label", "émotion": "label"}
        known_columns = (*INPUT_COLUMNS, SELECTION_KEY, "annotator")
        cells = read_table(path, known_columns, aliases, settings.columns, settings.sheet, settings.encoding)
        if "annotation_id" in cells and SELECTION_KEY not in cells:
            raise InputError(f"{path} is from a Label Studio project that `select` did not create. Export it as JSON.")
        if "role" not in cells:
            settings = settings.model_copy(update={"role_channels": {}})
        required_columns = ["label"] if "call" in cells else ["label", "wav"]

        annotations = []
        for row in parse_segment_table(cells, path, settings, required_columns).to_dict("records"):
            segment = Segment(
                wav="",
                start=row.get("start", math.nan),
                stop=row.get("stop", math.nan),
                channel=_convert_channel(row.get("channel", math.nan)),
                role=row.get("role", "").removesuffix(GUESSED_ROLE_SUFFIX),
                speaker=row.get("speaker", ""),
                text=row.get("text", ""),
            )
            annotation = Annotation(
                file=path,
                location=row[SOURCE_LOCATION_COLUMN],
                label=row["label"],
                recording_names=tuple(row[column] for column in ("wav", "call") if row.get(column)),
                segment=segment,
                selection_directory=row.get(SELECTION_KEY, ""),
                annotator=row.get("annotator", row.get("coder", "")),
                error=row[ERROR_COLUMN],
            )
            annotations.append(annotation)
        return annotations

    def _parse_tier_name(self, tier_name: str) -> tuple[int | None, str]:
        """Return the channel and the role that `tier_name` specifies."""
        words = re.findall(r"[^\W_]+", normalize_name(tier_name))
        role = next((ROLES[word] for word in words if word in ROLES), "")
        match = re.search(r"\b(?:channel (\d+)|(left|right))\b", " ".join(words))
        channel_name = (match[1] or match[2]) if match else self.settings.role_channels.get(role, "")
        return parse_optional_channel(channel_name), role

    def _select_label_tiers(self, tier_file: TierFile) -> list[str]:
        """Return the non-empty tiers that were requested; else those named as labels; else all unrecognized ones."""
        tier_names = [name for name, entries in tier_file.tiers.items() if entries]
        if self.label_tiers:
            requested_names = {normalize_name(name) for name in self.label_tiers}
            return [name for name in tier_names if normalize_name(name) in requested_names]
        if any(_is_label_tier(name) for name in tier_file.tiers):
            return [name for name in tier_names if _is_label_tier(name)]
        return [name for name in tier_names if not _is_text_tier(name) and not _is_ignored_tier(name)]

    def _convert_tiers(self, tier_file: TierFile) -> list[Annotation]:
        """Return an annotation for each entry of a label tier, with the text of the same channel and role."""
        tiers = {name: entries for name, entries in tier_file.tiers.items() if entries}
        label_tiers = self._select_label_tiers(tier_file)
        text_tiers = [name for name in tiers if _is_text_tier(name)] if label_tiers else []
        self.skipped_tiers |= tiers.keys() - {*label_tiers, *text_tiers}
        selection_directory, _, call_name = tier_file.selection_reference.replace("\\", "/").rpartition("/")
        recording_names = tuple(name for name in (call_name, *tier_file.media_paths, tier_file.path.stem) if name)

        annotations = []
        for tier_name in label_tiers:
            channel, role = self._parse_tier_name(tier_name)
            text_entries = []
            for text_tier in text_tiers:
                if self._parse_tier_name(text_tier) == (channel, role):
                    text_entries += tiers[text_tier]
            text_entries.sort(key=lambda entry: (entry.start, entry.stop, entry.text))
            for entry in tiers[tier_name]:
                segment = replace(entry, channel=channel, role=role, text=_join_text(text_entries, entry))
                location = f"tier '{tier_name}' at {entry.start:g} s"
                annotations.append(
                    Annotation(tier_file.path, location, entry.text, recording_names, segment, selection_directory)
                )
        return annotations


_READERS_BY_SUFFIX: dict[str, Callable[[AnnotationReader, Path], list[Annotation]]] = {
    ".textgrid": AnnotationReader._read_textgrid,
    ".eaf": AnnotationReader._read_elan,
    ".txt": AnnotationReader._read_text_file,
    ".json": AnnotationReader._read_label_studio,
    **dict.fromkeys(TABLE_SUFFIXES, AnnotationReader._read_table),
}


def _find_annotation_files(source: Path, output_path: Path) -> list[Path]:
    """Return `source` if it is a file; otherwise the annotation files under it, except `output_path`."""
    if not source.exists():
        raise InputError(f"No such file or directory: {source}.")
    if not source.is_dir():
        return [source]
    supported_paths = []
    unsupported_names = []
    for path in sorted(source.rglob("*")):
        is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(source).parts)
        is_ignored = path.name in IGNORED_FILE_NAMES or path.suffix.lower() in IGNORED_SUFFIXES
        if is_hidden or is_ignored or not path.is_file() or path.resolve() == output_path.resolve():
            continue
        if path.suffix.lower() in _READERS_BY_SUFFIX:
            supported_paths.append(path)
        else:
            unsupported_names.append(path.name)
    if unsupported_names:
        logger.warning("WARNING: %s: skipped files of unsupported types: %s", source, ", ".join(unsupported_names))
    return supported_paths


def _derive_annotator_names(sources: Sequence[Path]) -> list[str]:
    """Name each of `sources` after its stem, or else after the path component that distinguishes it."""
    paths = [source.resolve() if source.is_dir() else source.resolve().with_suffix("") for source in sources]
    candidates = []
    for depth in (1, 2, 3):
        candidates.append([path.parts[-depth:][0] for path in paths])
    candidates.append([" ".join(source.resolve().parts[-2:]) for source in sources])
    for components in candidates:
        names = [re.sub(r"\W+", "_", normalize_name(component)).strip("_") for component in components]
        if len(set(names)) == len(sources):
            return names
    raise InputError(
        f"Two annotators have the same name among {', '.join(map(str, sources))}. "
        "Pass each annotator once, as one file or one directory."
    )


def read_annotations(sources: Sequence[Path], reader: AnnotationReader, output_path: Path) -> list[Annotation]:
    """Read the files of all annotators.

    Arguments
    ---------
    sources : Sequence[Path]
        One file or directory per annotator. A Label Studio export may contain several annotators.
    reader : AnnotationReader
        Reads each file.
    output_path : Path
        The table that will be written, which is skipped if it is inside a source directory.

    Returns
    -------
    list[Annotation]
        The annotations, grouped by annotator. The label is empty for a segment that was left unlabelled.
    """
    annotations = []
    for source_name, source in zip(_derive_annotator_names(sources), sources, strict=True):
        source_annotations = []
        for path in _find_annotation_files(source, output_path):
            source_annotations += reader.read_file(path)
        annotators = {annotation.annotator for annotation in source_annotations if annotation.label}
        if not annotators:
            message = f"{source} contains no labels."
            if reader.skipped_tiers:
                message += f" To read the tiers {', '.join(sorted(reader.skipped_tiers))}, name them with --tiers."
            raise InputError(message)
        for annotation in source_annotations:
            if len(annotators) > 1:
                annotation.annotator = f"{source_name}_{normalize_name(annotation.annotator)}".strip("_")
            else:
                annotation.annotator = source_name
        annotations += sorted(source_annotations, key=lambda annotation: annotation.annotator)
    if reader.skipped_tiers:
        logger.warning("Skipped tiers: %s. Name the label tiers with --tiers.", ", ".join(sorted(reader.skipped_tiers)))
    return annotations
