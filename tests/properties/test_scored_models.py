"""`predict` with a fold's model on the fold's test manifest reproduces the fold's predictions.csv.

Set SER_TEST_EXAMPLES to run the property test with more examples.
"""

import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.asr import transcriber
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.kernels.capabilities import has_onednn
from speechbrain_ser.storage.atomic import compute_digest
from tests.support import fake_corpora
from tests.support.common import MODELS_TAG, PAPER_RECIPE, build_arguments, run_cli
from tests.support.model_kinds import RIDGE_RECIPE

pytestmark = pytest.mark.usefixtures("tones_are_speech", "mock_asr_model")

FOLD_MODEL = "fold_1/model"
EXAMPLE_COUNT = int(os.environ.get("SER_TEST_EXAMPLES", "4"))
DEFAULT_OPTIONS = {
    "corpus": "custom",
    "number_of_folds": 3,
    "number_of_epochs": 1,
    "folds": 1,
    "device": "cpu",
    "precision": "fp32",
    "speech_augment": [],
    "asr_model": "mock/first",
    "speech_encoder": "whisper",
    "text_encoder": "camembert",
}
TEXT_ONLY = {"modalities": ["text"], "text_encoder": "camembert"}
ASR_TEXT_ONLY = TEXT_ONLY | {"transcripts": "automatic"}
SPEECH_ONLY = {"modalities": ["speech"], "speech_encoder": "whisper"}
# Empty, only a marker, invisible, and those that a CSV round trip could alter.
UNUSUAL_TRANSCRIPTS = ["", "[souffle]", "\u200b", "- oui", "=1+1", "NA", 'il dit "non", puis']


class MockTranscriber:
    """An ASR model whose transcripts depend on its settings and on the segment, and are sometimes empty."""

    def __init__(self, source, language, *_):
        self.settings = (source, language)

    def transcribe_segments(self, segments, *_):
        transcripts = []
        for segment in segments:
            checksum = zlib.crc32(repr((self.settings, Path(segment.wav).name)).encode())
            transcripts.append(transcriber.Transcript(f"mot {checksum}" if checksum % 4 else ""))
        return transcripts


@pytest.fixture
def mock_asr_model(monkeypatch):
    monkeypatch.setattr(transcriber, "Transcriber", MockTranscriber)


def write_corpus(directory):
    """Write three calls of two speakers each, with labels, annotators' votes, a rating and an unlabelled turn."""
    rows = []
    for speaker in range(6):
        for turn in range(7):
            label_index = turn % 3
            label = list(fake_corpora.KEYWORD_BY_LABEL)[label_index]
            file_name = f"s{speaker}_{turn}.wav"
            duration = 0.3017 + 0.031 * speaker + 0.043 * turn
            fake_corpora.write_clip(directory / file_name, pitch=200 * 2**label_index, seconds=duration, rate=22_050)
            text = f"{fake_corpora.KEYWORD_BY_LABEL[label]} {speaker}{turn}"
            if (speaker + turn) % 3 == 0:
                text = UNUSUAL_TRANSCRIPTS[(2 * speaker + turn) % len(UNUSUAL_TRANSCRIPTS)]
            is_disputed = turn == 6
            rows.append(
                {
                    "wav": file_name,
                    "speaker": f"person{speaker}",
                    "label": "" if is_disputed else label,
                    "label_first": label,
                    "label_second": "fear" if is_disputed else label,
                    "arousal": label_index + turn / 10,
                    "text": text,
                    "call": f"call{speaker // 2}",
                    "turn": 2 * turn + speaker % 2,
                }
            )
    return fake_corpora.write_rows(directory / "table.csv", rows)


class RunCache:
    """Trains the first fold of each distinct configuration once, without the slow pooled report."""

    def __init__(self, directory, encoders):
        self.directory = directory
        self.encoders = encoders
        self.table_path = write_corpus(directory / "corpus")

    def build_overrides(self, options):
        overrides = DEFAULT_OPTIONS | {"table": self.table_path} | options
        for key in ("speech_encoder", "text_encoder"):
            overrides[key] = self.encoders[overrides[key]]
        if "ensemble_runs" in overrides:
            overrides["ensemble_runs"] = [str(path) for path in overrides["ensemble_runs"]]
        return overrides

    def train_run(self, options):
        overrides = self.build_overrides(options)
        output_directory = self.directory / compute_digest(repr(sorted(overrides.items())))[:12]
        if not (output_directory / "fold_1/fold.json").exists():
            recipe_path = overrides.pop("recipe", RIDGE_RECIPE)
            recipe = load_recipe(recipe_path, build_arguments(**overrides, output_folder=output_directory))
            experiment = Experiment(recipe)
            for prerequisite in experiment.prerequisites:
                prerequisite.run_fold(1)
            experiment.run_fold(1)
        return output_directory


