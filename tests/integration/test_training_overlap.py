"""`evaluate` and `alerts` reject audio that the model was trained on."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser.data.training_digests import TRAINING_DIGESTS_FILE
from tests.support.common import SAMPLE_DIRECTORY, read_metrics, run_cli
from tests.support.fake_corpora import generate_tone, write_rows
from tests.support.held_out_corpus import write_held_out_table
from tests.support.inference_guard import forbid_inference
from tests.support.prepared_datasets import SPEECH_RECIPE, TEXT_RECIPE

CALIBRATION_CALLS = sorted(SAMPLE_DIRECTORY.glob("*.flac"))[:4]


@pytest.fixture(scope="module")
def call_table(tmp_path_factory):
    """Three stereo calls. Channel 0 holds four speakers, and channel 1 is unlabelled."""
    directory = tmp_path_factory.mktemp("calls")
    rows = []
    for call in range(3):
        channels = [generate_tone((call, index), pitch=200 + 130 * index, seconds=10) for index in range(2)]
        soundfile.write(directory / f"{call}.wav", np.stack(channels, axis=1), 16000)
        for start, (speaker, label) in enumerate(itertools.product(range(4), ["anger", "neutral"])):
            location = {"wav": f"{call}.wav", "channel": 0, "start": start + 1 / 3, "stop": start + 1.1}
            rows.append(location | {"speaker": f"{call} {speaker}", "label": label, "text": label})
    return write_rows(directory / "table.csv", rows)


@pytest.fixture(scope="module")
def call_run(tiny_overrides, call_table, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("runs") / "calls"
    run_cli("train", SPEECH_RECIPE, **tiny_overrides | {"table": call_table}, output_folder=output_directory)
    return output_directory


@pytest.fixture
def capture_evaluate_error(run_cli_expecting_error):
    """Return a function that evaluates a model on a table, requires a failure, and returns its message."""

    def run_evaluate(model_directory, table_path):
        return run_cli_expecting_error("evaluate", model_directory, table_path, output_folder="rejected")

    return run_evaluate


def run_evaluation(model_directory, table_path):
    """Evaluate `model_directory` on `table_path` into `out`, and return the metrics."""
    run_cli("evaluate", model_directory, table_path, output_folder="out")
    return read_metrics(Path("out"))


def write_segment_table(wav, channel):
    """Write a table with one segment of `channel` in `wav`, at times that no training segment has."""
    row = {"wav": wav, "channel": channel, "start": 8.5, "stop": 9.5, "speaker": "new", "label": "anger"}
    return write_rows(Path("segment.csv"), [row])


def read_training_digests(model_directory):
    return json.loads((model_directory / TRAINING_DIGESTS_FILE).read_text())["training_audio"]


def test_renamed_copies_are_rejected(speech_run, table_copy, capture_evaluate_error, monkeypatch):
    forbid_inference(monkeypatch)
    for clip_path in list(table_copy.parent.glob("clips/*.wav")):
        samples, sample_rate = soundfile.read(clip_path, dtype="int16")
        soundfile.write(clip_path.with_name(f"copy_{clip_path.stem}.flac"), samples, sample_rate)
    table_copy.write_text(table_copy.read_text().replace("clips/", "clips/copy_").replace(".wav", ".flac"))
    message = capture_evaluate_error(speech_run / "model", table_copy)
    assert "36 of 36 segments overlap" in message
    assert "row 2: the model was trained on this segment" in message


def test_fold_model_accepts_only_its_test_split(call_run, capture_evaluate_error):
    model_directory = call_run / "fold_1/model"
    manifest_directory = call_run / "manifests/fold_1"
    test_files = set(pd.read_csv(manifest_directory / "test.csv")["wav"])
    assert not test_files.isdisjoint(pd.read_csv(manifest_directory / "train.csv")["wav"])
    metrics = run_evaluation(model_directory, manifest_directory / "test.csv")
    assert metrics["protocol"].startswith("checked for exact copies")
    for split in ("train", "valid"):
        assert "trained on this segment" in capture_evaluate_error(model_directory, manifest_directory / f"{split}.csv")


def test_new_times_on_training_channel_fail(call_run, call_table, capture_evaluate_error):
    samples, sample_rate = soundfile.read(call_table.with_name("0.wav"), dtype="int16")
    soundfile.write("swapped.flac", samples[:, ::-1], sample_rate)
    soundfile.write("left.wav", samples[:, 0], sample_rate)
    for wav, channel in [("swapped.flac", 1), ("swapped.flac", "mix"), ("left.wav", "")]:
        message = capture_evaluate_error(call_run / "model", write_segment_table(wav, channel))
        assert "row 2: the model was trained on this recording channel" in message
    assert run_evaluation(call_run / "model", write_segment_table("swapped.flac", 0))["segments"] == 1


def test_alerts_rejects_training_channels(call_run, call_table, run_cli_expecting_error, monkeypatch):
    model_directory = call_run / "model"
    shutil.copyfile(call_table.with_name("1.wav"), "renamed.wav")
    run_cli("alerts", model_directory, *CALIBRATION_CALLS, per_hour=200, output_folder="calibrated")
    assert (
        Path("calibrated", TRAINING_DIGESTS_FILE).read_bytes() == (model_directory / TRAINING_DIGESTS_FILE).read_bytes()
    )

    # Channel 1 passes the overlap check, and fails later for its lack of speech.
    options = {"per_hour": 200, "output_folder": "out"}
    assert "too few" in run_cli_expecting_error("alerts", model_directory, "renamed.wav", channels=1, **options)
    forbid_inference(monkeypatch)
    message = run_cli_expecting_error("alerts", "calibrated", *CALIBRATION_CALLS, "renamed.wav", **options)
    assert f"was trained on {Path('renamed.wav').resolve()}" in message


def test_ensemble_and_members_have_digests(tiny_overrides, speech_run, table, capture_evaluate_error):
    members = f"[{speech_run}, {speech_run}]"
    run_cli("train", SPEECH_RECIPE, **tiny_overrides, ensemble_runs=members, output_folder="run")
    for model_directory in ("run/model", "run/model/member_2", "run/fold_1/model"):
        assert "segments overlap" in capture_evaluate_error(model_directory, table)
    run_evaluation("run/fold_1/model", "run/manifests/fold_1/test.csv")


@pytest.mark.parametrize("dropped_columns", [[], ["start", "stop"]])
def test_text_model_is_checked_by_its_audio(tiny_overrides, call_table, capture_evaluate_error, dropped_columns):
    rows = pd.read_csv(call_table).drop(columns=dropped_columns)
    rows["wav"] = [call_table.with_name(wav) for wav in rows["wav"]]
    rows.to_csv("table.csv", index_label="ID")
    run_cli("train", TEXT_RECIPE, **tiny_overrides | {"table": "table.csv"}, folds=1, output_folder="run")
    assert "16 of 24 segments overlap" in capture_evaluate_error("run/model", "table.csv")
    run_evaluation("run/model", "run/manifests/fold_1/test.csv")
    rows.drop(columns="wav").to_csv("no_audio.csv", index=False)
    assert run_evaluation("run/model", "no_audio.csv")["protocol"].startswith("not checked")


def test_missing_digests_produce_a_note(speech_run, table, capsys):
    shutil.copytree(speech_run / "model", "model", ignore=shutil.ignore_patterns(TRAINING_DIGESTS_FILE))
    assert run_evaluation("model", table)["protocol"].startswith("not checked")
    assert "training audio was not checked" in Path("out/report.html").read_text()
    capsys.readouterr()
    run_cli("alerts", "model", *CALIBRATION_CALLS, per_hour=200, output_folder="calibrated")
    assert "training audio was not checked" in capsys.readouterr().out


def test_corrupted_digests_are_rejected(speech_run, tmp_path, capture_evaluate_error):
    shutil.copytree(speech_run / "model", "model")
    Path("model", TRAINING_DIGESTS_FILE).write_text('{"format_version": 1}')
    assert f"{TRAINING_DIGESTS_FILE} is damaged" in capture_evaluate_error(
        "model", write_held_out_table(tmp_path / "held_out")
    )


def test_digests_are_salted_per_model(call_run):
    final_digests = read_training_digests(call_run / "model")
    assert len(final_digests) == 24 + 3  # segments and channels
    assert set(read_training_digests(call_run / "fold_1/model")).isdisjoint(final_digests)


def test_digests_are_reproducible(tiny_overrides, call_run, call_table):
    run_cli("train", SPEECH_RECIPE, **tiny_overrides | {"table": call_table}, output_folder="rerun")
    assert (
        Path("rerun/model", TRAINING_DIGESTS_FILE).read_bytes()
        == (call_run / "model" / TRAINING_DIGESTS_FILE).read_bytes()
    )
