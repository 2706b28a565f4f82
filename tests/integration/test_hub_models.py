"""`MODEL` as a hub id. The hub is a loopback server."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import pytest

from speechbrain_ser import EmotionClassifier, InputError
from speechbrain_ser.config.model_source import get_model_name, resolve_model_directory
from tests.support.common import run_cli
from tests.support.fake_hub import API_ROUTE, HubRequestHandler, serve_hub


class ListingRequestHandler(HubRequestHandler):
    """Also lists the files of a commit, which a snapshot download needs."""

    def write_response(self, status_code, body=b"", headers=None):
        route = API_ROUTE.fullmatch(urlsplit(self.path).path)
        if status_code == 200 and route and route["action"] == "tree":
            snapshots = self.server.repositories[route["name"]]
            prefix = route["revision"].removeprefix("main")
            directory = next(snapshots[commit] for commit in reversed(snapshots) if commit.startswith(prefix))
            entries = [
                {"type": "file", "path": str(path.relative_to(directory)), "size": path.stat().st_size, "oid": "0"}
                for path in directory.rglob("*")
                if path.is_file()
            ]
            body = json.dumps(entries).encode()
        super().write_response(status_code, body, headers)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve_hub() as server:
        server.RequestHandlerClass = ListingRequestHandler
        constants = huggingface_hub.constants
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub_cache"))
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)  # too long for the client's selector
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


def write_repository(directory, *file_names):
    for file_name in file_names:
        (directory / file_name).parent.mkdir(parents=True, exist_ok=True)
        (directory / file_name).write_text(f"{directory.name} {file_name}")
    return directory


def test_hub_model_predicts_like_its_directory_and_then_needs_no_network(hub, speech_run, table, tones_are_speech):
    commit = hub.add_commit("lab/emotion", speech_run / "model")
    run_cli("predict", speech_run / "model", table, output="local.csv")
    run_cli("predict", "lab/emotion", table, output="hub.csv")
    assert Path("hub.csv").read_text() == Path("local.csv").read_text()

    hub.request_paths.clear()
    classifier = EmotionClassifier.from_hparams(source="lab/emotion")
    assert hub.request_paths == []
    assert classifier.fingerprint == EmotionClassifier(speech_run / "model").fingerprint
    assert get_model_name(classifier.model_directory) == f"lab/emotion@{commit}"


def test_revision_selects_a_commit_and_a_partial_download_is_completed(hub, tmp_path):
    commit = hub.add_commit("lab/emotion", write_repository(tmp_path / "old", "model.json", "encoder_1/config.json"))
    hub.add_commit("lab/emotion", write_repository(tmp_path / "new", "model.json"))
    source = f"lab/emotion@{commit[:7]}"
    shutil.rmtree(resolve_model_directory(source) / "encoder_1")
    assert (resolve_model_directory(source) / "encoder_1/config.json").read_text() == "old encoder_1/config.json"
    assert (resolve_model_directory("lab/emotion") / "model.json").read_text() == "new model.json"

    hub.is_unavailable = True
    assert (resolve_model_directory(source) / "model.json").read_text() == "old model.json"


@pytest.mark.parametrize("weight_files", [["pytorch_model.bin"], ["model.safetensors", "pytorch_model.bin"]])
def test_only_one_copy_of_the_weights_is_downloaded(hub, tmp_path, weight_files):
    unused_files = ["training_args.bin", "checkpoint-500/model.safetensors", "onnx/model.onnx"]
    hub.add_commit("lab/emotion", write_repository(tmp_path / "files", "config.json", *weight_files, *unused_files))
    directory = resolve_model_directory("lab/emotion")
    assert sorted(path.name for path in directory.rglob("*")) == ["config.json", weight_files[0]]


@pytest.mark.parametrize("source", ["results/modle", "./reslts/model", "results/model/x", Path("reslts/model")])
def test_mistyped_path_is_reported_without_a_request(hub, source, run_cli_expecting_error):
    Path("results/model").mkdir(parents=True)
    with pytest.raises(InputError, match=f"directory {Path(source)} does not exist"):
        resolve_model_directory(source)
    assert "Did you mean 'results/model'?" in run_cli_expecting_error("export", "results/modle", output_folder="out")
    assert hub.request_paths == []


def test_download_errors_name_their_cause(hub, tmp_path):
    Path("results/model").mkdir(parents=True)
    hub.add_commit("lab/other", write_repository(tmp_path / "files", "hyperparams.yaml"))
    with pytest.raises(InputError, match=r"does not exist. Did you mean 'results/model'\? The hub has no public"):
        resolve_model_directory("reslts/model")
    with pytest.raises(InputError, match=r"neither model\.json nor config\.json"):
        resolve_model_directory("lab/other")
    with pytest.raises(InputError, match="no revision 'v2'"):
        resolve_model_directory("lab/other@v2")
    hub.is_unavailable = True
    with pytest.raises(InputError, match=r"does not exist.*download failed.*fetch lab/other"):
        resolve_model_directory("lab/other")
