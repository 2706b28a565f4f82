"""Transcript cleaning and word splitting, in any script."""

import unicodedata

from hypothesis import example, given, settings
from hypothesis import strategies as st

from speechbrain_ser.text import clean_transcript, split_words

LETTERS = st.characters(categories=["L"], exclude_characters="\u0130")
MARKS = st.characters(categories=["Mn", "Mc"])
WORDS = st.builds(str.__add__, LETTERS, st.text(LETTERS | MARKS, max_size=8))
TOKENS = WORDS | st.sampled_from(["j'", "qu\u2019", "l\x92", "aujourd'", "[souffle]", "{rire}", "<pause>", "\x85", ","])


@settings(max_examples=200)
@given(tokens=st.lists(TOKENS, max_size=8), separator=st.sampled_from([" ", "  ", "\n", ""]))
def test_clean_transcript_is_idempotent(tokens, separator):
    """Markers that are nested, such as "[a [b] c]", lose one level for each call, and are not generated."""
    cleaned_text = clean_transcript(separator.join(tokens))
    assert clean_transcript(cleaned_text) == cleaned_text


@settings(max_examples=200)
@given(words=st.lists(WORDS, max_size=5), separator=st.sampled_from([" ", ", ", "! ", "\u3002"]))
@example(words=["नमस्ते", "दुनिया"], separator=" ")
def test_split_words_keeps_letters_and_marks(words, separator):
    expected_words = [unicodedata.normalize("NFC", word).replace("\u0130", "i").lower() for word in words]
    assert split_words(separator.join(words)) == expected_words
