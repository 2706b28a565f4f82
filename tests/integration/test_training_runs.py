"""The outputs of `train`, their reproducibility, and the runs that it does not resume."""

import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hyperpyyaml import load_hyperpyyaml

from speechbrain_ser.models.branch import Branch
from tests.support.common import MODELS_TAG, PAPER_RECIPE, read_metrics, run_cli
from tests.support.fake_corpora import generate_tone
from tests.support.interrupts import has_same_predictions
from tests.support.training_runs import FUSION_RECIPE, SPEECH_RECIPE, read_probabilities


def test_each_segment_is_tested_once(speech_run, table):
    predictions = pd.read_csv(speech_run / "predictions.csv")
    assert list(predictions) == ["ID", "fold", "speaker", "label", "predicted", "p_anger", "p_fear", "p_neutral"]
    assert predictions["ID"].is_unique
    assert len(predictions) == len(pd.read_csv(table))


def test_metrics_describe_a_complete_run(speech_run):
    metrics = read_metrics(speech_run)
    assert metrics["ua"] > 90
    assert not metrics["partial"]
    assert metrics["final_model_fold"] is None


def test_stored_recipe_loads_with_hyperpyyaml(speech_run):
    hparams = load_hyperpyyaml((speech_run / "hyperparams.yaml").read_text())
    assert hparams["number_of_folds"] == 3


@pytest.mark.parametrize("fold_number", [1, 2, 3])
def test_manifests_partition_the_speakers(speech_run, fold_number):
    speakers = []
    for split_name in ("train", "valid", "test"):
        manifest = pd.read_csv(speech_run / f"manifests/fold_{fold_number}/{split_name}.csv")
        speakers.extend(manifest["speaker"].unique())
    assert len(speakers) == 6
    assert len(set(speakers)) == 6


def test_frozen_weights_are_stored_once(speech_run):
    paths = list(speech_run.glob("**/frozen.safetensors"))
    assert len(paths) == 4
    assert all(path.samefile(paths[0]) for path in paths)


@pytest.mark.parametrize("file_name", ["report.html", "metrics.json"])
def test_reports_contain_no_transcript(fusion_run, file_name):
    assert "secret" not in (fusion_run / file_name).read_text()


def test_model_contains_no_private_data(fusion_run, table):
    private_strings = ("secret", "person1", str(table.parent.parent))
    model_files = [path for path in (fusion_run / "model").rglob("*") if path.is_file()]
    for path in model_files:
        for private_string in private_strings:
            assert private_string.encode() not in path.read_bytes(), path


def test_model_card_states_legal_restrictions(fusion_run):
    assert "legally restricted" in (fusion_run / "model/README.md").read_text()


def test_row_order_and_cold_cache_change_nothing(fusion_run, tiny_overrides, table_copy):
    pd.read_csv(table_copy).sample(frac=1, random_state=0).to_csv(table_copy, index=False)
    run_cli("train", PAPER_RECIPE, **tiny_overrides | {"table": table_copy}, cache_folder="cold", output_folder="run")
    assert has_same_predictions("run", fusion_run)


def test_seed_changes_predictions_but_not_folds(fusion_run, tiny_overrides):
    run_cli("train", PAPER_RECIPE, **tiny_overrides, seed=1, folds=1, output_folder="run")
    probabilities = read_probabilities("run/fold_1")
    baseline_probabilities = read_probabilities(fusion_run / "fold_1")
    assert probabilities.index.equals(baseline_probabilities.index)
    assert not np.allclose(probabilities, baseline_probabilities)
    assert read_metrics(Path("run"))["partial"]


def test_test_labels_do_not_affect_predictions(tiny_overrides, table_copy):
    overrides = tiny_overrides | {"table": table_copy}
    rows = pd.read_csv(table_copy)
    rows["split"] = rows["speaker"].map({"person1": "test", "person2": "dev"}).fillna("Train")
    rows.to_csv(table_copy, index=False)
    run_cli("train", FUSION_RECIPE, **overrides, output_folder="original")
    rows.loc[rows["split"] == "test", "label"] = "fear"
    rows.to_csv(table_copy, index=False)
    run_cli("train", FUSION_RECIPE, **overrides, output_folder="relabeled")
    assert read_probabilities("original").equals(read_probabilities("relabeled"))


