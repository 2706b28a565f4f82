"""The diarization stage of the call pipeline."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from speechbrain_ser.arrays import Floats, Samples
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.diarization.clustering import cluster_embeddings, decode_speakers
from speechbrain_ser.diarization.embedding import l2_normalize, load_speaker_encoder
from speechbrain_ser.diarization.options import DiarizationOptions

REGION_BATCH_SIZE = 128
ROLES_IN_SPEAKING_ORDER = ("agent", "caller")  # the agent answers the call


@dataclass(frozen=True)
class DiarizationStage:
    """Assigns a local speaker and a role to each segment.

    A recording with several active channels has one speaker on each. A single active channel is clustered.

    Attributes
    ----------
    options : DiarizationOptions
        Parameters of clustering, decoding and role assignment.
    speaker_count : int or None
        Number of speakers in a recording with one active channel. None estimates it.
    """

    options: DiarizationOptions
    speaker_count: int | None = None

    def run(self, recording: Recording, segments: Sequence[Segment]) -> list[Segment]:
        """Diarize the output of the VAD stage.

        Arguments
        ---------
        recording : Recording
            The audio of the call.
        segments : Sequence[Segment]
            Turns with `speech_regions_ms`, in time order within each channel.

        Returns
        -------
        list[Segment]
            The turns, split at each speaker change and sorted by start time and channel, with `voice`, `role` and
            `role_guessed` set.
        """
        speaker_count = self.speaker_count if len(recording.active_channels) == 1 else 1
        clustered_segments = []
        for channel in dict.fromkeys(segment.channel for segment in segments):
            channel_segments = [segment for segment in segments if segment.channel == channel]
            clustered_segments += self._assign_speakers(recording, channel_segments, speaker_count)
        clustered_segments.sort(key=lambda segment: (segment.start, segment.channel))
        return self._assign_roles(_renumber_speakers(clustered_segments))

    def _assign_speakers(self, recording: Recording, turns: list[Segment], speaker_count: int | None) -> list[Segment]:
        """Split the `turns` of one channel at each speaker change, and set `voice` to the cluster index."""
        regions = _split_into_regions(turns)
        if speaker_count == 1 or len(regions) < 2:
            return turns
        scores = self._score_speakers(recording, regions, speaker_count)
        turn_boundaries = np.cumsum([len(turn.speech_regions_ms) for turn in turns])[:-1]
        segments = []
        for turn, turn_scores in zip(turns, np.split(scores, turn_boundaries), strict=True):
            speakers = decode_speakers(turn.speech_regions_ms, turn_scores, self.options)
            segments += _split_at_speaker_changes(turn, speakers)
        return segments

    def _score_speakers(self, recording: Recording, regions: list[Segment], speaker_count: int | None) -> Floats:
        """Cluster `regions`, and return their duration-weighted similarity to each centroid: (regions, speakers)."""
        embeddings, spectra = _extract_features(recording, regions)
        durations_ms = np.diff([region.speech_regions_ms[0] for region in regions]).ravel()
        if not speaker_count:
            # The spectrum improves the assignment, but it varies with emotion, so it is not used to count speakers.
            speaker_count = len(cluster_embeddings(embeddings, durations_ms, None, self.options))
        centered_spectra = spectra - np.average(spectra, axis=0, weights=durations_ms)
        features = l2_normalize(np.hstack([embeddings, self.options.spectrum_weight * centered_spectra]))
        centroids = cluster_embeddings(features, durations_ms, speaker_count, self.options)
        weights_ms = np.minimum(durations_ms, self.options.full_weight_duration_ms)
        return features @ centroids.T * weights_ms[:, None] / 1000

    def _assign_roles(self, segments: list[Segment]) -> list[Segment]:
        """Infer the roles of the first two speakers of the sorted `segments`. A single speaker gets no role."""
        long_segments = [segment for segment in segments if segment.duration > self.options.min_greeting_seconds]
        speaking_order = dict.fromkeys(segment.voice for segment in long_segments + segments)
        if len(speaking_order) < 2:
            return segments
        roles = dict(zip(speaking_order, ROLES_IN_SPEAKING_ORDER, strict=False))
        return [
            replace(segment, role=roles.get(segment.voice, ""), role_guessed=segment.voice in roles)
            for segment in segments
        ]


def _split_into_regions(turns: Sequence[Segment]) -> list[Segment]:
    """Return one segment for each speech region of `turns`."""
    regions = []
    for turn in turns:
        regions += [Segment.from_speech_regions(turn.wav, turn.channel, [region]) for region in turn.speech_regions_ms]
    return regions


def _extract_features(recording: Recording, regions: Sequence[Segment]) -> tuple[Samples, Samples]:
    """Return the speaker embeddings and the average spectra of `regions`, with one row for each region."""
    encoder = load_speaker_encoder()
    embedding_batches = []
    spectra = []
    for batch in itertools.batched(regions, REGION_BATCH_SIZE, strict=False):
        clips = [recording.read_segment(region) for region in batch]
        embedding_batches.append(encoder.embed_clips(clips))
        spectra += [encoder.compute_average_spectrum(clip) for clip in clips]
    return np.concatenate(embedding_batches), np.stack(spectra)


def _split_at_speaker_changes(turn: Segment, speakers: Sequence[int]) -> list[Segment]:
    """Return one segment for each run of equal `speakers`, which has one value for each speech region of `turn`."""
    segments = []
    labeled_regions = zip(speakers, turn.speech_regions_ms, strict=True)
    for speaker, run in itertools.groupby(labeled_regions, key=itemgetter(0)):
        segment = Segment.from_speech_regions(turn.wav, turn.channel, [region for _, region in run])
        segments.append(replace(segment, voice=speaker))
    return segments


def _renumber_speakers(segments: Sequence[Segment]) -> list[Segment]:
    """Replace the per-channel cluster indices in `voice` with indices from 1, in order of first appearance."""
    speaker_indices: dict[tuple[int | None, int], int] = {}
    renumbered_segments = []
    for segment in segments:
        speaker_index = speaker_indices.setdefault((segment.channel, segment.voice), len(speaker_indices) + 1)
        renumbered_segments.append(replace(segment, voice=speaker_index))
    return renumbered_segments
