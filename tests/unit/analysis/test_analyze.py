"""`analyze` from Python."""

import asyncio
import logging
import os
import signal
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
import soundfile
import torch

from speechbrain_ser import EmotionClassifier, InputError
from speechbrain_ser.analysis.analyze import analyze
from speechbrain_ser.config.settings import WorkerSettings
from tests.support.common import SAMPLE_DIRECTORY, run_cli


@pytest.fixture
def call_path():
    path = Path("calls/007.wav")
    path.parent.mkdir()
    samples, sample_rate = soundfile.read(SAMPLE_DIRECTORY / "synthetic_01.flac")
    soundfile.write(path, samples[: 6 * sample_rate], sample_rate)
    return path


def read_process_state():
    logger = logging.getLogger("speechbrain_ser")
    return dict(os.environ), torch.get_num_threads(), signal.getsignal(signal.SIGTERM), list(logger.handlers)


def test_result_holds_the_written_tables(speech_run, call_path, monkeypatch, capsys):
    monkeypatch.setattr("speechbrain_ser.inference.classifier.configure_allocator", Mock(side_effect=AssertionError))
    Path("calls/broken.wav").write_text("not audio")

    async def run_in_event_loop():
        return analyze(str(speech_run / "model"), "calls", "analysis", role_channels={"caller": 0, "agent": 1})

    capsys.readouterr()
    state = read_process_state()
    result = asyncio.run(run_in_event_loop())
    assert read_process_state() == state
    assert capsys.readouterr().out == ""

    assert result.index["call"].tolist() == ["007", "broken"]
    assert list(result.failures) == ["broken"]
    assert list(result.segments) == ["007"]
    columns = ["ID", "start", "role", "predicted", "p_anger"]
    pd.testing.assert_frame_equal(result.segments["007"][columns], pd.read_csv("analysis/007.csv")[columns])
    assert set(result.segments["007"]["role"]) == {"caller", "agent"}


def test_command_reuses_the_analysis_of_a_loaded_classifier(speech_run, call_path, capsys):
    result = analyze(EmotionClassifier(speech_run / "model"), [call_path], "analysis", channels=[0], rank_by="fear")
    assert set(result.segments["007"]["channel"]) == {0}

    run_cli("analyze", speech_run / "model", call_path, output_folder="analysis", channels="left")
    output = capsys.readouterr()
    assert "007: already analysed." in output.err
    assert output.out == "Open analysis/007.html\n"


def test_loaded_classifier_cannot_be_sent_to_workers(call_path):
    with pytest.raises(InputError, match="each worker loads the model"):
        analyze(Mock(EmotionClassifier), call_path, "analysis", workers=WorkerSettings(jobs=2))
