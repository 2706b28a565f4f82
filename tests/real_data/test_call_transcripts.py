"""ASR and the `transcribe` command on real telephone calls."""

from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.asr.transcriber import Transcriber
from speechbrain_ser.asr.whisper_decoder import WhisperDecoder
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from tests.support.common import get_real_data, run_cli

pytestmark = pytest.mark.real_data

ASR_MODEL = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def segments():
    calls_directory = get_real_data("calls")
    table = pd.read_csv(calls_directory / "segments.csv")
    return table.assign(wav=[str(calls_directory / relative_path) for relative_path in table["wav"]])


def read_clips(segments):
    return [read_audio(Segment(row.wav, row.start, row.stop, row.channel)) for row in segments.itertuples()]


@pytest.fixture(scope="module")
def transcriber():
    return Transcriber(ASR_MODEL, "en", "cpu", "fp32", "asr_model")


@pytest.fixture(scope="module")
def number_clips(segments):
    complete_segments = segments.dropna()
    return read_clips(complete_segments[complete_segments["text"].str.contains("hundred")].head(3))


@pytest.fixture(scope="module")
def number_transcripts(transcriber, number_clips):
    return transcriber.transcribe_clips(number_clips)


def test_one_word_is_distinguished_from_noise(segments):
    short_segments = segments[segments["text"].isin(["[noise]", "yes"])]
    assert set(short_segments["text"]) == {"[noise]", "yes"}
    transcripts = Transcriber(ASR_MODEL, "en", "cpu", "auto", "asr_model").transcribe_clips(read_clips(short_segments))
    assert [bool(transcript) for transcript in transcripts] == (short_segments["text"] == "yes").tolist()


def test_transcript_is_independent_of_batch(transcriber, number_clips, number_transcripts):
    assert number_transcripts == [transcriber.transcribe_clips([clip])[0] for clip in number_clips]


def test_numbers_are_spelled_out(number_transcripts):
    text = " ".join(number_transcripts)
    assert "hundred" in text
    assert not any(character.isdigit() for character in text)


def test_transcribe_resumes_from_its_output(segments, capsys, monkeypatch):
    segments.head(3).to_csv("table.csv", index=False)
    run_cli("transcribe", "table.csv", output="out/first.csv", model=ASR_MODEL, precision="fp32")
    assert "can i help" in pd.read_csv("out/first.csv")["asr_text"][2].lower()
    assert "WER" in capsys.readouterr().out

    monkeypatch.setattr(WhisperDecoder, "transcribe_windows", lambda *_: pytest.fail("ASR ran for a cached segment"))
    run_cli("transcribe", "out/first.csv", output="out/second.csv", model=ASR_MODEL, precision="fp32")
    assert Path("out/first.csv").read_text() == Path("out/second.csv").read_text()
