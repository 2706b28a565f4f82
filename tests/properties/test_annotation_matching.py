"""Matching the annotations of several annotators with arbitrary boundaries."""

import itertools
import random
from pathlib import Path

import pytest

from speechbrain_ser.annotation.matching import match_annotations
from speechbrain_ser.annotation.schema import Annotation
from speechbrain_ser.audio.segment import Segment


@pytest.fixture(params=range(20))
def annotations(request):
    """Three annotators' independent segmentations of one minute, with gaps."""
    rng = random.Random(request.param)
    annotations = []
    for annotator in "abc":
        boundaries = sorted(rng.sample(range(600), 30))
        for start, stop in itertools.pairwise(boundaries):
            if rng.random() < 0.7:
                segment = Segment("", start / 10, stop / 10)
                annotations.append(Annotation(Path(), "", rng.choice("xy"), (), segment, annotator=annotator))
    return annotations


def test_every_annotation_votes_where_it_overlaps(annotations):
    vote_ids = set()
    for match in match_annotations(annotations):
        segment = match.consensus
        for vote in match.votes.values():
            vote_ids.add(id(vote))
            assert min(segment.stop, vote.segment.stop) > max(segment.start, vote.segment.start)
    assert vote_ids == set(map(id, annotations))


def test_matching_is_independent_of_order(annotations):
    shuffled_annotations = random.Random(0).sample(annotations, len(annotations))
    assert match_annotations(shuffled_annotations) == match_annotations(annotations)
