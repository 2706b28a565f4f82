"""Matching the classes of a pretrained model with the labels of a dataset, which may use other names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from speechbrain_ser.arrays import Floats
from speechbrain_ser.errors import InputError, format_suggestion

# The English and French names of each emotion, without accents. A later pattern applies only if no label matches an
# earlier one, so RAVDESS's "calm" does not take the place of its "neutral".
_PATTERNS_BY_EMOTION = {
    "anger": (r"ang|anger|angry|col|colere", r"enerve(e|ment)?|frustrat(ed|ion)|fru"),
    "fear": (r"fea|fear|fearful|afraid|scared|peur", r"anxi(ety|ous|ete)|angoisse|pani(c|que)"),
    "happiness": (r"hap|happy|happiness|joy|joyful|joie|joyeux|heureux|bonheur", r"pos|positi(ve|f)"),
    "neutral": (r"neu|neutral|neutre|neutralite", r"calme?"),
    "sadness": (r"sad|sadness|triste|tristesse",),
    "disgust": (r"dis|disgust|disgusted|degout",),
    "surprise": (r"sur|surprise|surprised|surpris",),
}
_NEGATIVE_EMOTIONS = ("anger", "fear", "sadness", "disgust")
_NEGATIVE_PATTERN = r"neg|negati(ve|f)"
_OTHER_PATTERN = r"oth|others?|autres?|emotion(al)?|non.?neutr(al|e)"


@dataclass(frozen=True)
class LabelMatch:
    """How the classes of a pretrained model continue in the model that starts from it.

    Arguments
    ---------
    dataset_labels : list[str]
        The labels that occur in the dataset.
    targets : dict[str, str | None]
        For each class of the pretrained model, in its order, the output that continues it, or None if it is dropped.
    """

    dataset_labels: list[str]
    targets: dict[str, str | None]

    @property
    def output_labels(self) -> list[str]:
        """The sorted classes of the new model."""
        return sorted({*self.dataset_labels, *filter(None, self.targets.values())})

    def build_matrix(self) -> Floats:
        """Return (output_count, class_count) weights that average the pretrained logits of each output."""
        is_target = np.array([[target == label for target in self.targets.values()] for label in self.output_labels])
        return is_target / is_target.sum(axis=1, keepdims=True).clip(min=1)

    def list_notes(self) -> list[str]:
        """Return the report's notes on every class that is renamed, unlabelled, dropped or new."""
        renamed = [f"{name} as {target}" for name, target in self.targets.items() if target not in (name, None)]
        unlabelled = [label for label in self.output_labels if label not in self.dataset_labels]
        dropped = [name for name, target in self.targets.items() if target is None]
        new = [label for label in self.dataset_labels if label not in self.targets.values()]
        names_by_template = {
            "The starting model's classes continue under these labels: {}.": renamed,
            "No segment is labelled {}. The model keeps these classes of the starting model, untested.": unlabelled,
            "The model cannot predict these classes of the starting model: {}.": dropped,
            "The starting model has no class for these labels, so they are learned from nothing: {}.": new,
        }
        notes = [template.format(", ".join(names)) for template, names in names_by_template.items() if names]
        return [f"{' '.join(notes)} The key pretrained_labels changes this."] if notes else []


def _find_label(pattern: str, labels: Sequence[str]) -> str | None:
    """Return the first of `labels` that matches `pattern` once its accents are removed."""
    for label in labels:
        if re.fullmatch(pattern, unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode()):
            return label
    return None


def _get_emotion(class_name: str) -> str | None:
    for emotion, (pattern, *_) in _PATTERNS_BY_EMOTION.items():
        if _find_label(pattern, [class_name]):
            return emotion
    return None


def _find_counterpart(class_name: str, labels: Sequence[str]) -> str | None:
    """Return the one of `labels` that names `class_name`, or else one that includes it, such as "negative"."""
    if class_name in labels:
        return class_name
    emotion = _get_emotion(class_name)
    patterns = list(_PATTERNS_BY_EMOTION.get(emotion or "", ()))
    if emotion in _NEGATIVE_EMOTIONS:
        patterns.append(_NEGATIVE_PATTERN)
    if emotion != "neutral":
        patterns.append(_OTHER_PATTERN)
    return next(filter(None, (_find_label(pattern, labels) for pattern in patterns)), None)


def match_labels(
    class_names: Sequence[str],
    dataset_labels: Sequence[str],
    overrides: Mapping[str, str | None],
    keep_unlabelled: bool,
) -> LabelMatch:
    """Decide which label continues each class of a pretrained model.

    Arguments
    ---------
    class_names : Sequence[str]
        The classes of the pretrained model.
    dataset_labels : Sequence[str]
        The labels of the dataset.
    overrides : Mapping[str, str | None]
        The key `pretrained_labels`: the label for some of `class_names`, or None to drop that class.
    keep_unlabelled : bool
        Whether a class without a counterpart stays an output, since a few labels often lack a rare class. It is still
        dropped if the dataset has emotions and none is recognized, because it could compete with its synonym.

    Returns
    -------
    LabelMatch
        The target of each class.
    """
    for name, label in overrides.items():
        if label and label not in dataset_labels and not keep_unlabelled:
            suggestion = format_suggestion(label, dataset_labels)
            raise InputError(f"pretrained_labels: no segment has the label '{label}'.{suggestion}")
        if name not in class_names:
            suggestion = format_suggestion(name, class_names)
            raise InputError(f"pretrained_labels: pretrained_model has no class '{name}'.{suggestion}")
    counterparts = {name: _find_counterpart(name, dataset_labels) for name in class_names} | dict(overrides)
    neutral_labels = {label for name, label in counterparts.items() if _get_emotion(name) == "neutral"}
    emotion_labels = set(dataset_labels) - neutral_labels
    has_known_emotions = not emotion_labels or not emotion_labels.isdisjoint(counterparts.values())
    keeps_unmatched = keep_unlabelled and has_known_emotions
    targets = {name: label or (name if keeps_unmatched else None) for name, label in counterparts.items()}
    return LabelMatch(list(dataset_labels), targets | dict(overrides))
