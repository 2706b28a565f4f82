"""A command replaces only unmodified files that it wrote, and never an input. A rerun restores missing outputs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser import EmotionClassifier, InputError
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.inference import export
from speechbrain_ser.training.model_trainer import ModelTrainer
from tests.support.common import SAMPLE_DIRECTORY, build_arguments, read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table

pytestmark = pytest.mark.usefixtures("tones_are_speech", "mock_onnx_export")

RECIPE = "recipes/custom/speech/recommended.yaml"
FIRST_CALL = SAMPLE_DIRECTORY / "synthetic_01.flac"
SECOND_CALL = SAMPLE_DIRECTORY / "synthetic_02.flac"


def read_files(directory):
    """Return the content of each non-hidden file in `directory`, by path."""
    paths = [path for path in Path(directory).rglob("[!.]*") if path.is_file() and "/." not in str(path)]
    return {path: path.read_bytes() for path in paths}


def fail_test(*arguments, **options):
    pytest.fail("the command started a computation that it should have skipped")


@pytest.fixture(scope="module")
def commands(speech_run, table, tiny_overrides, tmp_path_factory):
    """Return the arguments of each command, with outputs in the directory `out`."""
    model_directory = speech_run / "model"
    overrides = build_arguments(**tiny_overrides)
    held_out_table = write_held_out_table(tmp_path_factory.mktemp("outputs") / "held_out")
    return {
        "train": ["train", RECIPE, *overrides, "--output_folder=out"],
        "prepare": ["prepare", RECIPE, *overrides, "--output_folder=out"],
        "predict": ["predict", model_directory, table, "--output=out/a.csv"],
        "transcribe": ["transcribe", table, "--output=out/a.csv", "--model=openai/whisper-tiny"],
        "evaluate": ["evaluate", model_directory, held_out_table, "--output_folder=out"],
        "analyze": ["analyze", model_directory, FIRST_CALL, SECOND_CALL, "--output_folder=out"],
        "export": ["export", model_directory, "--output_folder=out"],
        "reproduce": ["reproduce", "custom", *overrides, "--experiments", "speech/recommended", "--results_folder=out"],
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train", "hyperparams.yaml"),
        ("train", "report.html"),
        ("train", "manifests/notes.txt"),
        ("train", "fold_2/log.txt"),
        ("prepare", "hyperparams.yaml"),
        ("prepare", "corpus.md"),
        ("predict", "a.csv"),
        ("transcribe", "a.csv"),
        ("analyze", "index.html"),
        ("analyze", "synthetic_02.json"),
        ("analyze", "page_audio/synthetic_02.flac"),
        ("evaluate", "metrics.json"),
        ("export", "README.md"),
        ("reproduce", "tables/custom/study.csv"),
    ],
)
def test_user_file_stops_command_early(commands, command, name, run_cli_expecting_error, monkeypatch):
    if command == "analyze":  # it loads the model first, whose fingerprint determines the outputs
        monkeypatch.setattr(Recording, "__init__", fail_test)
    else:
        monkeypatch.setattr(EmotionClassifier, "__init__", fail_test)
    monkeypatch.setattr(export, "restore_model", fail_test)
    monkeypatch.setattr(ModelTrainer, "__init__", fail_test)
    user_file = Path("out", name)
    user_file.parent.mkdir(parents=True)
    user_file.write_text("user content")
    assert Path(name).parts[0] in run_cli_expecting_error(*commands[command])
    assert read_files("out") == {user_file: b"user content"}


@pytest.mark.parametrize(
    ("command", "name"),
    [("prepare", "corpus.md"), ("predict", "a.csv"), ("evaluate", "predictions.csv"), ("export", "example.py")],
)
def test_rerun_replaces_only_unmodified_output(commands, command, name, run_cli_expecting_error):
    run_cli(*commands[command])
    run_cli(*commands[command])
    Path("out", name).write_text("user content")
    assert "was changed after" in run_cli_expecting_error(*commands[command])
    assert Path("out", name).read_text() == "user content"


def test_evaluate_keeps_input_table(speech_run, table, run_cli_expecting_error):
    segments = pd.read_csv(table)
    segments["wav"] = [table.parent / wav for wav in segments["wav"]]
    segments.to_csv("predictions.csv", index=False)
    message = run_cli_expecting_error("evaluate", speech_run / "model", "predictions.csv", output_folder=".")
    assert "overwrite an input" in message


def test_predict_keeps_output_used_as_input(speech_run, table, run_cli_expecting_error):
    run_cli("predict", speech_run / "model", table, output="a.csv")
    assert "overwrite an input" in run_cli_expecting_error("predict", speech_run / "model", "a.csv", output="a.csv")


def test_predict_keeps_output_of_train(speech_run, table, run_cli_expecting_error):
    message = run_cli_expecting_error("predict", speech_run / "model", table, output=speech_run / "predictions.csv")
    assert "is not from `predict`" in message


def test_train_restores_only_missing_outputs(commands):
    run_cli(*commands["train"])
    Path("out/corpus.md").write_text("user content")
    original_files = read_files("out")
    for name in ("report.html", "manifests/fold_2/test.csv", "model/trained.safetensors", "fold_2/predictions.csv"):
        path = Path("out", name)
        path.unlink()
        run_cli(*commands["train"])
        assert read_files("out").keys() == original_files.keys()
        if name != "report.html":
            assert path.read_bytes() == original_files[path]
    assert Path("out/corpus.md").read_text() == "user content"


@pytest.fixture(scope="module")
def two_call_analysis(speech_run, tmp_path_factory):
    """Analyze two different calls with the same file name, in separate commands, and return the output directory."""
    directory = tmp_path_factory.mktemp("analysis")
    renamed_call = directory / "other" / FIRST_CALL.name
    renamed_call.parent.mkdir()
    shutil.copy(SECOND_CALL, renamed_call)
    run_cli("analyze", speech_run / "model", FIRST_CALL, output_folder=directory / "out")
    run_cli("analyze", speech_run / "model", renamed_call.parent, output_folder=directory / "out")
    return directory / "out"


def test_index_keeps_earlier_calls(two_call_analysis):
    first_name, second_name = sorted(pd.read_csv(two_call_analysis / "index.csv")["call"])
    assert first_name == "synthetic_01"
    assert second_name.startswith("synthetic_01-")


def test_analyze_restores_missing_outputs(two_call_analysis, speech_run, monkeypatch):
    original_files = read_files(two_call_analysis)
    for name in ("synthetic_01.csv", "synthetic_01.html", "synthetic_01.TextGrid", "page_audio/synthetic_01.flac"):
        (two_call_analysis / name).unlink()
    monkeypatch.setattr(EmotionClassifier, "classify_utterances", fail_test)
    run_cli("analyze", speech_run / "model", FIRST_CALL, output_folder=two_call_analysis)
    assert read_files(two_call_analysis) == original_files


def test_cache_clear_keeps_user_directories(table):
    for name in ("features-v1", "features-v2", "checks-v2"):
        Path("cache", name).mkdir(parents=True)
        Path("cache", name, "notes.txt").write_text("user content")
    user_files = read_files("cache")
    run_cli("prepare", RECIPE, table=table, cache_folder="cache")
    assert len(read_files("cache")) > len(user_files)
    run_cli("cache", "clear", cache_folder="cache")
    assert read_files("cache") == user_files


@pytest.mark.parametrize("name", ["frozen.safetensors", "trained.safetensors"])
def test_checksum_detects_flipped_bit(speech_run, name):
    path = shutil.copytree(speech_run / "model", Path("model")) / name
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{name} does not match its checksum"):
        EmotionClassifier("model")


def test_report_omits_speaker_ids(speech_run):
    report = (speech_run / "report.html").read_text()
    assert "person1" in read_metrics(speech_run)["by_speaker"]
    assert "By speaker" in report
    assert "person" not in report