def test_another_head_reuses_cached_features(speech_run, tiny_overrides, encoders, monkeypatch):
    monkeypatch.setattr(Branch, "precompute_utterances", lambda *_: pytest.fail("The encoder ran."))
    overrides = tiny_overrides | {"speech_encoder": encoders["whisper"], "folds": 1}
    components = {"head": f"{MODELS_TAG}PaperHead", "speech_pooling": f"{MODELS_TAG}WeightedLayers"}
    run_cli("train", SPEECH_RECIPE, **overrides, **components)


@pytest.fixture(scope="module")
def cached_run(tiny_overrides, tmp_path_factory):
    """Return a directory with a finished `run` and the `cache` that it filled."""
    directory = tmp_path_factory.mktemp("cached_run")
    run_cli("train", SPEECH_RECIPE, **tiny_overrides, cache_folder=directory / "cache", output_folder=directory / "run")
    return directory


def test_cache_is_private(cached_run):
    for path in (cached_run / "cache").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_corrupt_cache_entries_are_recomputed(cached_run, tiny_overrides, capsys):
    cache_directory = shutil.copytree(cached_run / "cache", Path("cache"))
    entries = sorted(cache_directory.glob("*/*/*/*"))
    for path in entries[::10]:
        path.write_bytes(b"")
    for path in entries[5::10]:
        path.write_bytes(path.read_bytes()[:-8] + b"\x7f" * 8)
    run_cli("train", SPEECH_RECIPE, **tiny_overrides, cache_folder=cache_directory, output_folder="run")
    assert has_same_predictions("run", cached_run / "run")
    run_cli("cache", "show", cache_folder=cache_directory)
    assert "72 entries" in capsys.readouterr().out


def test_cache_clear_keeps_other_files(cached_run):
    cache_directory = shutil.copytree(cached_run / "cache", Path("cache"))
    (cache_directory / "notes.txt").write_text("a user's file")
    run_cli("cache", "clear", cache_folder=cache_directory)
    assert os.listdir(cache_directory) == ["notes.txt"]


def test_changed_inputs_are_not_resumed(tiny_overrides, table_copy, run_cli_expecting_error):
    overrides = tiny_overrides | {"table": table_copy, "output_folder": "run", "folds": 1}
    run_cli("train", FUSION_RECIPE, **overrides)
    original_predictions = Path("run/predictions.csv").read_bytes()

    assert "lr was 0.0001 and is now 0.5" in run_cli_expecting_error("train", FUSION_RECIPE, **overrides, lr=0.5)
    more_epochs = overrides | {"number_of_epochs": 9}
    assert "cannot be extended" in run_cli_expecting_error("train", FUSION_RECIPE, **more_epochs)
    soundfile.write(table_copy.parent / "clips/s1_fear_0.wav", generate_tone("new"), 16000)
    assert "the audio changed" in run_cli_expecting_error("train", FUSION_RECIPE, **overrides)
    table_copy.write_text(table_copy.read_text().replace(",fear,", ",dread,"))
    assert "the labels changed" in run_cli_expecting_error("prepare", FUSION_RECIPE, **overrides)
    assert Path("run/predictions.csv").read_bytes() == original_predictions


def test_collapsed_fold_is_reported(tiny_overrides, table_copy):
    pd.read_csv(table_copy).assign(text="oui").to_csv(table_copy, index=False)
    overrides = tiny_overrides | {"table": table_copy}
    run_cli("train", PAPER_RECIPE, **overrides, modalities="text", folds=1, output_folder="run")
    assert "predicts one class" in Path("run/fold_1/log.txt").read_text()
    report = Path("run/report.html").read_text()
    assert "Fold 1 predicts one class" in report
    assert "100% of the test segments have the same words" in report


def test_missing_encoder_creates_no_run(tiny_overrides, tmp_path, run_cli_expecting_error):
    overrides = tiny_overrides | {"text_encoder": tmp_path / "missing/encoder"}
    message = run_cli_expecting_error("train", PAPER_RECIPE, **overrides, output_folder="run")
    assert "text_encoder: cannot load" in message
    assert not Path("run/run.json").exists()


def test_newer_run_format_is_rejected(speech_run, run_cli_expecting_error):
    newer_run = shutil.copytree(speech_run, Path("newer"))
    (newer_run / "metrics.json").write_text(json.dumps(read_metrics(newer_run) | {"format_version": 99}))
    assert "format version 99" in run_cli_expecting_error("compare", newer_run, speech_run)
