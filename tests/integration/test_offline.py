"""After `fetch`, no command uses the network. The hub is a loopback server that records its requests."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from speechbrain_ser.diarization.embedding import SpeakerEncoder
from tests.support import tiny_encoders
from tests.support.common import PAPER_RECIPE, REPOSITORY_ROOT, build_arguments
from tests.support.fake_corpora import write_clip
from tests.support.fake_hub import serve_hub

# The hub client reads its environment at import, so the commands run in a subprocess, one per input line.
RUNNER_PATH = REPOSITORY_ROOT / "tests/support/offline_runner.py"


@pytest.fixture(scope="module")
def hub():
    with serve_hub() as server:
        yield server


def publish_speaker_encoder(hub, directory):
    """Serve a package with random weights in the real one's format, and return its URL and checksum."""
    checkpoint = io.BytesIO()
    torch.save({"model_state": SpeakerEncoder().state_dict()}, checkpoint, _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(directory / "package.whl", "w") as package:
        package.writestr("resemblyzer/pretrained.pt", checkpoint.getvalue())
    hub.add_commit("test/speaker", directory)
    checksum = hashlib.sha256((directory / "package.whl").read_bytes()).hexdigest()
    return f"{hub.url}/test/speaker/resolve/main/package.whl", f"sha256:{checksum}"


@pytest.fixture(scope="module")
def run_command(hub, tmp_path_factory):
    directory = tmp_path_factory.mktemp("offline")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "TRANSFORMERS_"))}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(directory / "hub"), "NO_PROXY": "127.0.0.1"}
    environment |= {"HOME": str(directory), "XDG_CACHE_HOME": str(directory / "cache")}
    command = [sys.executable, "-P", RUNNER_PATH, *publish_speaker_encoder(hub, directory)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=directory, **pipes) as runner:

        def send_command(*positional, expected_status=0, **options):
            hub.request_paths.clear()
            print(json.dumps(build_arguments(*positional, **options)), file=runner.stdin, flush=True)

            result = json.loads(runner.stdout.readline())
            assert result["status"] == expected_status, result["output"]
            return result

        yield send_command


@pytest.fixture(scope="module")
def sources(hub, encoders, tmp_path_factory):
    """Publish a commit that is not the head, a legacy checkpoint, and a Whisper without language ids."""
    directory = tmp_path_factory.mktemp("repositories")
    speech_commit = hub.add_commit("test/speech", Path(encoders["w2v2_layer"]))
    hub.add_commit("test/speech", Path(encoders["w2v2_group"]))
    shutil.copytree(encoders["flaubert"], directory / "text")
    tiny_encoders.convert_to_legacy_checkpoint(directory / "text")
    hub.add_commit("test/text", directory / "text")
    tiny_encoders.save_asr_model(directory / "asr")
    hub.add_commit("test/asr", directory / "asr")
    return {"speech_encoder": f"test/speech@{speech_commit[:7]}", "text_encoder": "test/text", "asr_model": "test/asr"}


def test_commands_run_offline_after_fetch(hub, run_command, sources, table, tmp_path):
    def run_offline(*positional, **options):
        result = run_command(*positional, **options)
        assert hub.request_paths == []
        assert result["addresses"] == []

    # With manual transcripts, only the trained model needs the ASR model and the speaker encoder.
    assert run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, **sources)["output"].count("Ready: ") == 4
    assert hub.request_paths

    run_directory = tmp_path / "run"
    settings = {"corpus": "custom", "table": table, "number_of_folds": 3, "folds": 1, "number_of_epochs": 1}
    run_offline(
        "train",
        REPOSITORY_ROOT / PAPER_RECIPE,
        **sources,
        **settings,
        transcripts="automatic",
        output_folder=run_directory,
    )
    model = run_directory / "model"
    encoder_config = json.loads((model / "encoder_1/config.json").read_text())
    assert encoder_config["feat_extract_norm"] == "layer"  # the selected commit, not the head
    assert next(iter(hub.repositories["test/speech"])) in (run_directory / "run.json").read_text()

    evaluation_table = tmp_path / "evaluation.csv"
    evaluation_table.write_text("wav,speaker,label\n0.wav,new0,anger\n1.wav,new1,neutral\n")
    for index in range(2):
        write_clip(tmp_path / f"{index}.wav", seconds=2)
    run_offline("predict", model, tmp_path / "0.wav", output=tmp_path / "predictions.csv")
    run_offline("evaluate", model, evaluation_table, output_folder=tmp_path / "evaluation")
    run_offline("analyze", model, tmp_path / "0.wav", output_folder=tmp_path / "analysis")
    run_offline("transcribe", evaluation_table, model="test/asr", output=tmp_path / "transcripts.csv")
    run_offline("export", model, output_folder=tmp_path / "onnx")
    run_offline("serve", model, port=0)
    run_offline("fetch", model)


def test_missing_file_is_requested_once(hub, run_command, sources, encoders, tmp_path):
    tiny_encoders.save_asr_model(tmp_path / "asr")
    (tmp_path / "asr/generation_config.json").unlink()
    hub.add_commit("test/fine-tuned", tmp_path / "asr")
    hub.add_commit("test/camembert", Path(encoders["camembert"]))
    options = sources | {"asr_model": "test/fine-tuned", "text_encoder": "test/camembert"}
    run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, **options)
    assert run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, **options)["addresses"] == []
    assert hub.request_paths == []


def test_partial_download_keeps_its_commit(hub, run_command, sources, tmp_path):
    tiny_encoders.save_asr_model(tmp_path / "asr")
    hub.add_commit("test/whisper", tmp_path / "asr")
    run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, modalities="speech", speech_encoder="test/whisper")
    hub.add_commit("test/whisper", tmp_path / "asr")
    options = sources | {"asr_model": "test/whisper"}
    run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, **options)
    run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, **options)
    assert hub.request_paths == []


def test_fetch_continues_after_failure(hub, run_command, sources, encoders, tmp_path):
    directory = shutil.copytree(encoders["camembert"], tmp_path / "corrupt")
    (directory / "model.safetensors").unlink()
    (directory / "pytorch_model.bin").write_bytes(b"")
    hub.add_commit("test/corrupt", directory)
    options = sources | {"speech_encoder": "test/missing", "text_encoder": "test/corrupt"}
    output = run_command("fetch", REPOSITORY_ROOT / PAPER_RECIPE, **options, expected_status=1)["output"]
    assert "speech_encoder: cannot load 'test/missing': test/missing is not a local folder" in output
    assert "text_encoder: cannot load 'test/corrupt': pytorch_model.bin is rejected" in output
    assert "Ready: test/asr" in output
    assert "Ready: the speaker encoder" in output
    assert "unreachable" not in output


def test_outage_is_reported_as_network_error(hub, run_command, monkeypatch):
    monkeypatch.setattr(hub, "is_unavailable", True)
    result = run_command(
        "fetch", REPOSITORY_ROOT / PAPER_RECIPE, modalities="speech", speech_encoder="test/new", expected_status=1
    )
    assert "it is not cached, and the hub is unreachable (HTTP status 501)" in result["output"]
