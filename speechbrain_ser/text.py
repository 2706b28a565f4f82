"""Transcript normalization and word error rate, shared by every corpus and by inference."""

import re
import unicodedata
from collections.abc import Sequence

_MARKER_PATTERN = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}|</?[^\W\d][^<>]*>")
_SPLIT_ELISION_PATTERN = re.compile(
    r"(?<![\w'])((?:jusqu|lorsqu|puisqu|quelqu|aujourd|qu|[cdjlmnst])') +(?=\w)", re.IGNORECASE
)
# Typographic apostrophes, and Windows-1252 punctuation that was decoded as Latin-1.
_PUNCTUATION_TABLE = str.maketrans(
    {"\u2019": "'", "\x91": "'", "\x92": "'", "\x93": '"', "\x94": '"', "\x85": "...", "\x96": "-", "\x97": "-"}
)
# The soft hyphen, the zero-width non-joiner and the zero-width joiner occur inside words, and only affect rendering.
_INVISIBLE_CHARACTER_TABLE = str.maketrans("", "", "\u00ad\u200c\u200d")


def clean_transcript(text: str) -> str:
    """Drop the [], {} and <> markers in `text`, and rejoin French elisions: "[souffle] j' ai" becomes "j'ai"."""
    text = unicodedata.normalize("NFC", text).translate(_PUNCTUATION_TABLE)
    text = _MARKER_PATTERN.sub(" ", text)
    text = " ".join(text.split())
    return _SPLIT_ELISION_PATTERN.sub(r"\1", text)


def split_words(text: str) -> list[str]:
    """Split a transcript into lower-case words without punctuation, for counting and for WER.

    Arguments
    ---------
    text : str
        A transcript in any script. Its markers are dropped, as in `clean_transcript`.

    Returns
    -------
    list[str]
        The runs of letters, digits and apostrophes, with their combining marks. Numbers stay as they are written, so
        "25" and "vingt-cinq" are different words.
    """
    # lower() alone would add a combining dot to the Turkish U+0130.
    lower_case_text = clean_transcript(text).replace("\u0130", "i").lower()
    characters = [" "]
    for character in lower_case_text.translate(_INVISIBLE_CHARACTER_TABLE):
        is_attached_mark = unicodedata.category(character).startswith("M") and characters[-1] != " "
        is_word_character = character.isalnum() or character == "'" or is_attached_mark
        characters.append(character if is_word_character else " ")
    return "".join(characters).split()


def compute_word_error_rate(references: Sequence[str], hypotheses: Sequence[str]) -> float | None:
    """Return the WER of `hypotheses` in percent, over the `references` that have words, or None if none has."""
    import jiwer

    normalized_references = []
    normalized_hypotheses = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        reference_words = split_words(reference)
        if reference_words:
            normalized_references.append(" ".join(reference_words))
            normalized_hypotheses.append(" ".join(split_words(hypothesis)))
    if not normalized_references:
        return None
    return 100 * jiwer.wer(normalized_references, normalized_hypotheses)
