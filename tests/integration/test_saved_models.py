"""Each kind of saved model reproduces its predictions, in a new process and as ONNX.

The ONNX tests are in this module so that they share its trained models.
"""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

from speechbrain_ser import EmotionClassifier, InputError
from speechbrain_ser.models.encoders.base import Utterance
from tests.support.common import build_arguments, run_cli
from tests.support.fake_corpora import generate_tone
from tests.support.model_kinds import MODEL_KINDS

pytestmark = pytest.mark.usefixtures("tones_are_speech")

TEST_MANIFEST = "manifests/fold_2/test.csv"


@pytest.fixture(scope="module")
def runs_directory(tiny_overrides, encoders, tmp_path_factory):
    directory = tmp_path_factory.mktemp("kinds")
    for name, kind in MODEL_KINDS.items():
        encoder_keys = {"speech": kind.speech_encoder, "text": kind.text_encoder}
        modalities = [modality for modality, key in encoder_keys.items() if key]
        encoder_overrides = {f"{modality}_encoder": encoders[encoder_keys[modality]] for modality in modalities}
        overrides = tiny_overrides | encoder_overrides | kind.overrides | {"modalities": modalities or ["speech"]}
        run_cli("train", kind.recipe, **overrides, folds=2, output_folder=directory / name)
    return directory


@pytest.fixture
def model_directory(runs_directory, tmp_path):
    """Copy the paper's model, so that a test may corrupt it."""
    return shutil.copytree(runs_directory / "paper/model", tmp_path / "model")


def replace_in_file(path, old_text, new_text):
    path.write_text(path.read_text().replace(old_text, new_text))


def test_moved_models_predict_offline(runs_directory, tmp_path):
    commands = []
    for name in MODEL_KINDS:
        moved_directory = shutil.copytree(runs_directory / name / "fold_2/model", tmp_path / "path with spaces" / name)
        arguments = ["predict", moved_directory, runs_directory / name / TEST_MANIFEST, "--keep_non_speech"]
        commands.append(build_arguments(*arguments, output=f"{name}.csv", precision="fp32"))
    script = f"from speechbrain_ser.cli import main; assert not any(map(main, {commands}))"
    empty_cache = str(tmp_path / "empty")
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": empty_cache, "SPEECHBRAIN_SER_CACHE": empty_cache}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)

    for name in MODEL_KINDS:
        actual = pd.read_csv(f"{name}.csv")
        expected = pd.read_csv(runs_directory / name / "predictions.csv")
        assert actual[["ID", "predicted"]].equals(expected[["ID", "predicted"]]), name
        np.testing.assert_allclose(actual.filter(regex="^p_"), expected.filter(regex="^p_"), atol=1e-4, err_msg=name)


def assert_example_runs_without_torch(classifier, clip_path):
    script = "import sys, runpy; sys.modules['torch'] = None; runpy.run_path('onnx/example.py')"
    output = subprocess.check_output([sys.executable, "-c", script, clip_path, "le chat"])
    expected = classifier.classify_file(clip_path, "le chat").probabilities
    assert json.loads(output) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", MODEL_KINDS)
def test_onnx_matches_at_three_lengths(runs_directory, name):
    run_cli("export", runs_directory / name / "model", output_folder="onnx")
    session = onnxruntime.InferenceSession("onnx/model.onnx")
    input_names = [graph_input.name for graph_input in session.get_inputs()]
    classifier = EmotionClassifier(runs_directory / name / "model", precision="fp32")
    for duration, text in [(0.1, "oui"), (2.3, ""), (41, "une phrase plus longue")]:
        utterance = Utterance(generate_tone(duration, seconds=duration), text)
        inputs = {"samples": utterance.samples}
        if classifier.reads_text:
            inputs["input_ids"], inputs["is_own"] = (
                classifier.model.branches[-1].encoder.extract_frozen_features(utterance).numpy()
            )
        (actual,) = session.run(None, {input_name: inputs[input_name] for input_name in input_names})
        (expected,) = classifier.classify_utterances([utterance], skip_vad=True)
        np.testing.assert_allclose(actual, list(expected.probabilities.values()), atol=1e-3)
    if name in ("paper", "ridge"):
        assert_example_runs_without_torch(classifier, pd.read_csv(runs_directory / name / TEST_MANIFEST)["wav"][0])


def test_loading_ignores_encoder_code(model_directory, tmp_path):
    (model_directory / "encoder_1/custom.py").write_text("open('executed', 'w')")
    config_path = model_directory / "encoder_1/config.json"
    config = json.loads(config_path.read_text())
    config["auto_map"] = {"AutoModel": "custom.Model", "AutoConfig": "custom.Config"}
    config_path.write_text(json.dumps(config))
    assert EmotionClassifier(model_directory).labels == ["anger", "fear", "neutral"]
    assert not (tmp_path / "executed").exists()


def test_missing_weights_are_rejected(model_directory):
    weights_path = model_directory / "trained.safetensors"
    weights = load_file(weights_path)
    save_file({name: tensor.clone() for name, tensor in weights.items() if not name.startswith("head")}, weights_path)
    with pytest.raises(InputError, match="incomplete or damaged"):
        EmotionClassifier(model_directory)


def test_unknown_class_is_rejected(model_directory):
    replace_in_file(model_directory / "model.json", "Wav2Vec2Encoder", "os.system")
    with pytest.raises(InputError, match=r"uses the class os\.system"):
        EmotionClassifier(model_directory)


def test_newer_format_is_rejected(model_directory):
    replace_in_file(model_directory / "model.json", '"format_version": 3', '"format_version": 4')
    with pytest.raises(InputError, match="format version 4"):
        EmotionClassifier(model_directory)


def test_run_directory_error_suggests_its_model(runs_directory):
    with pytest.raises(InputError, match=r"Did you mean .*model"):
        EmotionClassifier(runs_directory / "paper")
