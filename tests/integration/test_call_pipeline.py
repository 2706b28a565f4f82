"""`CallPipeline` and the `analyze` command on the bundled calls."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.asr.transcriber import Transcriber
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.vad.options import VadOptions
from tests.support.common import SAMPLE_DIRECTORY, run_cli

CALL_PATH = SAMPLE_DIRECTORY / "synthetic_01.flac"
EXPECTED_COLUMNS = [
    *("ID", "wav", "call", "speaker", "role", "role_guessed", "voice", "channel", "start", "stop"),
    *("predicted", "p_anger", "p_fear", "p_neutral", "text", "note", "alert"),
]


@pytest.fixture(scope="module")
def classifier(speech_run):
    return EmotionClassifier(speech_run / "model")


def forbid_analysis(monkeypatch):
    monkeypatch.setattr(CallPipeline, "run", lambda *_: pytest.fail("A finished call was analyzed again."))


def test_vad_options_reach_the_vad_stage(classifier):
    recording = Recording(str(CALL_PATH))
    padded_segment = CallPipeline(classifier).run(recording)[1]
    unpadded_segment = CallPipeline(classifier, CallOptions(vad=VadOptions(speech_pad_ms=0))).run(recording)[1]
    assert padded_segment.duration - unpadded_segment.duration == pytest.approx(0.2)


def test_stage_can_be_replaced(classifier):
    class ConstantAsrStage:
        def run(self, turns):
            return [replace(turn, segment=replace(turn.segment, text="oui")) for turn in turns]

    pipeline = CallPipeline(classifier)
    pipeline.asr = ConstantAsrStage()
    assert {segment.text for segment in pipeline.run(Recording(str(CALL_PATH)))} == {"oui"}


def test_directory_is_indexed_and_not_reanalyzed(speech_run, tmp_path, run_cli_expecting_error, monkeypatch):
    (tmp_path / "calls").mkdir()
    shutil.copy(CALL_PATH, "calls")
    shutil.copy(SAMPLE_DIRECTORY / "synthetic_02.flac", "calls")
    soundfile.write("calls/index.wav", np.zeros(8000), 8000)
    (tmp_path / "calls/corrupted.wav").write_text("no")
    command = ("analyze", speech_run / "model", "calls", "--channels", "left", "--output_folder", "calls")
    assert "corrupted.wav" in run_cli_expecting_error(*command)

    rows = pd.read_csv("calls/synthetic_01.csv")
    assert list(rows) == EXPECTED_COLUMNS
    assert set(rows["channel"]) == {0}

    call_scores = pd.read_csv("calls/index.csv").set_index("call")["score"]
    assert len(call_scores) == 4
    assert call_scores.iloc[:3].is_monotonic_decreasing
    rows = rows.dropna(subset="predicted")
    expected_score = np.average(rows["p_anger"] + rows["p_fear"], weights=rows["stop"] - rows["start"])
    assert call_scores["synthetic_01"] == pytest.approx(expected_score, abs=1e-4)

    (tmp_path / "calls/corrupted.wav").unlink()
    forbid_analysis(monkeypatch)
    run_cli(*command, "--rank_by", "neutral")
    assert "ranked by neutral" in (tmp_path / "calls/index.html").read_text()


def test_user_file_is_not_overwritten(speech_run, tmp_path, run_cli_expecting_error):
    user_path = tmp_path / "synthetic_01.csv"
    user_path.write_text("my labels")
    message = run_cli_expecting_error("analyze", speech_run / "model", CALL_PATH, output_folder=tmp_path)
    assert user_path.name in message
    assert "`analyze`" in message
    assert user_path.read_text() == "my labels"


def test_call_is_decoded_once(fusion_run, monkeypatch):
    original_read = soundfile.SoundFile.read
    frame_counts = []

    def read_and_count(*args, **kwargs):
        block = original_read(*args, **kwargs)
        frame_counts.append(len(block))
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", read_and_count)
    monkeypatch.setattr(Transcriber, "transcribe_clips", lambda _, clips: ["oui"] * len(clips))
    monkeypatch.setenv("SPEECHBRAIN_SER_CACHE", "cache")
    run_cli("analyze", fusion_run / "model", CALL_PATH, output_folder="analysis")
    assert sum(frame_counts) == soundfile.info(CALL_PATH).frames


def test_override_and_move_need_no_reanalysis(speech_run, tmp_path, run_cli_expecting_error, monkeypatch):
    command = ("analyze", speech_run / "model", "--output_folder=analysis")
    shutil.copy(CALL_PATH, "01.flac")
    run_cli(*command, "01.flac")
    original_rows = pd.read_csv("analysis/01.csv")

    forbid_analysis(monkeypatch)
    (tmp_path / "people.csv").write_text("Call;Voice;Role;Agent\n01.flac;2;Opérateur;=A17\n", "utf-8")
    run_cli(*command, "01.flac", people="people.csv")
    (tmp_path / "moved").mkdir()
    run_cli(*command, shutil.move("01.flac", "moved"))  # without --people: the override must persist

    rows = pd.read_csv("analysis/01.csv")
    speakers = rows.groupby("voice")[["speaker", "role", "role_guessed"]].first().to_numpy().tolist()
    assert speakers == [["01 voice 1", "caller", 0], ["'=A17", "agent", 0]]
    assert set(rows["wav"]) == {str(tmp_path / "moved/01.flac")}
    assert rows["p_fear"].equals(original_rows["p_fear"])

    monkeypatch.setattr(Recording, "__init__", lambda *_: pytest.fail("The recording was opened again."))
    (tmp_path / "people.csv").write_text("call,voice,speaker\n01,3,someone\n")
    assert "row 2 fits 0 voices of 01" in run_cli_expecting_error(*command, "moved", people="people.csv")
