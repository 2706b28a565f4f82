"""Find the recording that an annotation refers to, and its analysed and selected segments."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

import pandas as pd

from speechbrain_ser.annotation.selection import SELECTION_FILE, read_analysis_table, read_assigned_segments
from speechbrain_ser.audio.decoding import AUDIO_SUFFIXES
from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.tables import normalize_name

type PathIndex = dict[str, set[str]]  # recording paths by normalized name


def _normalize_recording_name(name: str) -> str:
    """Strip the directory and audio suffix of a POSIX or Windows path. Label Studio replaces spaces with "_"."""
    path = PureWindowsPath(name)
    stem = path.stem if path.suffix.lower() in AUDIO_SUFFIXES else path.name
    return normalize_name(stem).replace(" ", "_")


def _build_index(names_and_paths: Iterable[tuple[str, str]]) -> PathIndex:
    index = defaultdict(set)
    for name, path in names_and_paths:
        index[_normalize_recording_name(name)].add(path)
    return index


def _index_audio_files(paths: Iterable[Path]) -> PathIndex:
    return _build_index((path.name, str(path.resolve())) for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


def _count_common_trailing_parts(path: str, name: str) -> int:
    part_count = 0
    for path_part, name_part in zip(reversed(Path(path).parts), reversed(PureWindowsPath(name).parts), strict=False):
        if path_part != name_part:
            break
        part_count += 1
    return part_count


def _find_best_matches(name: str, index: PathIndex) -> list[str]:
    """Return the existing files that `index` lists for `name` and that share the most trailing components with it."""
    paths = [path for path in index.get(_normalize_recording_name(name), ()) if os.path.isfile(path)]
    part_counts = {path: _count_common_trailing_parts(path, name) for path in paths}
    max_part_count = max(part_counts.values(), default=0)
    return sorted(path for path in paths if part_counts[path] == max_part_count)


def _split_by_recording(segments: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return dict(list(segments.groupby("wav")))


class RecordingLookup:
    """Resolves the recording names in annotation files to paths.

    Arguments
    ---------
    selection_directories : Sequence[Path]
        Outputs of `select`.
    analysis_directories : Sequence[Path]
        Outputs of `analyze`. If empty, those that the selections were made from.
    audio_directory : Path or None
        Searched for recordings that have moved, or that an annotation file names without a path.

    Attributes
    ----------
    selected_segments : dict[str, pd.DataFrame]
        The rows of the selections, by recording path.
    analysed_segments : dict[str, pd.DataFrame]
        The rows of the analyses, by recording path; those of the selections for a recording without an analysis.
    """

    def __init__(
        self, selection_directories: Sequence[Path], analysis_directories: Sequence[Path], audio_directory: Path | None
    ) -> None:
        if audio_directory and not audio_directory.is_dir():
            raise InputError(f"--audio_folder: {audio_directory} is not a directory.")
        self._audio_index = _index_audio_files(find_audio_files(audio_directory) if audio_directory else [])
        self._index_directory = cache(lambda directory: _index_audio_files(directory.iterdir()))

        selections = {}
        for directory in sorted(selection_directories, key=lambda path: (path / SELECTION_FILE).stat().st_mtime):
            selections[str(directory)] = self._update_moved_paths(read_assigned_segments(directory, TableSettings()))
        self.selected_segments = _split_by_recording(pd.concat(selections)) if selections else {}

        if not analysis_directories:
            recorded_paths = []
            for selection in selections.values():
                recorded_paths += [Path(name) for name in selection["analysis"].unique()]
            analysis_directories = [path for path in dict.fromkeys(recorded_paths) if path.is_dir()]
        # An analysis takes precedence, because its speakers may have been corrected after the selection.
        self.analysed_segments = dict(self.selected_segments)
        for directory in analysis_directories:
            segments = self._update_moved_paths(read_analysis_table(directory))
            self.analysed_segments |= _split_by_recording(segments.assign(analysis=str(directory.resolve())))

        self._call_indexes_by_selection = {
            directory: _build_index(zip(selection["call"], selection["wav"], strict=True))
            for directory, selection in selections.items()
        }
        self._call_index = _build_index((rows["call"].iloc[0], wav) for wav, rows in self.analysed_segments.items())

    def _update_moved_paths(self, segments: pd.DataFrame) -> pd.DataFrame:
        """Replace each missing `wav` of `segments` that has exactly one match in the audio directory."""
        new_paths = {}
        for wav in set(segments["wav"]):
            matches = [] if os.path.isfile(wav) else _find_best_matches(wav, self._audio_index)
            if len(matches) == 1:
                new_paths[wav] = matches[0]
        return segments.assign(wav=[new_paths.get(wav, wav) for wav in segments["wav"]])

    def find_recording(self, names: Sequence[str], selection_directory: str, annotation_directory: Path) -> str:
        """Find a recording, or raise InputError if there is no unique match.

        Arguments
        ---------
        names : Sequence[str]
            Candidate paths or names, most likely first.
        selection_directory : str
            The selection whose calls are searched first. If it is unknown, all analysed calls are.
        annotation_directory : Path
            Directory of the annotation file. It is searched last, because it may hold copies that `select` made.

        Returns
        -------
        str
            The absolute path of the recording.
        """
        call_index = self._call_indexes_by_selection.get(selection_directory, self._call_index)
        for name in names:
            if os.path.isabs(name) and os.path.isfile(name):
                return os.path.realpath(name)
            for index in (call_index, self._audio_index, self._index_directory(annotation_directory)):
                matches = _find_best_matches(name, index)
                if len(matches) > 1:
                    raise InputError(f"its recording is ambiguous: {' or '.join(matches)}")
                if matches:
                    return matches[0]
        first_name = next((name for name in names if name), "")
        raise InputError(f"the recording '{first_name}' was not found. Pass its directory as --audio_folder")
