"""Transcript normalization, word splitting and word error rate (WER)."""

import pytest

from speechbrain_ser.text import clean_transcript, compute_word_error_rate, split_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("et j' ai appelé [souffle] le  médecin", "et j'ai appelé le médecin"),
        ("Qu\u2019 il <unk> vienne {fw}", "Qu'il vienne"),
        ("[LAUGHTER]", ""),
        ("the kids' room costs $5, 2 < 3 > 1", "the kids' room costs $5, 2 < 3 > 1"),
        ("It\x92s\x85", "It's..."),
    ],
)
def test_clean_transcript(text, expected):
    assert clean_transcript(text) == expected


def test_wer_ignores_markers_and_punctuation():
    references = ["J' ai mal, ici [noise]", "[noise]", "oui"]
    hypotheses = ["j'ai mal là", "merci", ""]
    assert compute_word_error_rate(references, hypotheses) == 50


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("আমার সাহায্য দরকার", ["আমার", "সাহায্য", "দরকার"]),
        ("வணக்கம், உலகம்", ["வணக்கம்", "உலகம்"]),
        ("مَرْحَبًا بِكَ", ["مَرْحَبًا", "بِكَ"]),
        ("می\u200cروم", ["میروم"]),
        ("\u0130yi E\u0301te\u0301 \u2764\ufe0f", ["iyi", "été"]),
        ("Le 15, à_côté [bruit]", ["le", "15", "à", "côté"]),
    ],
)
def test_words_keep_combining_marks_and_digits(text, expected):
    assert split_words(text) == expected


@pytest.mark.parametrize(
    ("reference_text", "hypothesis", "expected"),
    [
        ("मुझे मदद चाहिए", "मुझी मदद चाहिए", 100 / 3),
        ("il a 25 ans", "il a 52 ans", 25),
        ("il a 25 ans", "Il a 25 ans.", 0),
        ("il a 25 ans", "il a vingt-cinq ans", 50),
    ],
)
def test_wer_counts_combining_marks_and_digits(reference_text, hypothesis, expected):
    assert compute_word_error_rate([reference_text], [hypothesis]) == pytest.approx(expected)