@pytest.fixture(scope="module")
def run_cache(encoders, tmp_path_factory):
    return RunCache(tmp_path_factory.mktemp("scored"), encoders)


def assert_reproduces_predictions(run_directory, manifest_run_directory=None):
    manifest_path = (manifest_run_directory or run_directory) / "manifests/fold_1/test.csv"
    run_cli("predict", run_directory / FOLD_MODEL, manifest_path, output="actual.csv", device="cpu", precision="fp32")
    actual = pd.read_csv("actual.csv", index_col="ID").filter(regex="^p_|^predicted_")
    expected = pd.read_csv(run_directory / "fold_1/predictions.csv", index_col="ID").filter(regex="^p_|^predicted_")
    assert not expected.empty
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=1e-3)


@st.composite
def draw_calibration(draw, task_options):
    options = {"calibrate": draw(st.booleans()), "class_balanced": draw(st.booleans())}
    if "targets" not in task_options:
        options["class_shares"] = draw(st.sampled_from(["null", "{neutral: 0.85}"]))
    return options


@st.composite
def draw_model(draw, task_options, context_turn_count):
    """Draw the options of a run that does not name other runs."""
    modalities = draw(st.sampled_from([["text"], ["speech"], ["speech", "text"]]))
    recipes = [RIDGE_RECIPE, PAPER_RECIPE]
    if len(modalities) == 2:
        recipes.append("hparams/cross_attention.yaml")
    recipe = draw(st.sampled_from(recipes))
    options = task_options | draw(draw_calibration(task_options)) | {"recipe": recipe, "modalities": modalities}
    if "speech" in modalities:
        options["speech_encoder"] = draw(
            st.sampled_from(["whisper", "w2v2_layer", "w2v2_group", "hubert", "wavlm", "w2v_bert"])
        )
        options["speech_mode"] = draw(st.sampled_from(["frozen", "top_layers", "conv_frozen", "full"]))
    if "text" in modalities:
        options["text_encoder"] = draw(st.sampled_from(["camembert", "roberta", "flaubert"]))
        options["text_mode"] = draw(st.sampled_from(["frozen", "top_layers", "embeddings_frozen", "full"]))
        options["text_context_turns"] = draw(st.sampled_from([0, context_turn_count]))
    options["top_layers"] = 1
    if recipe == RIDGE_RECIPE:
        options["speech_depth_tolerance"] = draw(st.sampled_from(["null", 100]))
        options["refit"] = draw(st.booleans())
    if recipe == PAPER_RECIPE:
        poolings = [
            f"{MODELS_TAG}LastLayerMean",
            f"{MODELS_TAG}WeightedLayers",
            "!name:speechbrain.nnet.pooling.AttentionPooling",
        ]
        for modality in modalities:
            options[f"{modality}_pooling"] = draw(st.sampled_from(poolings))
    if len(modalities) == 2 and recipe in (RIDGE_RECIPE, PAPER_RECIPE):
        combination = draw(st.sampled_from([None, "late_fusion", "warm_start"]))
        if combination:
            options[combination] = True
        if combination == "late_fusion":
            options["fit_fusion_weight"] = draw(st.booleans())
    return options


@st.composite
def draw_configuration(draw):
    """Draw the options of a model, or of an ensemble whose `ensemble_runs` holds the options of its members."""
    task_options = draw(st.sampled_from([{}, {"soft_labels": True}, {"targets": ["arousal"]}]))
    # Members must share their ASR settings, and the recipes differ in their default language.
    input_options = {"transcripts": draw(st.sampled_from(["manual", "automatic"])), "language": "fr"}
    models = draw_model(task_options | input_options, draw(st.integers(1, 2)))

    @st.composite
    def draw_ensemble(draw, members):
        options = task_options | draw(draw_calibration(task_options))
        options["ensemble_runs"] = draw(st.lists(members, min_size=2, max_size=3))
        options["fit_fusion_weight"] = draw(st.booleans())
        # An ensemble's own text settings need not be those of its members.
        options["transcripts"] = draw(st.sampled_from(["manual", "automatic"]))
        options["asr_model"] = draw(st.sampled_from(["mock/first", "mock/second"]))
        options["text_context_turns"] = draw(st.integers(0, 2))
        return options

    ensembles = draw_ensemble(models)
    return draw(st.one_of(ensembles, models, draw_ensemble(models | ensembles)))


