"""Groups of emotion labels, recognized by name in English and French."""

import re

_NEUTRAL_PATTERN = re.compile(r"neu|neutr.*")
_CALM_PATTERN = re.compile(r"calm.*")
_POSITIVE_PATTERN = re.compile(r"pos|positi.*|hap|happ(y|iness)|joy|joie|satisfied")


def is_neutral_label(label: str) -> bool:
    """Return whether `label` names the neutral class."""
    return bool(_NEUTRAL_PATTERN.fullmatch(label))


def is_emotional_label(label: str) -> bool:
    """Return whether `label` is neither neutral nor calm. RAVDESS has both as separate classes."""
    return not is_neutral_label(label) and not _CALM_PATTERN.fullmatch(label)


def is_negative_label(label: str) -> bool:
    """Return whether `label` is emotional and does not name a positive emotion."""
    return is_emotional_label(label) and not _POSITIVE_PATTERN.fullmatch(label)
