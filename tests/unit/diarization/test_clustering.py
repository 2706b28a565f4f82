"""Clustering and Viterbi decoding on synthetic speaker embeddings."""

import numpy as np
import pytest

from speechbrain_ser.diarization.clustering import cluster_embeddings, decode_speakers
from speechbrain_ser.diarization.embedding import l2_normalize
from speechbrain_ser.diarization.options import DiarizationOptions

DIMENSION = 64
CALM = np.eye(DIMENSION)[0]
ANGRY = 0.8 * CALM + 0.6 * np.eye(DIMENSION)[1]


def find_centroids(embeddings, **options):
    durations_ms = np.full(len(embeddings), 2000)
    return cluster_embeddings(l2_normalize(embeddings), durations_ms, None, DiarizationOptions(**options))


@pytest.mark.parametrize(
    ("means", "options", "expected_count"),
    [
        ([CALM] * 6 + [ANGRY] * 6, {}, 1),
        ([CALM, ANGRY] * 6, {}, 2),
        ([CALM, ANGRY] * 6, {"dialogue_similarity_threshold": 0.5}, 1),
    ],
    ids=["emotion_change", "dialogue", "strict_threshold"],
)
def test_similar_clusters_split_only_if_interleaved(means, options, expected_count):
    noise = np.random.default_rng(0).normal(0, 0.03, (len(means), DIMENSION))
    assert len(find_centroids(means + noise, **options)) == expected_count


@pytest.mark.parametrize("speaker_count", [1, 2, 3, 4])
def test_speaker_count_is_estimated(speaker_count):
    rng = np.random.default_rng(speaker_count)
    speaker_means = l2_normalize(rng.normal(size=(speaker_count, DIMENSION)) + 0.7)
    noise = rng.normal(0, 0.06, (6 * speaker_count, DIMENSION))
    centroids = find_centroids(np.repeat(speaker_means, 6, axis=0) + noise)
    assert len(centroids) == speaker_count
    assert (speaker_means @ centroids.T).max(axis=1).min() > 0.95


@pytest.mark.parametrize(("gap_ms", "expected"), [(100, [0, 1]), (0, [0, 0])])
def test_speaker_change_costs_more_without_gap(gap_ms, expected):
    regions = [(0, 1000), (1000 + gap_ms, 2000)]
    scores = np.array([[1.0, 0.0], [0.5, 0.52]])
    assert decode_speakers(regions, scores, DiarizationOptions()) == expected
