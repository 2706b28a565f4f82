"""Matching a pretrained model's classes with a dataset's labels, and the priors of the random sample."""

import pandas as pd
import pytest

from speechbrain_ser.data.class_priors import estimate_class_priors
from speechbrain_ser.data.label_matching import match_labels
from speechbrain_ser.errors import InputError

CLASSES = ["anger", "fear", "happiness", "neutral", "sadness"]


@pytest.mark.parametrize(
    ("labels", "expected_targets"),
    [
        ("colère joie neutre peur tristesse", "colère peur joie neutre tristesse"),
        ("anger fear neutral positive", "anger fear positive neutral sadness"),
        ("angry calm neutral", "angry fear happiness neutral sadness"),
        ("neutral", "anger fear happiness neutral sadness"),
        ("autre colère neutre", "colère autre autre neutre autre"),
        ("negative neutral positive", "negative negative positive neutral negative"),
        ("angst neutral wut", "- - - neutral -"),
    ],
)
def test_classes_are_matched_by_name(labels, expected_targets):
    match = match_labels(CLASSES, labels.split(), {}, keep_unlabelled=True)
    assert [target or "-" for target in match.targets.values()] == expected_targets.split()


def test_overrides_merge_and_drop_classes():
    overrides = {"anger": "stress", "fear": "stress", "happiness": None}
    match = match_labels(CLASSES, ["douleur", "neutre", "stress"], overrides, keep_unlabelled=True)
    assert match.output_labels == ["douleur", "neutre", "sadness", "stress"]
    assert match.build_matrix().tolist() == [[0] * 5, [0, 0, 0, 1, 0], [0, 0, 0, 0, 1], [0.5, 0.5, 0, 0, 0]]
    (note,) = match.list_notes()
    for expected_text in ("fear as stress", "labelled sadness", "model: happiness", "nothing: douleur"):
        assert expected_text in note


def test_unlabelled_classes_are_dropped_with_a_note():
    match = match_labels(CLASSES, ["anger", "neutral"], {}, keep_unlabelled=False)
    assert match.output_labels == ["anger", "neutral"]
    assert "fear, happiness, sadness" in match.list_notes()[0]


@pytest.mark.parametrize(("overrides", "name"), [({"feer": "anger"}, "feer"), ({"fear": "peur"}, "peur")])
def test_unknown_override_is_rejected(overrides, name):
    with pytest.raises(InputError, match=name):
        match_labels(CLASSES, ["anger", "neutral"], overrides, keep_unlabelled=False)


def test_priors_count_only_labelled_random_rows():
    labels = ["neutral"] * 9 + ["anger", "", "fear", "fear"]
    segments = pd.DataFrame({"label": labels, "sample": ["random"] * 11 + ["chosen", ""]})
    priors = estimate_class_priors(segments, ["anger", "fear", "neutral"])
    assert priors == pytest.approx({"anger": 11 / 40, "fear": 10 / 40, "neutral": 19 / 40})
    assert estimate_class_priors(segments[["label"]], ["anger", "fear", "neutral"]) is None
