"""Downloading a corpus, from a loopback server."""

import functools
import hashlib
import http.server
import shutil
import threading
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from speechbrain_ser.corpora import download
from tests.support import fake_corpora
from tests.support.common import run_cli


@dataclass
class ServedArchive:
    path: Path
    checksum: str
    url: str = ""
    user_agents: list[str] = field(default_factory=list)


@pytest.fixture
def serve_archive(tmp_path):
    """Return a function that zips a directory and serves the archive on a loopback port."""
    servers = []

    def serve_directory(source_directory):
        path = Path(shutil.make_archive(tmp_path / "served/corpus", "zip", source_directory))
        archive = ServedArchive(path, "md5:" + hashlib.md5(path.read_bytes()).hexdigest())

        class RecordingHandler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                archive.user_agents.append(self.headers["User-Agent"])
                super().do_GET()

        server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(RecordingHandler, directory=path.parent))
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        servers.append(server)
        archive.url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        return archive

    yield serve_directory
    for server in servers:
        server.shutdown()
        server.server_close()


def build_prepare_command(corpus_name):
    return ["prepare", f"recipes/{corpus_name}/speech/recommended.yaml", "--download", "true", "--data_folder", "data"]


def count_wav_files(directory):
    return len(list(Path(directory).rglob("*.wav")))


@pytest.mark.parametrize("corpus_name", ["EmoDB", "RAVDESS"])
def test_archive_has_https_url_and_checksum(corpus_name):
    url, checksum = download.ARCHIVES[corpus_name]
    assert url.startswith("https://")
    assert checksum.startswith("md5:")


def test_download_sends_custom_user_agent(serve_archive, monkeypatch):
    fake_corpora.write_emodb(Path("source/emodb"))
    archive = serve_archive("source")
    monkeypatch.setitem(download.ARCHIVES, "EmoDB", (archive.url, archive.checksum))
    run_cli(*build_prepare_command("EmoDB"))
    assert archive.user_agents == ["speechbrain-ser"]
    assert count_wav_files("data") == count_wav_files("source")


def test_download_verifies_checksum_and_runs_once(serve_archive, monkeypatch, run_cli_expecting_error):
    fake_corpora.write_ravdess(Path("source"))
    archive = serve_archive("source")
    command = build_prepare_command("RAVDESS")
    monkeypatch.setitem(download.ARCHIVES, "RAVDESS", (archive.url, "md5:" + "0" * 32))
    assert "Cannot fetch RAVDESS" in run_cli_expecting_error(*command)
    assert not any(Path("data").iterdir())

    monkeypatch.setitem(download.ARCHIVES, "RAVDESS", (archive.url, archive.checksum))
    run_cli(*command)
    archive.path.unlink()
    run_cli(*command)
    assert count_wav_files("data") == 48
