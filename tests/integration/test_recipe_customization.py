"""Changing a recipe: the manual's examples, SpeechBrain's objects, user-defined classes and edited manifests."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import EmotionClassifier, InputError, cli
from speechbrain_ser.config import loading
from speechbrain_ser.jobs.error_reporting import EXIT_INTERRUPTED
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.encoders.base import Utterance
from tests.support.common import PAPER_RECIPE, REPOSITORY_ROOT, SAMPLE_DIRECTORY, build_arguments, read_metrics, run_cli
from tests.support.interrupts import has_same_predictions, interrupt_at
from tests.support.manual_examples import write_example_files
from tests.support.training_runs import SPEECH_RECIPE, read_probabilities

pytestmark = pytest.mark.usefixtures("tones_are_speech")

NNET = "speechbrain.nnet"
TIME_DOMAIN = "speechbrain.augment.time_domain"
USER_COMPONENTS_SOURCE = """
import torch
from scale import SCALE

class Product(torch.nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.widths = widths[:1]

    def forward(self, embeddings):
        return embeddings[0] * (1 + SCALE * embeddings[1])

class Maximum(torch.nn.Module):
    def forward(self, frames):
        return frames.amax(1)
"""
# Appends a random sample of at least 5, which identifies the draw.
MARKER_AUGMENTATION_SOURCE = """
import torch

def append_marker(wavs):
    return torch.cat([wavs, torch.rand(1, 1) + 5], 1)
"""


@pytest.fixture
def example_files():
    """Write the manual's examples into the working directory, and return their names."""
    return list(write_example_files("docs/guides/modify-the-recipe.md"))


@pytest.fixture
def speech_overrides(tiny_overrides):
    return tiny_overrides | {"folds": 1, "modalities": "speech"}


def test_manual_examples_give_distinct_results(example_files, table, encoders):
    shutil.copytree(table.parent / "clips", "clips")
    run_cli("prepare", "mine.yaml", output_folder="prepared_sample")
    table_overrides = {"corpus": "custom", "table": table, "number_of_folds": 3}  # less audio than the CEMO sample
    run_cli("prepare", "mine.yaml", **table_overrides, output_folder="prepared")
    manifest_path = "prepared/manifests/fold_1/train.csv"
    pd.read_csv(manifest_path)[5:].to_csv(manifest_path, index=False)
    recipe_names = [name for name in example_files if name.endswith(".yaml")]
    distinct_results = set()
    for name in recipe_names:
        overrides = {} if name == "encoder.yaml" else {"speech_encoder": encoders["whisper"]}
        if name not in ("corpus.yaml", "manifests.yaml"):
            overrides |= table_overrides
        run_cli("train", name, **overrides, folds=1, number_of_epochs=2, output_folder=f"runs/{name}")
        distinct_results.add(read_probabilities(f"runs/{name}").to_numpy().tobytes())
    assert len(recipe_names) == 8
    assert len(distinct_results) == 8


@pytest.mark.usefixtures("example_files")
def test_user_components_require_trust_code(tiny_overrides, run_cli_expecting_error):
    Path("user_components.py").write_text(USER_COMPONENTS_SOURCE)
    Path("scale.py").write_text("SCALE = 2\nopen('import_marker', 'w').close()")
    overrides = tiny_overrides | {
        "speech_encoder": "null",
        "speech_model": "!name:my_encoder.Convolution",
        "text_pooling": "!new:user_components.Maximum",
        "fusion": "!name:user_components.Product",
        "head": "!name:my_head.Head",
    }
    run_cli("train", PAPER_RECIPE, **overrides, asr_model="openai/whisper-tiny", folds=1, output_folder="run")
    for file_name in ("user_components.py", "scale.py", "my_head.py", "my_encoder.py", "import_marker"):
        Path(file_name).unlink()
    manifest_path = "run/manifests/fold_1/test.csv"
    commands = [
        ["predict", "run/model", manifest_path, "--output=predictions.csv", "--precision=fp32"],
        ["evaluate", "run/model", manifest_path, "--output_folder=evaluation"],
        ["analyze", "run/model", SAMPLE_DIRECTORY / "synthetic_01.flac", "--output_folder=analysis"],
        ["export", "run/model", "--output_folder=onnx"],
    ]

    for command in commands:
        assert "--trust_code" in run_cli_expecting_error(*command)
    assert not Path("import_marker").exists()

    for command in commands:
        run_cli(*command, "--trust_code")
    np.testing.assert_allclose(read_probabilities("."), read_probabilities("run"), atol=1e-5)
    assert "user_components" not in sys.modules
    assert not list(Path("run").rglob("__pycache__"))


@pytest.mark.parametrize(("module_name", "class_name"), [("os", "system"), (f"{NNET}.pooling", "get_logger")])
def test_model_cannot_name_an_arbitrary_callable(speech_run, module_name, class_name):
    description_path = shutil.copytree(speech_run / "model", Path("model")) / "model.json"
    description = json.loads(description_path.read_text())
    description["head"] = {"module": module_name, "class": class_name, "options": {"command": "touch call_marker"}}
    description_path.write_text(json.dumps(description))
    with pytest.raises(InputError, match="trust_code"):
        EmotionClassifier("model")
    assert not Path("call_marker").exists()


def test_edited_user_module_starts_a_new_run(speech_overrides, run_cli_expecting_error):
    Path("user_components.py").write_text(USER_COMPONENTS_SOURCE.replace("frames.amax(1)", "frames.amax(1) * SCALE"))
    overrides = speech_overrides | {"speech_pooling": "!new:user_components.Maximum"}
    for scale in (1, 1, 3):
        Path("scale.py").write_text(f"SCALE = {scale}")
        run_cli("train", PAPER_RECIPE, **overrides)
    first_run, second_run = Path("results/custom").iterdir()
    assert not read_probabilities(first_run).equals(read_probabilities(second_run))
    Path("scale.py").write_text("SCALE = 5")
    message = run_cli_expecting_error("train", PAPER_RECIPE, **overrides, output_folder=first_run)
    assert "the source of scale.py changed" in message


@pytest.fixture
def recipe_copies(tmp_path, monkeypatch):
    """Make the working directory the root of the shipped recipes."""
    for directory_name in ("hparams", "recipes"):
        shutil.copytree(REPOSITORY_ROOT / directory_name, directory_name)
    monkeypatch.setattr(loading, "RECIPE_ROOT", tmp_path)


def edit_paper_lr(lr):
    path = Path(PAPER_RECIPE)
    path.write_text(path.read_text().replace("\nlr: 1.0e-4", f"\nlr: {lr}"))


@pytest.mark.usefixtures("recipe_copies")
def test_edited_yaml_starts_a_new_run():
    run_cli("prepare", PAPER_RECIPE)
    edit_paper_lr(0.5)
    run_cli("prepare", PAPER_RECIPE)
    assert len(list(Path("results/CEMO").iterdir())) == 2


@pytest.mark.usefixtures("recipe_copies")
def test_edited_yaml_changes_no_other_recipe():
    edit_paper_lr(0.5)
    assert loading.load_recipe(PAPER_RECIPE).training.lr == 0.5
    for path in Path("recipes").glob("*/*/*.yaml"):
        assert loading.load_recipe(path).training.lr != 0.5, path


def test_edited_table_starts_a_new_run(table_copy):
    run_cli("prepare", SPEECH_RECIPE, table=table_copy)
    table_copy.write_text(table_copy.read_text().replace(",fear,", ",anger,", 1))
    run_cli("prepare", SPEECH_RECIPE, table=table_copy)
    assert len(list(Path("results/custom").iterdir())) == 2


def test_stateful_objects_resume_exactly(speech_overrides, monkeypatch):
    augmentations = f"[!new:{TIME_DOMAIN}.DropChunk , !new:{TIME_DOMAIN}.SpeedPerturb {{orig_freq: 16000}}]"
    margin_loss = f"!new:{NNET}.losses.AngularMargin {{margin: 0.2}}"
    overrides = speech_overrides | {
        "number_of_epochs": 4,
        "lr_annealing": f"!new:{NNET}.schedulers.NewBobScheduler "
        "{initial_value: !ref <lr>, improvement_threshold: 1}",
        "compute_cost": f"!new:{NNET}.losses.LogSoftmaxWrapper {{loss_fn: {margin_loss}}}",
        "wav_augment": "!new:speechbrain.augment.augmenter.Augmenter "
        f"{{concat_original: true, augmentations: {augmentations}}}",
        "speech_pooling": f"!new:{NNET}.pooling.AttentionPooling",
        "head": f"!new:{NNET}.linear.Linear",
    }
    run_cli("train", PAPER_RECIPE, **overrides, output_folder="uninterrupted")

    arguments = build_arguments("train", PAPER_RECIPE, **overrides, output_folder="run")
    interrupt_at(monkeypatch, 3, 2)
    assert cli.main(arguments) == EXIT_INTERRUPTED
    assert list(Path("run/fold_1/save").glob("CKPT+*/CKPT.yaml"))

    run_cli(*arguments)
    assert has_same_predictions("run", "uninterrupted")
    assert not Path("run/fold_1/save").exists()
    logged_rates = re.findall(r"lr: (\S+)", Path("run/fold_1/train_log.txt").read_text())
    assert logged_rates[2:] == ["5.00e-05", "2.50e-05"]
    assert EmotionClassifier("run/model").labels == ["anger", "fear", "neutral"]


@pytest.fixture(scope="module")
def statistics_pooling_model(tiny_overrides, tmp_path_factory):
    """Return a model with SpeechBrain's `StatisticsPooling`, which adds random noise by default."""
    run_directory = tmp_path_factory.mktemp("statistics_pooling") / "run"
    overrides = tiny_overrides | {"folds": 1, "speech_pooling": f"!new:{NNET}.pooling.StatisticsPooling"}
    run_cli("train", SPEECH_RECIPE, **overrides, output_folder=run_directory)
    return run_directory / "model"


@pytest.fixture
def noise_samples():
    return np.random.default_rng(0).random(9000, np.float32)


def test_statistics_pooling_is_deterministic(statistics_pooling_model, noise_samples):
    classifier = EmotionClassifier(statistics_pooling_model, precision="fp32")
    (first_prediction,) = classifier.classify_utterances([Utterance(noise_samples)], skip_vad=True)
    (second_prediction,) = classifier.classify_utterances([Utterance(noise_samples)], skip_vad=True)
    assert first_prediction == second_prediction
    assert len(first_prediction.embedding) == 64


def test_statistics_pooling_exports_to_onnx(statistics_pooling_model, noise_samples):
    run_cli("export", statistics_pooling_model, output_folder="onnx")
    (probabilities,) = onnxruntime.InferenceSession("onnx/model.onnx").run(None, {"samples": noise_samples})
    classifier = EmotionClassifier(statistics_pooling_model, precision="fp32")
    (expected,) = classifier.classify_utterances([Utterance(noise_samples)], skip_vad=True)
    np.testing.assert_allclose(probabilities, list(expected.probabilities.values()), atol=1e-3)


def test_online_augmentation_is_training_only(speech_overrides, monkeypatch):
    Path("marker.py").write_text(MARKER_AUGMENTATION_SOURCE)
    augmented_clips = set()  # as (first samples, marker)
    precompute = Branch.precompute_utterances

    def record_augmented_clips(branch, utterances):
        for utterance in utterances:
            if utterance.samples[-1] >= 5:
                augmented_clips.add((utterance.samples[:9].tobytes(), utterance.samples[-1]))
        return precompute(branch, utterances)

    monkeypatch.setattr(Branch, "precompute_utterances", record_augmented_clips)
    overrides = speech_overrides | {"number_of_epochs": 6, "wav_augment": "!name:marker.append_marker"}
    run_cli("train", PAPER_RECIPE, **overrides, output_folder="run")
    training_paths = pd.read_csv("run/manifests/fold_1/train.csv")["wav"]
    training_prefixes = {soundfile.read(path, 9, dtype="float32")[0].tobytes() for path in training_paths}
    assert {prefix for prefix, _ in augmented_clips} <= training_prefixes
    assert len(augmented_clips) > 2 * len(training_paths)  # each epoch draws new markers


def test_edited_noise_file_invalidates_the_cache(speech_overrides):
    # Many rows, because AddNoise starts a new worker process for each pass through them.
    rows = "".join(f"noise{index},2,noise.wav,wav,\n" for index in range(200))
    Path("noise.csv").write_text(f"ID,duration,wav,wav_format,wav_opts\n{rows}")
    overrides = speech_overrides | {
        "speech_augment": "[]",
        "wav_augment": f"!new:{TIME_DOMAIN}.AddNoise {{csv_file: noise.csv, num_workers: 1}}",
    }
    for frequency_hz in (300, 3000):
        soundfile.write("noise.wav", np.sin(2 * np.pi * frequency_hz * np.arange(32000) / 16000), 16000)
        run_cli("train", SPEECH_RECIPE, **overrides, output_folder=f"noise_{frequency_hz}")
    assert not read_probabilities("noise_300").equals(read_probabilities("noise_3000"))


def test_manifests_reproduce_their_run(tiny_overrides, fusion_run):
    overrides = tiny_overrides | {"table": "null", "manifests": fusion_run / "manifests"}
    run_cli("train", PAPER_RECIPE, **overrides, output_folder="run")
    assert has_same_predictions("run", fusion_run)
    assert read_metrics(Path("run"))["data_digests"] == read_metrics(fusion_run)["data_digests"]


def test_edited_manifests_are_used(speech_overrides, run_cli_expecting_error):
    overrides = speech_overrides | {"output_folder": "run"}
    run_cli("prepare", SPEECH_RECIPE, **overrides)
    manifest_path = Path("run/manifests/fold_1/test.csv")
    original_rows = pd.read_csv(manifest_path)
    original_rows[2:].assign(label="fear").to_csv(manifest_path, index=False)
    edited_content = manifest_path.read_bytes()

    run_cli("train", SPEECH_RECIPE, **overrides)
    assert pd.read_csv("run/predictions.csv")["label"].tolist() == ["fear"] * 10
    assert manifest_path.read_bytes() == edited_content

    original_rows.to_csv(manifest_path, index=False)
    assert "holds a different run" in run_cli_expecting_error("train", SPEECH_RECIPE, **overrides)


@pytest.fixture
def train_with_leak(speech_run, run_cli_expecting_error):
    """Return a function that appends a modified training row to the test manifest, and returns the error message."""
    directory = shutil.copytree(speech_run / "manifests/fold_1", Path("manifests"))

    def train_with_row(**changed_columns):
        leaked_row = pd.read_csv(directory / "train.csv")[:1].assign(**changed_columns)
        test_rows = pd.read_csv(directory / "test.csv")
        pd.concat([test_rows, leaked_row]).to_csv(directory / "test.csv", index=False)
        return run_cli_expecting_error("train", SPEECH_RECIPE, manifests=directory)

    return train_with_row


def test_manifest_speaker_leak_is_rejected(train_with_leak):
    message = train_with_leak(ID="new", stop=0.3, speaker=lambda rows: rows["speaker"].str.upper())
    assert "allow_shared_speakers" in message


def test_manifest_audio_leak_is_rejected(train_with_leak):
    message = train_with_leak(ID="new", speaker="new_speaker")
    assert "test.csv row 14" in message
    assert "identical audio" in message


def test_manifest_duplicate_row_is_rejected(train_with_leak):
    assert "is already in this fold" in train_with_leak()
