"""The output directory of `analyze`: store new analyses, and keep the stored ones up to date."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_ser.analysis.index import INDEX_PAGE_FILE, INDEX_TABLE_FILE
from speechbrain_ser.analysis.naming import assign_call_names
from speechbrain_ser.analysis.options import AnalysisOptions
from speechbrain_ser.analysis.ranking import supports_ranking
from speechbrain_ser.analysis.schema import FORMAT_VERSION, CallAnalysis, StoredAnalyses, load_analysis
from speechbrain_ser.analysis.speaker_overrides import SpeakerOverrides
from speechbrain_ser.analysis.worker import WorkerResult
from speechbrain_ser.analysis.writers import (
    get_audio_file_name,
    list_call_files,
    write_call_files,
    write_playable_copy,
)
from speechbrain_ser.audio.discovery import PAGE_AUDIO_DIRECTORY
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.storage.outputs import OutputDirectory

if TYPE_CHECKING:
    from speechbrain_ser.diarization.speaker_linking import SpeakerRegistry


@dataclass(frozen=True)
class DirectoryUpdate:
    """Changes to every stored analysis: the current `ranking`, and `new_speaker_names` by old name."""

    ranking: Sequence[str]
    new_speaker_names: Mapping[str, str]


class AnalysisDirectory:
    """The output directory of `analyze`. Creating one checks that the files of new calls can be written.

    Arguments
    ---------
    path : Path
        The directory, which need not exist.
    wavs : Sequence[Path]
        Absolute paths of the recordings to analyse.
    options : AnalysisOptions
        Provides `people_table` and `role_channels`.

    Attributes
    ----------
    sources : dict[str, CallSource]
        The recordings, by call name.
    overrides : SpeakerOverrides
        The user's roles and speaker names.
    """

    def __init__(self, path: Path, wavs: Sequence[Path], options: AnalysisOptions) -> None:
        self.path = path
        stored_fingerprints = {}
        self._unrecorded_names = set()  # format 1 kept no record of the files that it wrote
        for analysis in StoredAnalyses(path):
            stored_fingerprints[analysis.name] = analysis.fingerprint
            if analysis.format_version == 1:
                self._unrecorded_names.add(analysis.name)
        self.sources = assign_call_names(wavs, stored_fingerprints)
        wavs_by_call = {name: source.wav for name, source in self.sources.items()}
        self.overrides = SpeakerOverrides(options.people_table, options.role_channels, wavs_by_call)
        # Only these inputs can be outputs of an earlier run.
        self._protected_inputs = [wav for wav in wavs if wav.parent.name == PAGE_AUDIO_DIRECTORY]
        if options.people_table:
            self._protected_inputs.append(options.people_table)

        for name, source in self.sources.items():
            if not source.stored_settings_digest:
                self.get_outputs(name).check_writable(*list_call_files(name))
        self.get_outputs().check_writable(INDEX_TABLE_FILE, INDEX_PAGE_FILE)

    def get_outputs(self, call_name: str = "") -> OutputDirectory:
        """Return the overwrite guard for the files of `call_name`, or by default for the index."""
        return OutputDirectory("analyze", self.path, self._protected_inputs, call_name in self._unrecorded_names)

    def find_speaker_renames(self, pending_names: Collection[str]) -> dict[str, str]:
        """Return the user's names for speakers of stored calls, except `pending_names`, by their default names.

        Speaker linking copies an agent's default name from the first call to the later ones. Those must get the
        user's name too, or one agent would have two names and could occur in two splits.
        """
        from speechbrain_ser.diarization.speaker_linking import format_default_name

        new_names = {}
        for call_name in self.overrides.call_names:
            analysis = None if call_name in pending_names else self._load_call(call_name)
            if analysis is None or analysis.format_version < FORMAT_VERSION:
                continue
            voices_by_name = {segment.speaker: segment.voice for segment in analysis.segments}
            unnamed_segments = [replace(segment, speaker="") for segment in analysis.segments]
            for segment in self.overrides.apply_to_segments(call_name, unnamed_segments):
                default_name = format_default_name(call_name, segment.voice)
                # A second analysis with other settings can link this name to another local speaker.
                is_other_speaker = voices_by_name.get(default_name, segment.voice) != segment.voice
                if segment.speaker and not is_other_speaker:
                    new_names[default_name] = segment.speaker
        return new_names

    def find_stale_files(self, pending_names: Collection[str], update: DirectoryUpdate) -> dict[str, list[str]]:
        """Find the files of stored calls to rewrite, and check before any work that all outputs are writable.

        Arguments
        ---------
        pending_names : Collection[str]
            The calls that will be analysed, and whose files will all be written.
        update : DirectoryUpdate
            The changes to apply to the other calls.

        Returns
        -------
        dict[str, list[str]]
            The outdated or missing files of each other call that has any.
        """
        for name, source in self.sources.items():
            if name in pending_names and source.stored_settings_digest:
                self.get_outputs(name).check_writable(*list_call_files(name))
        stale_files = {}
        for analysis in StoredAnalyses(self.path, excluded_names=pending_names):
            outputs = self.get_outputs(analysis.name)
            is_changed = self._apply_update(analysis, update) != analysis
            file_names = []
            for file_name in list_call_files(analysis.name):
                is_outdated = is_changed and file_name != get_audio_file_name(analysis.name)
                if is_outdated or (analysis.name in self.sources and outputs.is_missing(file_name)):
                    file_names.append(file_name)
            if file_names:
                outputs.check_writable(*file_names)
                stale_files[analysis.name] = file_names
        return stale_files

    def rewrite_call(self, call_name: str, file_names: Collection[str], update: DirectoryUpdate) -> None:
        """Apply `update` to the stored analysis of `call_name`, and write its `file_names` again."""

        def write_audio(path: Path) -> None:
            write_playable_copy(Recording(str(self.sources[call_name].wav)), path)

        analysis = self._load_call(call_name)
        if analysis is not None:
            write_call_files(self.get_outputs(call_name), file_names, self._apply_update(analysis, update), write_audio)

    def store_result(self, result: WorkerResult, registry: SpeakerRegistry, ranking: Sequence[str]) -> None:
        """Name the speakers of `result`, enroll its agents in `registry`, and write its files with `ranking`."""
        name = result.analysis.name
        segments = registry.assign_names(name, result.analysis.segments, result.speaker_embeddings)
        segments = self.overrides.apply_to_segments(name, segments)
        registry.enroll_agents(segments, result.speaker_embeddings)
        analysis = replace(result.analysis, segments=segments, ranking=ranking)
        # The audio is copied, not moved, so that the queue item stays complete until the call is.
        write_audio = partial(shutil.copyfile, result.audio_path)
        write_call_files(
            self.get_outputs(name),
            list_call_files(name),
            analysis.with_recording_path(self.sources[name].wav),
            write_audio,
        )

    def _load_call(self, call_name: str) -> CallAnalysis | None:
        return load_analysis(self.path / f"{call_name}.json")

    def _apply_update(self, analysis: CallAnalysis, update: DirectoryUpdate) -> CallAnalysis:
        """Apply `update` to `analysis`; for one of `sources`, also the overrides and the recording's current path."""
        if analysis.format_version < FORMAT_VERSION or not analysis.segments:
            return analysis
        if supports_ranking(analysis, update.ranking):
            analysis = replace(analysis, ranking=list(update.ranking))
        segments = [
            replace(segment, speaker=update.new_speaker_names.get(segment.speaker, segment.speaker))
            for segment in analysis.segments
        ]
        if analysis.name not in self.sources:
            return replace(analysis, segments=segments)
        segments = self.overrides.apply_to_segments(analysis.name, segments)
        return replace(analysis, segments=segments).with_recording_path(self.sources[analysis.name].wav)
