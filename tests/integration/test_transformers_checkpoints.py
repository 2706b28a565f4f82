"""transformers audio-classification checkpoints as `MODEL` and as `speech_encoder`.

The checkpoints are look-alikes: the real classes and feature extractors, with tiny random weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from speechbrain_ser import EmotionClassifier, InputError
from speechbrain_ser.metrics.alerts import AlertThreshold
from speechbrain_ser.models import load_speech_encoder
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.waveform import SPEECH_LEVEL, normalize_level
from speechbrain_ser.models.serialization import save_alert_threshold
from tests.support.common import read_metrics, run_cli
from tests.support.server import encode_audio, run_server
from tests.support.tiny_encoders import (
    TRANSFORMER_SIZES,
    WAV2VEC2_SIZES,
    WHISPER_SIZES,
    randomize_parameters,
    update_json_file,
)

LABELS = ["neu", "Hap", "ang", "LABEL_3"]
# For each family: its model type, its configuration, and its feature extractor with the arguments.
FAMILIES = {
    "wav2vec2": (WAV2VEC2_SIZES | {"use_weighted_layer_sum": True}, "Wav2Vec2", {}),
    "hubert": (WAV2VEC2_SIZES | {"feat_extract_norm": "layer", "conv_bias": True}, "Wav2Vec2", {"do_normalize": False}),
    "wavlm": (WAV2VEC2_SIZES, "Wav2Vec2", {"return_attention_mask": True, "sampling_rate": 8000}),
    "whisper": (WHISPER_SIZES | {"encoder_layers": 1, "decoder_layers": 1}, "Whisper", {}),
    "wav2vec2-bert": (TRANSFORMER_SIZES, "SeamlessM4T", {}),
    "audio-spectrogram-transformer": (TRANSFORMER_SIZES | {"max_length": 100}, "AST", {"max_length": 100, "mean": -6}),
}
CUSTOM_CODE = """
from transformers import Wav2Vec2ForSequenceClassification

class NegatedClassifier(Wav2Vec2ForSequenceClassification):
    def forward(self, input_values):
        output = super().forward(input_values)
        output.logits = -output.logits
        return output
