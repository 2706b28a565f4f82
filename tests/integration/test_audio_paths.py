"""soundfile opens a non-ASCII path on Windows only as `str`, and a non-UTF-8 path on Linux only as `bytes`."""

import os
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import soundfile

from speechbrain_ser.analysis.writers import write_playable_copy
from speechbrain_ser.annotation.exporters import AnnotationBatch
from speechbrain_ser.audio import recording
from tests.support.fake_corpora import write_clip


def write_audio_outputs(input_path, output_directory):
    """Run every function that passes a path to soundfile, and return the frame counts of the files written."""
    output_directory.mkdir()
    write_playable_copy(recording.Recording(str(input_path)), output_directory / "copy.flac")
    row = {"call": "call", "wav": str(input_path), "start": 0.0, "stop": 0.4, "channel": 0, "text": ""}
    segments = pd.DataFrame([row])
    batch = AnnotationBatch(segments, ["anger"], 1, output_directory, output_directory)
    assert len(batch.clips) == 1
    assert len(batch.calls) == 1
    return [recording.Recording(str(path)).frame_count for path in output_directory.rglob("*.*")]


def test_soundfile_receives_str_paths_on_windows(tmp_path, monkeypatch):
    write_clip(tmp_path / "Hélène.wav")
    path_types = set()
    original_open = soundfile.SoundFile._open

    def record_path_type(self, file, *arguments):
        path_types.add(type(file))
        return original_open(self, file, *arguments)

    monkeypatch.setattr(soundfile.SoundFile, "_open", record_path_type)
    monkeypatch.setattr(recording, "sys", SimpleNamespace(platform="win32"))
    assert write_audio_outputs(tmp_path / "Hélène.wav", tmp_path / "résultats") == [6400] * 4
    assert path_types == {str}


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms require Unicode file names")
def test_non_utf8_paths_work_on_linux(tmp_path):
    latin1_name = os.fsdecode("Hélène".encode("latin-1"))
    write_clip(tmp_path / "call.wav")
    input_path = (tmp_path / "call.wav").rename(tmp_path / f"{latin1_name}.wav")
    assert write_audio_outputs(input_path, tmp_path / latin1_name) == [6400] * 4
