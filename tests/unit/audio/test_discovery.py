"""Finding audio files in a directory tree."""

import logging

import pytest

from speechbrain_ser.audio.discovery import find_audio_files


@pytest.fixture
def call_directory(tmp_path):
    for name in ("calls/a.wav", "calls/b.xyz", "calls/._a.wav", "calls/page_audio/a.flac", "other/c.amr"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "calls/linked").symlink_to(tmp_path / "other")
    (tmp_path / "other/cycle").symlink_to(tmp_path / "calls")
    return tmp_path / "calls"


def test_follows_each_link_once(call_directory):
    assert [path.name for path in find_audio_files(call_directory)] == ["a.wav", "c.amr"]


def test_logs_skipped_paths(call_directory, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("speechbrain_ser"), "propagate", True)
    find_audio_files(call_directory, log_skipped=True)
    assert "skipped 2" in caplog.text
    assert "b.xyz" in caplog.text
    assert "page_audio" in caplog.text