def verify_configuration(run_cache, options):
    """Train `options` after its members, and assert that every run reproduces its predictions."""
    if "ensemble_runs" in options:
        members = [verify_configuration(run_cache, member_options) for member_options in options["ensemble_runs"]]
        options = options | {"ensemble_runs": members}
    run_directory = run_cache.train_run(options)
    assert_reproduces_predictions(run_directory)
    return run_directory


@settings(
    max_examples=EXAMPLE_COUNT,
    phases=[Phase.generate],  # shrinking would train hundreds of models
)
@given(options=draw_configuration())
def test_saved_model_equals_scored_model(run_cache, options):
    verify_configuration(run_cache, options)


@pytest.fixture
def context_members(run_cache):
    return [run_cache.train_run(TEXT_ONLY | {"text_context_turns": turn_count}) for turn_count in (0, 2)]


def test_context_free_member_gets_no_context(run_cache, context_members):
    ensemble = Path("ensemble").resolve()
    overrides = run_cache.build_overrides({"ensemble_runs": context_members})
    run_cli("train", RIDGE_RECIPE, **overrides, output_folder=ensemble)
    assert_reproduces_predictions(ensemble)
    assert_reproduces_predictions(run_cache.train_run({"ensemble_runs": [ensemble, context_members[0]]}))


def test_ensemble_usage_comes_from_members(run_cache, context_members, tmp_path):
    ensemble = shutil.copytree(run_cache.train_run({"ensemble_runs": context_members}), tmp_path / "stored")
    description_path = ensemble / FOLD_MODEL / "model.json"
    description = json.loads(description_path.read_text())
    description["usage"]["language"] = "de"  # as when the last member read only speech, and had this language
    description_path.write_text(json.dumps(description))
    expected_language = EmotionClassifier(context_members[0] / FOLD_MODEL).language
    assert EmotionClassifier(ensemble / FOLD_MODEL).language == expected_language
    assert_reproduces_predictions(ensemble, manifest_run_directory=context_members[1])


def test_conflicting_members_load_with_warning(run_cache, context_members, tmp_path, capsys):
    ensemble = run_cache.train_run({"ensemble_runs": context_members})
    conflicting_member = run_cache.train_run(TEXT_ONLY | {"text_context_turns": 1})
    model_directory = shutil.copytree(ensemble / FOLD_MODEL, tmp_path / "stored")
    shutil.rmtree(model_directory / "member_1")
    shutil.copytree(conflicting_member / FOLD_MODEL, model_directory / "member_1")
    run_cli("predict", model_directory, run_cache.table_path, output="predicted.csv")
    assert "text_context_turns differs: 1 in member_1, 2 in member_2" in capsys.readouterr().err


def test_ensemble_uses_member_asr_transcripts(run_cache):
    members = [run_cache.train_run(SPEECH_ONLY), run_cache.train_run(ASR_TEXT_ONLY)]
    assert_reproduces_predictions(run_cache.train_run({"ensemble_runs": members}))


@pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="int8 needs an x86 CPU")
def test_each_member_keeps_its_own_precision(run_cache):
    members = [
        run_cache.train_run(SPEECH_ONLY | {"precision": "int8", "calibrate": False}),
        run_cache.train_run({"modalities": ["speech"], "speech_encoder": "hubert", "precision": "auto"}),
    ]
    ensemble = EmotionClassifier(run_cache.train_run({"ensemble_runs": members}) / FOLD_MODEL, "cpu")
    samples = fake_corpora.generate_tone("clip", seconds=1)
    member_embeddings = [EmotionClassifier(member / FOLD_MODEL, "cpu").encode_batch(samples) for member in members]
    np.testing.assert_array_equal(ensemble.encode_batch(samples), np.hstack(member_embeddings))


def test_temperature_does_not_amplify_rounding(run_cache, monkeypatch):
    monkeypatch.setattr("speechbrain_ser.tasks.classification.fit_temperature", lambda *_: (0.03, 0.0))
    member = run_cache.train_run(SPEECH_ONLY | {"seed": 1})
    assert (pd.read_csv(member / "fold_1/predictions.csv").filter(like="p_") == 0).any(axis=None)
    monkeypatch.setattr("speechbrain_ser.tasks.classification.fit_temperature", lambda *_: (10.0, 0.0))
    assert_reproduces_predictions(run_cache.train_run({"ensemble_runs": [member, member]}))


