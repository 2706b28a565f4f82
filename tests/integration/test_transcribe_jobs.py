"""`transcribe` as Slurm jobs."""

from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.asr import table_transcription
from speechbrain_ser.asr.transcriber import Transcriber
from tests.support.common import SAMPLE_DIRECTORY, run_cli
from tests.support.submitted_jobs import load_submitted_jobs

ROW_COUNT = 7
MISSING_ROW_INDEX = 3


def write_input_table(path):
    """Write segments of distinct durations, one of which refers to a missing file."""
    rows = pd.read_csv(SAMPLE_DIRECTORY / "segments.csv").sample(ROW_COUNT, random_state=0)
    wavs = [SAMPLE_DIRECTORY / wav for wav in rows["wav"][:MISSING_ROW_INDEX]]
    wavs += ["missing.wav", *[SAMPLE_DIRECTORY / "synthetic_01.flac"] * 3]
    stops = [1.1 * index + 1 for index in range(ROW_COUNT)]
    rows.assign(wav=wavs, text="secret", start=range(ROW_COUNT), stop=stops).to_csv(path, index=False)


def test_slurm_jobs_match_single_process(read_submitted_scripts, run_cli_expecting_error, monkeypatch, capsys):
    write_input_table("rows.csv")
    monkeypatch.setattr(table_transcription, "CHUNK_CLIP_COUNT", 2)
    monkeypatch.setattr(Transcriber, "transcribe_clips", lambda _, clips: [f"secret {len(clip)}" for clip in clips])
    command = ("transcribe", "rows.csv", "--model=openai/whisper-tiny")
    expected_message = run_cli_expecting_error(*command, output="expected.csv", cache_folder="first_cache")

    run_cli(*command, output="out.csv", cache_folder="second_cache", launcher="slurm", jobs=1)
    worker, finalizer = load_submitted_jobs("jobs")
    worker()
    monkeypatch.setattr(Transcriber, "transcribe_segments", lambda *_: pytest.fail("The audio was read again."))
    with pytest.raises(SystemExit, match="1"):
        finalizer()

    assert capsys.readouterr().err == expected_message
    assert Path("out.csv").read_bytes() == Path("expected.csv").read_bytes()
    expected_texts = [f"secret {16_000 + 1600 * index}" for index in range(ROW_COUNT)]
    expected_texts[MISSING_ROW_INDEX] = ""
    assert pd.read_csv("out.csv")["asr_text"].fillna("").tolist() == expected_texts
    assert len(read_submitted_scripts()) == 2
    # No transcript may remain in the log directory or in the work queue.
    assert not any(b"secret" in path.read_bytes() for path in Path("jobs").iterdir())
    assert not list(Path("second_cache").glob("*/drafts*/*"))
