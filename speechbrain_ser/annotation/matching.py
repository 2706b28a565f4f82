"""Match the overlapping annotations of several annotators on one channel to common segments."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from speechbrain_ser.annotation.schema import Annotation
from speechbrain_ser.annotation.selection import compute_overlaps
from speechbrain_ser.audio.segment import Segment

# A shorter remainder between other annotators' segments is treated as an imprecise boundary, not as a segment.
MIN_REMAINDER_SECONDS = 1.0
CONFLICT_ERROR = "the same annotator assigned two labels to this segment"


@dataclass
class MatchedSegment:
    """A segment with at most one annotation from each annotator.

    Attributes
    ----------
    anchor : Segment
        The interval that later annotations are compared with.
    votes : dict[str, Annotation]
        The annotation that covers the segment, by annotator.
    exclusive_annotations : list[Annotation]
        The annotations that match this segment and no other. They determine its boundaries.
    """

    anchor: Segment
    votes: dict[str, Annotation] = field(default_factory=dict)
    exclusive_annotations: list[Annotation] = field(default_factory=list)

    @property
    def consensus(self) -> Segment:
        """The segment with the median boundaries of `exclusive_annotations`, rounded to milliseconds."""
        segments = [annotation.segment for annotation in self.exclusive_annotations] or [self.anchor]
        start = statistics.median(segment.start for segment in segments)
        stop = statistics.median(segment.stop for segment in segments)
        return Segment(self.anchor.wav, round(start, 3), round(stop, 3), self.anchor.channel)

    def accepts_role(self, role: str) -> bool:
        """Return whether `role` is compatible with the votes. A caller and an agent may overlap on one channel."""
        roles = {role, *(vote.segment.role for vote in self.votes.values())}
        return len(roles - {""}) < 2


def _iterate_remainders(annotation: Annotation, matches: Sequence[MatchedSegment]) -> Iterator[MatchedSegment]:
    """Yield the parts of `annotation` that lie outside `matches`."""
    segment = annotation.segment
    intervals = sorted((match.anchor.start, match.anchor.stop) for match in matches)
    position = segment.start
    for start, stop in [*intervals, (segment.stop, segment.stop)]:
        if start - position >= MIN_REMAINDER_SECONDS:
            yield MatchedSegment(replace(segment, start=position, stop=start), {annotation.annotator: annotation})
        position = max(position, stop)


def _add_vote(annotation: Annotation, candidates: Sequence[tuple[MatchedSegment, float]]) -> list[MatchedSegment]:
    """Add `annotation` to the `candidates`, each paired with its overlap in seconds. Return any new segments."""
    annotator = annotation.annotator
    half_duration = annotation.segment.duration / 2
    for match, overlap in candidates:
        if overlap > half_duration and annotator in match.votes:
            duplicate = match.votes[annotator]
            if duplicate.label != annotation.label:
                annotation.error = CONFLICT_ERROR
                duplicate.error = CONFLICT_ERROR
            return []

    candidates = [(match, overlap) for match, overlap in candidates if annotator not in match.votes]
    if not candidates:
        return [MatchedSegment(annotation.segment, {annotator: annotation}, [annotation])]
    matches = [match for match, _ in candidates]
    for match in matches:
        match.votes[annotator] = annotation
    if np.sum([overlap for _, overlap in candidates]) < half_duration:
        return list(_iterate_remainders(annotation, matches))
    if len(matches) == 1:
        matches[0].exclusive_annotations.append(annotation)
    return []


def _get_sort_key(annotation: Annotation) -> tuple[float, float, str]:
    return annotation.segment.duration, annotation.segment.start, annotation.annotator


def match_annotations(annotations: Sequence[Annotation]) -> list[MatchedSegment]:
    """Group the `annotations` of one channel into segments, independently of their order.

    Annotations are processed from shortest to longest, and each votes on every segment of which it covers at least
    half. Where one annotator splits an interval and another does not, each part is therefore a segment. Conflicting
    annotations by one annotator get an `error` and do not vote.
    """
    matches: list[MatchedSegment] = []
    starts = np.empty(0)
    stops = np.empty(0)
    for annotation in sorted(annotations, key=_get_sort_key):
        overlaps = compute_overlaps(annotation.segment, starts, stops)
        candidates = [
            (matches[index], overlaps[index])
            for index in np.flatnonzero(overlaps >= (stops - starts) / 2)
            if matches[index].accepts_role(annotation.segment.role)
        ]
        new_matches = _add_vote(annotation, candidates)
        matches += new_matches
        starts = np.append(starts, [match.anchor.start for match in new_matches])
        stops = np.append(stops, [match.anchor.stop for match in new_matches])
    for match in matches:
        match.votes = {annotator: vote for annotator, vote in match.votes.items() if not vote.error}
    return [match for match in matches if match.votes]
