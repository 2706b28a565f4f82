"""`transcribe --beams` on real speech."""

import re

import pandas as pd
import pytest

from tests.support.common import get_real_data, run_cli

pytestmark = pytest.mark.real_data


def test_beam_search_writes_numbers_as_words(capsys):
    directory = get_real_data("calls")
    rows = pd.read_csv(directory / "segments.csv").dropna()
    rows["wav"] = f"{directory}/" + rows["wav"]
    rows[rows["text"].str.contains("hundred")].head(3).to_csv("rows.csv", index=False)
    run_cli("transcribe", "rows.csv", output="transcripts.csv", model="openai/whisper-tiny", language="en", beams=3)

    transcript = " ".join(pd.read_csv("transcripts.csv")["asr_text"])
    assert "hundred" in transcript
    assert not any(character.isdigit() for character in transcript)
    word_error_rate = float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1])
    assert word_error_rate < 35
