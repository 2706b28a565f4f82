"""Divisive clustering of speaker embeddings, and Viterbi decoding of the speakers within a turn."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.audio.segment import IntervalMs
from speechbrain_ser.diarization.embedding import l2_normalize
from speechbrain_ser.diarization.options import DiarizationOptions

MAX_KMEANS_ITERATIONS = 20


class _Bisection(NamedTuple):
    """A split of one cluster: the similarity of its two parts, and the index and part (0 or 1) of each member."""

    similarity: float
    member_indices: Integers
    labels: Integers


def _run_spherical_kmeans(embeddings: Floats, weights: Floats, labels: Integers) -> tuple[Integers, Floats]:
    """Refine `labels` by weighted spherical k-means, and return them with the centroids. No cluster becomes empty."""
    for _ in range(MAX_KMEANS_ITERATIONS):
        membership = np.eye(labels.max() + 1)[labels].T
        centroids = l2_normalize((membership * weights) @ embeddings)
        new_labels = (embeddings @ centroids.T).argmax(axis=1)
        has_empty_cluster = len(set(new_labels)) < len(centroids)
        if np.array_equal(new_labels, labels) or has_empty_cluster:
            break
        labels = new_labels
    return labels, centroids


def _compute_cluster_similarity(embeddings: Floats, weights: Floats, labels: Integers) -> float:
    """Return the mean cosine similarity between clusters 0 and 1, over the geometric mean of that within each.

    Self-pairs are excluded, because they would inflate the within-cluster similarity.
    """
    means = []
    within_similarities = []
    for label in (0, 1):
        is_member = labels == label
        member_weights = weights * is_member / weights[is_member].sum()
        mean = member_weights @ embeddings
        self_pair_weight = member_weights @ member_weights
        means.append(mean)
        within_similarities.append((np.square(mean).sum() - self_pair_weight) / (1 - self_pair_weight))
    return float(means[0] @ means[1] / np.sqrt(within_similarities[0] * within_similarities[1]))


def _bisect_cluster(embeddings: Floats, weights: Floats, member_indices: Integers) -> _Bisection:
    """Split the `embeddings` at `member_indices` by k-means, initialized along their first principal component."""
    embeddings = embeddings[member_indices]
    weights = weights[member_indices]
    centered = embeddings - np.average(embeddings, axis=0, weights=weights)
    _, eigenvectors = np.linalg.eigh((centered.T * weights) @ centered)
    projections = centered @ eigenvectors[:, -1]
    labels, _ = _run_spherical_kmeans(embeddings, weights, (projections > 0).astype(int))
    if np.bincount(labels, minlength=2).min() < 2:
        # A cluster with one member has no within-cluster similarity.
        return _Bisection(1.0, member_indices, (projections > np.median(projections)).astype(int))
    return _Bisection(_compute_cluster_similarity(embeddings, weights, labels), member_indices, labels)


def _find_best_bisection(embeddings: Floats, weights: Floats, labels: Integers, cluster_count: int) -> _Bisection:
    """Bisect each cluster that has several members, and return the bisection with the lowest similarity."""
    bisections = []
    for label in range(cluster_count):
        member_indices = np.flatnonzero(labels == label)
        if len(member_indices) > 1:
            bisections.append(_bisect_cluster(embeddings, weights, member_indices))
    return min(bisections, key=lambda bisection: bisection.similarity)


def _measure_interleaving(labels: Integers) -> float:
    """Return 0 if one value of the binary `labels` entirely precedes the other, and about 0.5 if they alternate."""
    preceding_fraction = np.cumsum(labels)[labels == 0].mean() / max(int(labels.sum()), 1)
    return float(min(preceding_fraction, 1 - preceding_fraction))


def _separates_speakers(bisection: _Bisection, cluster_count: int, options: DiarizationOptions) -> bool:
    """Return whether the two parts of `bisection` are dissimilar enough to be different speakers."""
    is_dialogue = cluster_count == 1 and _measure_interleaving(bisection.labels) >= options.min_interleaving
    threshold = options.dialogue_similarity_threshold if is_dialogue else options.similarity_threshold
    is_same_speaker = bisection.similarity > threshold
    return not is_same_speaker


def cluster_embeddings(
    embeddings: Floats, durations_ms: Integers, speaker_count: int | None, options: DiarizationOptions
) -> Floats:
    """Cluster speech regions by speaker, by repeatedly bisecting the least homogeneous cluster.

    Arguments
    ---------
    embeddings : Floats
        One unit vector for each region, in time order, of shape (regions, dimension).
    durations_ms : Integers
        Duration of each region, of shape (regions,).
    speaker_count : int or None
        Number of clusters. None bisects until no cluster contains two speakers.
    options : DiarizationOptions
        Weights and similarity thresholds.

    Returns
    -------
    Floats
        One centroid for each speaker, of shape (speakers, dimension).
    """
    is_reliable = durations_ms >= options.min_region_duration_ms
    if speaker_count and is_reliable.sum() < 2 * speaker_count:
        is_reliable[:] = True
    embeddings = embeddings[is_reliable]
    weights = np.minimum(durations_ms[is_reliable], options.full_weight_duration_ms).astype(float)

    labels: Integers = np.zeros(len(embeddings), int)
    centroids: Floats = np.ones((1, embeddings.shape[1]))
    max_cluster_count = min(speaker_count or options.max_speaker_count, len(embeddings))
    for cluster_count in range(1, max_cluster_count):
        bisection = _find_best_bisection(embeddings, weights, labels, cluster_count)
        if not bisection.labels.any():
            break
        if not speaker_count and not _separates_speakers(bisection, cluster_count, options):
            break
        labels[bisection.member_indices[bisection.labels == 1]] = cluster_count
        labels, centroids = _run_spherical_kmeans(embeddings, weights, labels)
    return centroids


def decode_speakers(regions: Sequence[IntervalMs], scores: Floats, options: DiarizationOptions) -> list[int]:
    """Find the most likely speaker of each region of one turn, with the Viterbi algorithm.

    Arguments
    ---------
    regions : Sequence[IntervalMs]
        The speech regions of the turn, in time order.
    scores : Floats
        Score of each speaker for each region, of shape (regions, speakers).
    options : DiarizationOptions
        The penalties for a speaker change.

    Returns
    -------
    list[int]
        The speaker index of each region, from 0.
    """
    speaker_count = scores.shape[1]
    change_matrix = 1 - np.eye(speaker_count)
    path_scores = scores[0]
    paths = [[speaker] for speaker in range(speaker_count)]
    for (previous_region, region), region_scores in zip(itertools.pairwise(regions), scores[1:], strict=True):
        has_gap = region[0] > previous_region[1]
        penalty = options.speaker_change_penalty if has_gap else options.contiguous_change_penalty
        transition_scores = path_scores - penalty * change_matrix
        predecessors = transition_scores.argmax(axis=1)
        paths = [[*paths[predecessor], speaker] for speaker, predecessor in enumerate(predecessors)]
        path_scores = transition_scores.max(axis=1) + region_scores
    return paths[path_scores.argmax()]