def test_empty_transcript_disables_text_member(run_cache):
    source = """import torch
class ShiftedMean(torch.nn.Module):
    def forward(self, frames):
        return frames.mean(1) + 1
"""
    Path("shifted.py").write_text(source)
    text_member = run_cache.train_run(TEXT_ONLY | {"text_pooling": "!name:shifted.ShiftedMean"})
    speech_member = run_cache.train_run(SPEECH_ONLY)
    ensemble = run_cache.train_run({"ensemble_runs": [speech_member, text_member], "calibrate": False})
    samples = fake_corpora.generate_tone("clip", pitch=280)
    classifier = EmotionClassifier(ensemble / FOLD_MODEL, precision="fp32", trust_code=True)
    (actual,) = classifier.classify_batch(samples, texts=[""])
    (expected,) = EmotionClassifier(speech_member / FOLD_MODEL, precision="fp32").classify_batch(samples)
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-5)


@pytest.mark.parametrize(
    ("key", "first_options", "second_options"),
    [
        ("text_context_turns", TEXT_ONLY | {"text_context_turns": 1}, TEXT_ONLY | {"text_context_turns": 2}),
        ("transcripts", TEXT_ONLY, ASR_TEXT_ONLY),
        ("asr_model", ASR_TEXT_ONLY, ASR_TEXT_ONLY | {"asr_model": "mock/second"}),
        ("language", ASR_TEXT_ONLY, ASR_TEXT_ONLY | {"language": "de"}),
        ("speech_test_channel", SPEECH_ONLY, SPEECH_ONLY | {"speech_test_channel": "telephone"}),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_conflicting_member_inputs_are_rejected(
    run_cache, run_cli_expecting_error, key, first_options, second_options, is_nested
):
    first_run = run_cache.train_run(first_options)
    second_run = run_cache.train_run(second_options)
    if is_nested:
        first_run = run_cache.train_run({"ensemble_runs": [first_run, first_run]})
    overrides = run_cache.build_overrides({"ensemble_runs": [first_run, second_run]})
    message = run_cli_expecting_error("train", RIDGE_RECIPE, **overrides, output_folder="ensemble")
    assert f"{key} differs" in message
    assert str(second_run) in message
    assert not Path("ensemble").exists()


def test_conflicting_transcripts_are_rejected(run_cache, run_cli_expecting_error):
    rows = pd.read_csv(run_cache.table_path, keep_default_na=False)
    rows.loc[rows["wav"] == "s0_1.wav", "text"] = "corrigé"
    corrected_table_path = run_cache.table_path.with_name("corrected.csv")
    rows.to_csv(corrected_table_path, index=False)
    members = [run_cache.train_run(TEXT_ONLY), run_cache.train_run(TEXT_ONLY | {"table": corrected_table_path})]
    message = run_cli_expecting_error(
        "train", RIDGE_RECIPE, **run_cache.build_overrides({"ensemble_runs": members}), output_folder="ensemble"
    )
    assert f"{members[0]} and {members[1]} differ in the text of 's0_1'" in message


def test_missing_manifests_need_equal_settings(run_cache, context_members, run_cli_expecting_error, tmp_path):
    member = shutil.copytree(context_members[1], tmp_path / "member")
    shutil.rmtree(member / "manifests")
    options = {"ensemble_runs": [context_members[0], member]}
    overrides = run_cache.build_overrides(options)
    message = run_cli_expecting_error("train", RIDGE_RECIPE, **overrides, output_folder="ensemble")
    assert "text_context_turns: 2" in message
    assert_reproduces_predictions(run_cache.train_run(options | {"text_context_turns": 2}))


def test_nested_ensemble_exports_with_context(run_cache, context_members):
    speech_member = run_cache.train_run(SPEECH_ONLY)
    inner_ensemble = run_cache.train_run({"ensemble_runs": [context_members[1], speech_member]})
    model_directory = run_cache.train_run({"ensemble_runs": [inner_ensemble, speech_member]}) / FOLD_MODEL
    run_cli("export", model_directory, output_folder="onnx")
    session = onnxruntime.InferenceSession("onnx/model.onnx")
    classifier = EmotionClassifier(model_directory, precision="fp32")
    for text in ("peur", ""):
        utterance = Utterance(fake_corpora.generate_tone("clip", pitch=280), text, "assez")
        input_ids, turn_mask = classifier.model.branches[0].encoder.extract_frozen_features(utterance).numpy()
        (actual,) = session.run(None, {"samples": utterance.samples, "input_ids": input_ids, "is_own": turn_mask})
        (expected,) = classifier.classify_utterances([utterance])
        np.testing.assert_allclose(actual, list(expected.probabilities.values()), atol=1e-3)


def test_export_rejects_two_text_encoders(run_cache, context_members, run_cli_expecting_error):
    model_directory = run_cache.train_run({"ensemble_runs": context_members}) / FOLD_MODEL
    assert "several text encoders" in run_cli_expecting_error("export", model_directory, output_folder="onnx")
