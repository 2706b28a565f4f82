"""CEMO's annotation scheme: fine labels, macro-classes, and the consolidation of two annotators' labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from speechbrain_ser.errors import format_suggestion

MAJOR_COLUMNS = ["coder1_major", "coder2_major"]
MINOR_COLUMNS = ["coder1_minor", "coder2_minor"]
MAJOR_VOTE_COUNT = 2
MINOR_VOTE_COUNT = 1

# English spellings, then French ones, without accents.
FINE_LABELS = {
    "fear": "anxiety, stress, fear, panic, dismay, embarrassment, "
    "anxiete, inquietude, peur, panique, desarroi, embarras",
    "anger": "impatience, annoyance, cold anger, hot anger, "
    "agacement, enervement, colere froide, colere chaude, colere",
    "sadness": "resignation, disappointment, sadness, despair, deception, tristesse, desespoir",
    "positive": "relief, interest, compassion, amusement, soulagement, interet, positif",
    "pain": "hurt, hur, douleur",
    "surprise": "surprise",
    "neutral": "neutre",
}


def _index_macro_classes() -> dict[str, str]:
    """Map each fine label, macro-class and three-letter abbreviation to its macro-class."""
    macro_classes = {}
    for macro_class, fine_labels in FINE_LABELS.items():
        for name in (macro_class, macro_class[:3], *fine_labels.split(", ")):
            macro_classes[name] = macro_class
    return macro_classes


MACRO_CLASSES = _index_macro_classes()


def parse_macro_class(label: str) -> str:
    """Convert a label to its macro-class.

    Arguments
    ---------
    label : str
        A key of `MACRO_CLASSES`, in any case and with any accents, or a mixture such as FEA/POS.

    Returns
    -------
    str
        The macro-class, the sorted macro-classes of a mixture joined by "/", or "" if `label` is empty.

    Raises
    ------
    ValueError
        If `label` is unknown.
    """
    if "/" in label:
        macro_classes = {parse_macro_class(component) for component in label.split("/")}
        return "/".join(sorted(macro_classes))
    decomposed = unicodedata.normalize("NFD", label.lower())
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    name = re.sub(r"[\s_-]+", " ", unaccented).strip()
    if name and name not in MACRO_CLASSES:
        suggestion = format_suggestion(name, MACRO_CLASSES)
        raise ValueError(f"is not a CEMO label; map it to one with label_map.{suggestion}")
    return MACRO_CLASSES.get(name, "")


def list_votes(major_labels: Sequence[str], minor_labels: Sequence[str]) -> list[str]:
    """Return the non-empty `major_labels` and `minor_labels`, each repeated by its vote count."""
    votes = [*major_labels] * MAJOR_VOTE_COUNT + [*minor_labels] * MINOR_VOTE_COUNT
    return [label for label in votes if label]


def consolidate_labels(major_labels: Sequence[str], minor_labels: Sequence[str]) -> str:
    """Return the macro-class with the most votes from `major_labels` and `minor_labels`.

    Neutral loses a tie. Any other tie is a mixture, such as "fear/positive".
    """
    vote_counts = Counter(list_votes(major_labels, minor_labels))
    max_count = max(vote_counts.values(), default=0)
    top_labels = {label for label, count in vote_counts.items() if count == max_count}
    if len(top_labels) > 1:
        top_labels.discard("neutral")
    return "/".join(sorted(top_labels))
