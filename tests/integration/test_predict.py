"""The `predict` command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

from tests.support.fake_corpora import generate_tone

pytestmark = pytest.mark.usefixtures("tones_are_speech")


def test_corrupt_file_affects_only_its_row(speech_run, run_cli_expecting_error):
    samples = generate_tone(0, 400, 1)
    soundfile.write("z.wav", samples, 16000)
    Path("corrupt.wav").write_text("not audio")
    soundfile.write("=stereo.flac", soxr.resample(np.stack([samples, samples], 1), 16000, 48000), 48000)
    soundfile.write("silent.wav", np.zeros_like(samples), 16000)
    soundfile.write("short.wav", samples[:800], 16000)

    file_names = ["z.wav", "corrupt.wav", "=stereo.flac", "silent.wav", "short.wav"]
    message = run_cli_expecting_error("predict", speech_run / "model", *file_names, output="out.csv")

    assert "corrupt.wav" in message
    predictions = pd.read_csv("out.csv", keep_default_na=False)
    assert predictions["ID"].tolist() == ["z", "corrupt", "'=stereo", "silent", "short"]
    assert predictions["predicted"].tolist() == ["fear", "", "fear", "", ""]
    assert predictions["note"].tolist()[3:] == ["silent", "too short"]
    assert "cannot be decoded" in predictions["error"][1]


def test_input_table_is_not_overwritten(speech_run, table_copy, run_cli_expecting_error):
    message = run_cli_expecting_error("predict", speech_run / "model", table_copy, output=table_copy)
    assert "overwrite an input" in message
