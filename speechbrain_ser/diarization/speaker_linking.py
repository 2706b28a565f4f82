"""Link the agents who recur across calls, so that speaker-disjoint folds keep each agent in one split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.diarization.embedding import EMBEDDING_SIZE, l2_normalize, load_speaker_encoder
from speechbrain_ser.storage.atomic import atomic_write
from speechbrain_ser.storage.outputs import RECORDS_DIRECTORY

REGISTRY_FILE = "agents.v1.safetensors"
SAME_SPEAKER_SIMILARITY = 0.9  # cosine
ENROLLMENT_SECONDS = 12  # a speaker's longest segments are embedded until they reach this duration
MIN_ENROLLMENT_SECONDS = 2


def format_default_name(call_name: str, voice: int) -> str:
    """Return the name of the local speaker `voice` of `call_name` when neither linking nor the user provides one."""
    return f"{call_name} voice {voice}"


def _select_enrollment_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Return the longest `segments` of each local speaker who has enough speech."""
    total_seconds: dict[int, float] = defaultdict(float)
    longest_segments = []
    for segment in sorted(segments, key=lambda segment: segment.duration, reverse=True):
        if total_seconds[segment.voice] < ENROLLMENT_SECONDS:
            longest_segments.append(segment)
        total_seconds[segment.voice] += segment.duration
    return [segment for segment in longest_segments if total_seconds[segment.voice] > MIN_ENROLLMENT_SECONDS]


def compute_speaker_embeddings(recording: Recording, segments: Sequence[Segment]) -> dict[int, Samples]:
    """Compute a speaker embedding for each local speaker who has enough speech.

    Arguments
    ---------
    recording : Recording
        The audio of the call.
    segments : Sequence[Segment]
        Its diarized segments.

    Returns
    -------
    dict[int, Samples]
        By `voice`, the duration-weighted mean embedding, with shape (EMBEDDING_SIZE,) and unit norm.
    """
    segments = _select_enrollment_segments(segments)
    segment_embeddings = load_speaker_encoder().embed_clips([recording.read_segment(segment) for segment in segments])
    speaker_embeddings = {}
    for voice in {segment.voice for segment in segments}:
        weights = np.array([segment.duration if segment.voice == voice else 0.0 for segment in segments])
        speaker_embeddings[voice] = l2_normalize(weights @ segment_embeddings)
    return speaker_embeddings


class SpeakerRegistry:
    """The summed speaker embeddings of the agents in `analysis_directory`, by name, stored in a hidden file there.

    Callers are not enrolled: there are too many to distinguish reliably.
    """

    def __init__(self, analysis_directory: Path) -> None:
        self._path = analysis_directory / RECORDS_DIRECTORY / REGISTRY_FILE
        self._embedding_sums: dict[str, Samples] = load_file(self._path) if self._path.exists() else {}

    def assign_names(
        self, call_name: str, segments: Sequence[Segment], embeddings: Mapping[int, Samples]
    ) -> list[Segment]:
        """Set `speaker` in the `segments` of `call_name`: an enrolled agent matching `embeddings`, or a new name."""
        names = {segment.voice: format_default_name(call_name, segment.voice) for segment in segments}
        names |= self._match_agents(embeddings)
        return [replace(segment, speaker=names[segment.voice]) for segment in segments]

    def enroll_agents(self, segments: Sequence[Segment], embeddings: Mapping[int, Samples]) -> None:
        """Add the `embeddings` of the agents in `segments` under their `speaker` names."""
        agent_names = {segment.voice: segment.speaker for segment in segments if segment.role == "agent"}
        for voice, name in agent_names.items():
            if voice in embeddings:
                self._add_embedding(name, embeddings[voice])
                self._save_embeddings()

    def rename_agents(self, new_names: Mapping[str, str]) -> None:
        """Rename the enrolled agents that are keys of `new_names`. Agents who get the same name are merged."""
        for old_name, new_name in new_names.items():
            if old_name in self._embedding_sums:
                self._add_embedding(new_name, self._embedding_sums.pop(old_name))
                self._save_embeddings()

    def _match_agents(self, embeddings: Mapping[int, Samples]) -> dict[int, str]:
        """Match local speakers to enrolled agents one to one, greedily by cosine similarity."""
        agent_names = list(self._embedding_sums)
        agent_embeddings = l2_normalize(np.reshape(list(self._embedding_sums.values()), (-1, EMBEDDING_SIZE)))
        candidates = []
        for voice, embedding in embeddings.items():
            similarities = agent_embeddings @ embedding
            for index in np.flatnonzero(similarities >= SAME_SPEAKER_SIMILARITY):
                candidates.append((similarities[index], voice, agent_names[index]))
        matches: dict[int, str] = {}
        for _, voice, name in sorted(candidates, reverse=True):
            if voice not in matches and name not in matches.values():
                matches[voice] = name
        return matches

    def _add_embedding(self, name: str, embedding: Samples) -> None:
        self._embedding_sums[name] = (self._embedding_sums.get(name, 0) + embedding).astype(np.float32)

    def _save_embeddings(self) -> None:
        with atomic_write(self._path) as temporary_path:
            save_file(self._embedding_sums, temporary_path)
