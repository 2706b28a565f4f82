"""No test data reaches training or model selection, and no cached result is reused for other inputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser import EmotionClassifier, InputError
from speechbrain_ser.asr.transcriber import Transcriber
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.folds import SPLITS
from speechbrain_ser.reporting.comparison import select_run_per_fold
from tests.support.common import PAPER_RECIPE, SAMPLE_DIRECTORY, read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table
from tests.support.prepared_datasets import SPEECH_RECIPE, TEXT_RECIPE, load_dataset

pytestmark = pytest.mark.usefixtures("tones_are_speech")

USER_ENCODER_SOURCE = """
from speechbrain_ser.models.waveform import WaveformEncoder


class ChunkEncoder(WaveformEncoder):
    mode = "frozen"
    width = 16

    def __init__(self, power=1):
        super().__init__()
        self.power = power

    def hidden_states(self, clips):
        yield [clip.flatten().unfold(0, 16, 16).cumsum(1).abs() ** self.power for clip in clips]
"""


def read_probabilities(path):
    return pd.read_csv(path).set_index("ID").filter(regex="^p_").sort_index()


def assert_same_probabilities(actual_path, expected_path):
    np.testing.assert_allclose(read_probabilities(actual_path), read_probabilities(expected_path), atol=1e-5)


def overwrite_predictions(path, correct_folds):
    """Make the predictions at `path` correct in `correct_folds`, and wrong in the other folds."""
    rows = pd.read_csv(path)
    wrong_labels = rows["label"].map({"anger": "fear", "fear": "neutral", "neutral": "anger"})
    rows["predicted"] = rows["label"].where(rows["fold"].isin(correct_folds), wrong_labels)
    rows.to_csv(path, index=False)


def load_transcriber(source) -> Transcriber:
    return Transcriber(source, "fr", "cpu", "fp32", "asr_model")


def test_run_is_selected_per_fold(speech_run, capsys):
    # The first run is best on the pooled validation sets, but the second is best in fold 3.
    shutil.copytree(speech_run, "first")
    overwrite_predictions("first/valid_predictions.csv", correct_folds=[1, 2])
    overwrite_predictions("first/predictions.csv", correct_folds=[1, 2, 3])
    shutil.copytree(speech_run, "second")
    overwrite_predictions("second/valid_predictions.csv", correct_folds=[3])
    overwrite_predictions("second/predictions.csv", correct_folds=[])

    selection, test_metrics = select_run_per_fold([Run(Path("first")), Run(Path("second"))], ["first", "second"])
    assert selection["Chosen"].tolist() == ["first", "first", "second"]
    assert test_metrics["ua"] == pytest.approx(200 / 3)
    run_cli("compare", "first", "second", split="valid")
    assert "test UA is 66.7" in capsys.readouterr().out


@pytest.mark.parametrize("setting", ["warm_start", "late_fusion"])
def test_member_runs_use_the_parent_folds(tiny_overrides, table_copy, setting):
    for clip_path in table_copy.parent.glob("clips/s1_*"):
        clip_path.unlink()
    overrides = tiny_overrides | {"table": table_copy, setting: True}
    run_cli("train", PAPER_RECIPE, **overrides, skip_bad_rows=True, folds=1, output_folder="run")
    for split in SPLITS:
        expected_ids = pd.read_csv(f"run/manifests/fold_1/{split}.csv")["ID"]
        for member in ("speech", "text"):
            assert pd.read_csv(f"run/{member}/manifests/fold_1/{split}.csv")["ID"].equals(expected_ids)


@pytest.mark.usefixtures("fusion_run")  # fills the feature cache with the pretrained convolutions' outputs
def test_warm_start_uses_fine_tuned_convolutions(tiny_overrides):
    overrides = tiny_overrides | {"folds": "[1, 3]"}
    run_cli(
        "train", PAPER_RECIPE, **overrides, modalities="speech", speech_mode="full", lr=0.01, output_folder="speech"
    )
    run_cli("train", PAPER_RECIPE, **overrides, warm_start=True, speech_run="speech", output_folder="run")
    for fold in ("fold_1", "fold_3"):
        run_cli("predict", f"run/{fold}/model", f"run/manifests/{fold}/test.csv", output="out.csv", precision="fp32")
        assert_same_probabilities("out.csv", f"run/{fold}/predictions.csv")


def test_context_includes_excluded_turns(table):
    all_segments = load_dataset(TEXT_RECIPE, table=table, text_context_turns=1).segments
    filtered_segments = load_dataset(TEXT_RECIPE, table=table, text_context_turns=1, label_map="{fear: null}").segments
    contexts = filtered_segments.set_index("ID")["context"]
    assert contexts.equals(all_segments.set_index("ID")["context"][contexts.index])
    assert contexts["s1_neutral_0"].startswith("peur")


def test_inference_context_matches_training(tiny_overrides, table):
    label_map = "{fear: null}"
    run_cli(
        "train", TEXT_RECIPE, **tiny_overrides, text_context_turns=1, label_map=label_map, folds=1, output_folder="run"
    )
    run_cli("predict", "run/model", table, output="predicted.csv", precision="fp32")
    held_out_table = write_held_out_table(Path("held_out"))  # has the same transcripts
    run_cli("evaluate", "run/model", held_out_table, label_map=label_map, output_folder="evaluation", precision="fp32")
    expected = read_probabilities("run/predictions.csv")
    for path in ("predicted.csv", "evaluation/predictions.csv"):
        np.testing.assert_allclose(read_probabilities(path).loc[expected.index], expected, atol=1e-4)


def test_asr_context_includes_excluded_turns(encoders, asr_model, monkeypatch):
    # Each transcript encodes the sample count of its clip.
    monkeypatch.setattr(Transcriber, "transcribe_clips", lambda _, clips: [f"mot{len(clip)}" for clip in clips])
    run_cli(
        "train",
        PAPER_RECIPE,
        modalities="text",
        text_encoder=encoders["roberta"],
        text_context_turns=1,
        number_of_epochs=1,
        transcripts="automatic",
        asr_model=asr_model,
        cache_folder="cache",
        folds=1,
        output_folder="run",
    )
    subset = pd.concat(map(pd.read_csv, Path("run/manifests/fold_1").iterdir())).set_index("ID")
    turns = pd.read_csv(SAMPLE_DIRECTORY / "segments.csv").set_index("ID").sort_values("start")
    assert len(subset) < len(turns)
    durations = turns["stop"] - turns["start"]
    previous_durations = durations.groupby(turns["call"]).shift()[subset.index].dropna()
    context_sample_counts = subset["context"][previous_durations.index].str.removeprefix("mot").astype(float)
    np.testing.assert_allclose(context_sample_counts / 16000, previous_durations, atol=1e-3)


def test_ensemble_applies_class_priors_once(tiny_overrides, table):
    overrides = tiny_overrides | {"folds": 1, "calibrate": False, "class_shares": "{neutral: 0.9}"}
    run_cli("train", SPEECH_RECIPE, **overrides, output_folder="member")
    run_cli("train", SPEECH_RECIPE, **overrides, ensemble_runs="[member, member]", output_folder="ensemble")
    assert_same_probabilities("ensemble/predictions.csv", "member/predictions.csv")
    for run in ("member", "ensemble"):
        run_cli("predict", f"{run}/model", table, class_shares="{neutral: 0.2}", output=f"{run}.csv", precision="fp32")
    assert_same_probabilities("ensemble.csv", "member.csv")


def test_cache_tracks_user_encoder_changes(tiny_overrides):
    edited_source = USER_ENCODER_SOURCE.replace(".cumsum(1)", ".cummax(1)[0]")
    variants = [(USER_ENCODER_SOURCE, 1), (USER_ENCODER_SOURCE, 2), (edited_source, 2)]
    distinct_results = set()
    for index, (source, power) in enumerate(variants):
        Path("user_encoder.py").write_text(source)
        speech_model = f"!name:user_encoder.ChunkEncoder {{power: {power}}}"
        overrides = tiny_overrides | {"speech_encoder": "null", "speech_model": speech_model, "folds": 1}
        run_cli("train", SPEECH_RECIPE, **overrides, output_folder=f"run_{index}")
        distinct_results.add(read_probabilities(f"run_{index}/predictions.csv").to_numpy().tobytes())
    assert len(distinct_results) == len(variants)


def test_asr_models_with_one_basename_differ(tiny_overrides, asr_model, monkeypatch):
    whisper = load_transcriber(asr_model).whisper
    for model_directory in ("a/whisper", "b/whisper"):
        whisper.model.model.decoder.layer_norm.bias.data += 1
        for component in (whisper.model, whisper.tokenizer, whisper.generation_config):
            component.save_pretrained(model_directory)
    first_transcriber = load_transcriber("a/whisper")
    second_transcriber = load_transcriber("b/whisper")
    assert first_transcriber.fingerprint != second_transcriber.fingerprint

    run_cli("train", TEXT_RECIPE, **tiny_overrides, asr_model="a/whisper", folds=1, output_folder="run")
    monkeypatch.chdir("b")
    with pytest.raises(InputError, match="asr_model"):
        _ = EmotionClassifier("../run/model").transcriber


@pytest.mark.usefixtures("mock_onnx_export")
def test_synthetic_marker_reaches_every_output(tiny_overrides, speech_run, capsys):
    rows = pd.read_csv(SAMPLE_DIRECTORY / "segments.csv").query("role == 'caller'").groupby("speaker").head(2)
    rows["wav"] = [SAMPLE_DIRECTORY / wav for wav in rows["wav"]]
    rows["label"] = np.resize(["anger", "fear"], len(rows))
    rows.to_csv("table.csv", index=False)
    run_cli("train", SPEECH_RECIPE, **tiny_overrides | {"table": "table.csv"}, folds=1, output_folder="run")
    call_paths = [SAMPLE_DIRECTORY / "synthetic_01.flac", SAMPLE_DIRECTORY / "synthetic_02.flac"]
    run_cli("analyze", "run/model", *call_paths, output_folder="calls")
    run_cli("export", "run/model", output_folder="onnx")
    run_cli("evaluate", speech_run / "model", "table.csv", output_folder="evaluation")
    run_cli("predict", speech_run / "model", "table.csv", output="predicted.csv")

    output_paths = [Path("predicted.csv")]
    for directory in ("run", "calls", "onnx", "evaluation"):
        output_paths += Path(directory).rglob("*")
    for path in output_paths:
        if path.suffix in (".csv", ".html", ".md", ".TextGrid"):
            text_without_file_names = path.read_text().lower().replace("synthetic_", "")
            assert "synthetic" in text_without_file_names, path
    assert read_metrics(Path("evaluation"))["synthetic"]
    assert json.loads(Path("onnx/labels.json").read_text())["synthetic_model"]
    for split in ("test", "valid"):
        capsys.readouterr()
        run_cli("compare", "run", "run", split=split)
        assert "SYNTHETIC" in capsys.readouterr().out
