"""The options of speaker diarization. This module does not import torch."""

from dataclasses import dataclass

MAX_SPEAKER_COUNT = 10


@dataclass(frozen=True)
class DiarizationOptions:
    """The parameters of crosstalk removal, clustering, speaker decoding and role assignment.

    The similarity of two clusters is their mean between-cluster cosine similarity, divided by the geometric mean of
    their within-cluster similarities.

    Attributes
    ----------
    remove_crosstalk : bool
        Whether to treat as non-speech the frames that contain only crosstalk or echo from another channel.
    max_speaker_count : int
        Upper bound on the estimated number of speakers on one channel.
    min_region_duration_ms : int
        Shorter speech regions have unreliable embeddings, and are excluded when the centroids are computed.
    full_weight_duration_ms : int
        The weight of a region is its duration, up to this value. A longer region is not more reliable.
    dialogue_similarity_threshold : float
        The first two clusters are different speakers if they interleave and their similarity is at most this value.
    similarity_threshold : float
        The same threshold for every other split. It is stricter, because one speaker whose emotion changes also
        forms two clusters.
    min_interleaving : float
        Two clusters interleave if their score is at least this value. The score is 0 if one entirely precedes the
        other, and about 0.5 if they alternate throughout.
    speaker_change_penalty : float
        Viterbi penalty for a speaker change between two regions of a turn that are separated by a gap.
    contiguous_change_penalty : float
        The same penalty between two regions that are contiguous after padding.
    spectrum_weight : float
        Weight of a region's average spectrum, relative to its speaker embedding, in the clustering features.
    min_greeting_seconds : float
        The speaker of the first segment longer than this, padding included, is assumed to be the agent. The default
        exceeds the duration of a caller's "hello?".
    """

    remove_crosstalk: bool = True
    max_speaker_count: int = MAX_SPEAKER_COUNT
    min_region_duration_ms: int = 900
    full_weight_duration_ms: int = 3000
    dialogue_similarity_threshold: float = 0.86
    similarity_threshold: float = 0.72
    min_interleaving: float = 0.25
    speaker_change_penalty: float = 0.01
    contiguous_change_penalty: float = 0.04
    spectrum_weight: float = 0.2
    min_greeting_seconds: float = 0.7