"""


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    for model_type, (options, extractor_name, extractor_options) in FAMILIES.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, id2label=dict(enumerate(LABELS)), **options)
        network = randomize_parameters(transformers.AutoModelForAudioClassification.from_config(config))
        for parameter in network.classifier.parameters():
            parameter.data *= 5  # otherwise the probabilities hardly depend on the audio
        network.save_pretrained(directory / model_type)
        extractor_class = getattr(transformers, f"{extractor_name}FeatureExtractor")
        extractor_class(**extractor_options).save_pretrained(directory / model_type)
    return directory


@pytest.fixture
def checkpoint(checkpoints):
    """Return a copy of the wav2vec2 checkpoint that a test may modify."""
    return shutil.copytree(checkpoints / "wav2vec2", Path("checkpoint"))


def create_clip(seconds, level=0.02):
    times = np.arange(round(16000 * seconds)) / 16000
    noise = np.random.default_rng(0).standard_normal(len(times))
    return (level * (np.sin(2000 * times**2) + 0.3 * noise + 0.2)).astype(np.float32)


def run_pipeline(directory, clip):
    pipeline = transformers.pipeline("audio-classification", str(directory), device="cpu", top_k=None)
    return {entry["label"].lower(): entry["score"] for entry in pipeline({"raw": clip, "sampling_rate": 16000})}


def classify_clip(directory, **options):
    (prediction,) = EmotionClassifier(directory, keep_non_speech=True, **options).classify_batch(create_clip(0.7))
    return prediction


@pytest.mark.parametrize("model_type", FAMILIES)
def test_probabilities_equal_those_of_the_pipeline(checkpoints, model_type):
    clips = [create_clip(31 if model_type == "wav2vec2" else 1.5, level=0.5), create_clip(0.7)]
    classifier = EmotionClassifier(checkpoints / model_type, keep_non_speech=True)
    predictions = classifier.classify_batch(clips)
    assert classifier.labels == ["neu", "hap", "ang", "label_3"]
    assert predictions[0].probabilities != pytest.approx(predictions[1].probabilities, abs=1e-4)
    for clip, prediction in zip(clips, predictions, strict=True):
        assert prediction.probabilities == pytest.approx(run_pipeline(checkpoints / model_type, clip), abs=1e-6)
        assert prediction.embedding.shape == (classifier.model.width,)
    (shortest,) = classifier.classify_batch(create_clip(0.001), skip_vad=True)
    assert sum(shortest.probabilities.values()) == pytest.approx(1)


def test_multi_label_and_regression_heads_match_the_pipeline(checkpoint):
    update_json_file(checkpoint / "config.json", problem_type="multi_label_classification")
    expected = run_pipeline(checkpoint, create_clip(0.7))
    assert classify_clip(checkpoint).probabilities == pytest.approx(expected, abs=1e-6)
    merged = classify_clip(checkpoint, label_map={"hap": "ang"})
    assert merged.probabilities["ang"] == pytest.approx(max(expected["hap"], expected["ang"]), abs=1e-6)
    with pytest.raises(InputError, match="multi-label"):
        classify_clip(checkpoint, class_shares={"neu": 0.8})

    update_json_file(checkpoint / "config.json", problem_type="regression")
    assert classify_clip(checkpoint).ratings == pytest.approx(run_pipeline(checkpoint, create_clip(0.7)), abs=1e-5)
    with pytest.raises(InputError, match="cannot merge"):
        classify_clip(checkpoint, label_map={"hap": "ang"})


def test_label_map_adds_merged_probabilities_and_renormalizes(checkpoint):
    original = classify_clip(checkpoint).probabilities
    total = 1 - original["label_3"]
    expected = {"neu": original["neu"] / total, "aroused": (original["hap"] + original["ang"]) / total}
    prediction = classify_clip(checkpoint, label_map={"Hap": "aroused", "ang": "Aroused", "LABEL_3": None})
    assert prediction.probabilities == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match=r"no label 'angr'\. Did you mean 'ang'"):
        classify_clip(checkpoint, label_map={"angr": "anger"})


def test_evaluate_writes_the_labels_of_the_table(checkpoint, table, speech_run):
    first, second, *others = read_metrics(speech_run)["labels"]
    label_map = {"neu": first, "Hap": second, "ang": second, "LABEL_3": None} | dict.fromkeys(others)
    run_cli("evaluate", checkpoint, table, label_map=json.dumps(label_map), output_folder="theirs")
    assert any("does not record its training audio" in note for note in read_metrics(Path("theirs"))["notes"])
    evaluated = pd.read_csv("theirs/predictions.csv").set_index("ID")
    run_predictions = pd.read_csv(speech_run / "predictions.csv").set_index("ID")
    assert evaluated["label"].to_dict() == run_predictions["label"][lambda labels: ~labels.isin(others)].to_dict()
    assert set(evaluated["predicted"]) <= {first, second}

    run_cli("predict", checkpoint, table, "--keep_non_speech", label_map="{LABEL_3: null}", output="predicted.csv")
    predicted = pd.read_csv("predicted.csv").set_index("ID").loc[evaluated.index]
    np.testing.assert_allclose(evaluated[f"p_{second}"], predicted["p_hap"] + predicted["p_ang"], atol=1e-6)


@pytest.mark.parametrize(
    ("keeps_head", "message"), [(False, "lacks classifier.bias and 1 other.*random"), (True, "has attention.weight")]
)
def test_custom_head_without_code_is_refused(checkpoint, keeps_head, message):
    weights = load_file(checkpoint / "model.safetensors") | {"attention.weight": torch.ones(1)}
    if not keeps_head:
        weights = {name.replace("classifier.", "classifier.out_proj."): tensor for name, tensor in weights.items()}
    save_file(weights, checkpoint / "model.safetensors")
    with pytest.raises(InputError, match=message):
        EmotionClassifier(checkpoint)
    assert load_speech_encoder(str(checkpoint)).width == 32


def test_remote_code_runs_only_when_trusted(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    inverses = 1 / np.array(list(classify_clip(checkpoint).probabilities.values()))
    (checkpoint / "custom.py").write_text(CUSTOM_CODE)
    auto_map = {"AutoModelForAudioClassification": "custom.NegatedClassifier"}
    update_json_file(checkpoint / "config.json", auto_map=auto_map, architectures=["NegatedClassifier"])
    with pytest.raises(InputError, match="--trust_code"):
        EmotionClassifier(checkpoint)
    probabilities = classify_clip(checkpoint, trust_code=True).probabilities
    assert list(probabilities.values()) == pytest.approx(inverses / inverses.sum(), abs=1e-6)


def test_alert_threshold_is_stored_beside_the_checkpoint(checkpoint):
    classifier = EmotionClassifier(checkpoint, class_shares={"neu": 0.7})
    expected = classify_clip(checkpoint, class_shares={"neu": 0.7}).probabilities
    fingerprint = classifier.fingerprint
    threshold = AlertThreshold(["ang"], -50.0, 1, [0, 2], 1, 1, [])
    save_alert_threshold(checkpoint, classifier.model.output_transform, threshold)
    prediction = classify_clip(checkpoint)
    assert (prediction.alert, prediction.probabilities) == (True, expected)
    assert EmotionClassifier(checkpoint).fingerprint != fingerprint


def test_server_answers_with_the_labels_of_the_checkpoint(checkpoint):
    with run_server(EmotionClassifier(checkpoint, keep_non_speech=True)) as server:
        event = server.http.post("/predict", content=encode_audio(create_clip(0.5))).json()
    assert list(event["probabilities"]) == ["neu", "hap", "ang", "label_3"]


def test_unsupported_uses_are_explained(checkpoint, table, run_cli_expecting_error):
    assert "is a transformers checkpoint" in run_cli_expecting_error("export", checkpoint, output_folder="onnx")
    assert "in int8" in run_cli_expecting_error("predict", checkpoint, table, output="out.csv", precision="int8")
    update_json_file(checkpoint / "config.json", id2label={0: "sad", 1: "Sad"})
    assert "id2label" in run_cli_expecting_error("predict", checkpoint, table, output="out.csv")


@pytest.mark.parametrize("model_type", ["wav2vec2", "hubert", "wav2vec2-bert", "audio-spectrogram-transformer"])
@torch.no_grad()
def test_speech_encoder_has_the_hidden_states_of_the_checkpoint(checkpoints, model_type):
    directory = checkpoints / model_type
    encoder = load_speech_encoder(str(directory)).eval()
    network = transformers.AutoModelForAudioClassification.from_pretrained(directory).base_model
    feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    clips = [create_clip(0.895), create_clip(0.495)]
    *_, states = encoder.hidden_states([encoder.extract_frozen_features(Utterance(clip)) for clip in clips])
    for clip, state in zip(clips, states, strict=True):
        samples = SPEECH_LEVEL * normalize_level(torch.tensor(clip)).numpy()
        expected = network(**feature_extractor(samples, sampling_rate=16000, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(state, expected[0], atol=2e-3, rtol=0)


@pytest.mark.parametrize(("model_type", "prefix"), [("wavlm", "wavlm.encoder."), ("whisper", "encoder.")])
def test_speech_encoder_has_the_weights_of_the_checkpoint(checkpoints, model_type, prefix):
    expected = load_file(checkpoints / model_type / "model.safetensors")[f"{prefix}layers.0.final_layer_norm.bias"]
    encoder = load_speech_encoder(str(checkpoints / model_type))
    assert torch.equal(encoder.layers[0].final_layer_norm.bias, expected)
