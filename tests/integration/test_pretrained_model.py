"""Runs that start from `pretrained_model`. The start is a tiny model of tones, and the new tones are 20% higher."""

import itertools
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.data.starting_model import find_starting_model
from speechbrain_ser.metrics.alerts import AlertThreshold
from speechbrain_ser.models.serialization import load_description, load_model, save_alert_threshold
from speechbrain_ser.training.pretrained_model import load_starting_model, transfer_head
from tests.support.common import PAPER_RECIPE, build_arguments, read_metrics, run_cli
from tests.support.fake_corpora import write_clip, write_rows

pytestmark = pytest.mark.usefixtures("tones_are_speech")

ADAPT_RECIPE = "recipes/custom/speech/adapt.yaml"
RIDGE_RECIPE = "recipes/custom/speech/recommended.yaml"
PITCH_BY_LABEL = {"colère": 240, "peur": 480, "neutre": 960}
RUN = Path("run")


def write_table(speaker_count, labels=tuple(PITCH_BY_LABEL), repetition_count=1):
    """Write labels.csv. The neutral rows are its random sample."""
    rows = []
    for speaker, label, repetition in itertools.product(range(speaker_count), labels, range(repetition_count)):
        wav = Path(f"new/{speaker}_{label}_{repetition}.wav")
        write_clip(wav, pitch=PITCH_BY_LABEL[label], seconds=0.5 + 0.05 * speaker)
        sample = "random" if label == "neutre" else "chosen"
        rows.append({"wav": wav, "speaker": f"new{speaker}", "label": label, "text": "oui", "sample": sample})
    return write_rows(Path("labels.csv"), rows)


def train(recipe, start, table, **overrides):
    options = {"corpus": "custom", "precision": "fp32", "output_folder": RUN} | overrides
    run_cli("train", recipe, pretrained_model=start, table=table, **options)
    return read_metrics(RUN)


def assert_fold_model_reproduces_predictions():
    classifier = EmotionClassifier(RUN / "fold_1/model", precision="fp32")
    wavs = pd.read_csv(RUN / "manifests/fold_1/test.csv", index_col="ID")["wav"]
    for _, row in pd.read_csv(RUN / "fold_1/predictions.csv").iterrows():
        expected = {label: row[f"p_{label}"] for label in classifier.labels}
        assert classifier.classify_file(wavs[row["ID"]], text="oui").probabilities == pytest.approx(expected, abs=1e-4)


def read_encoder_weights(model_directory):
    return load_model(model_directory).branches[0].encoder.state_dict()


def test_adapted_model_is_independent_of_its_start(speech_run, table, capsys, run_cli_expecting_error):
    start = shutil.copytree(speech_run / "model", Path("start"))
    threshold = AlertThreshold(["anger"], 1.0, 2.0, [0.0, 9.0], 1.0, 3, [])
    save_alert_threshold(start, load_description(start).output_transform, threshold)
    new_table = write_table(3, repetition_count=2)
    metrics = train(ADAPT_RECIPE, start, new_table)
    assert "18 labels from 3 speakers are too few to tell" in capsys.readouterr().out
    assert "Before and after adaptation" in (RUN / "report.html").read_text()
    for fold in metrics["per_fold"]:
        assert [len(fold["speakers"][split]) for split in ("train", "valid", "test")] == [2, 0, 1]

    predictions = pd.read_csv(RUN / "predictions.csv")
    wavs = pd.concat(map(pd.read_csv, RUN.glob("manifests/*/test.csv"))).set_index("ID")["wav"][predictions["ID"]]
    start_classifier = EmotionClassifier(start, precision="fp32")
    french_labels = {"anger": "colère", "fear": "peur", "neutral": "neutre"}
    start_labels = [french_labels[start_classifier.classify_file(wav).label] for wav in wavs]
    assert list(predictions["start_predicted"]) == start_labels
    assert metrics["pretrained_model"]["wa"] == pytest.approx(100 * (predictions["label"] == start_labels).mean())
    assert metrics["ua"] == 100

    # The random sample is 6 neutral rows, of which a fold trains on 4. Each count is raised by 10.
    description = load_description(RUN / "model")
    assert description.output_transform.class_priors == pytest.approx([10 / 36, 16 / 36, 10 / 36])
    assert load_description(RUN / "fold_1/model").output_transform.class_priors[1] == pytest.approx(14 / 34)
    assert description.alert_threshold is None

    assert "no valid predictions" in run_cli_expecting_error("compare", RUN, RUN, split="valid")
    new_table.write_text(new_table.read_text().replace("chosen", "random", 1))
    (start / "model.json").write_text((speech_run / "model/model.json").read_text())
    options = {"pretrained_model": start, "table": new_table, "precision": "fp32", "output_folder": RUN}
    message = run_cli_expecting_error("train", ADAPT_RECIPE, **options)
    assert "files of pretrained_model changed" in message
    assert "random sample changed" in message

    shutil.rmtree(start)
    assert_fold_model_reproduces_predictions()
    message = run_cli_expecting_error("evaluate", RUN / "model", table, label_map=french_labels, output_folder="out")
    assert "36 of 36 segments overlap" in message


def test_one_speaker_and_a_missing_class(speech_run, capsys):
    metrics = train(ADAPT_RECIPE, speech_run / "model", write_table(1, ["colère", "neutre"], 5), class_shares={})
    output = capsys.readouterr().out
    assert "neither its accuracy nor its gain" in output
    assert "No segment is labelled fear" in output
    assert metrics["pretrained_model"]["gain"] is None
    assert metrics["per_fold"][0]["speakers"] == {"train": [], "valid": [], "test": ["new0"]}

    classifier = EmotionClassifier(RUN / "model")
    assert classifier.labels == ["colère", "fear", "neutre"]
    assert classifier.model.output_transform.expected_shares is None
    assert not torch.equal(classifier.model.head.linear.bias, load_model(RUN / "fold_1/model").head.linear.bias)
    assert classifier.classify_file("new/0_neutre_0.wav").label == "neutre"


def test_two_speakers_with_one_class_and_a_fine_tuned_start(fusion_run):
    table = write_table(2, ["neutre"], 2)
    metrics = train(ADAPT_RECIPE, fusion_run / "model", table, modalities="[speech, text]")
    assert sorted(fold["speakers"]["train"] + fold["speakers"]["test"] for fold in metrics["per_fold"]) == [
        ["new0", "new1"],
        ["new1", "new0"],
    ]
    assert [encoder["mode"] for encoder in metrics["encoders"]] == ["frozen", "frozen"]
    assert metrics["labels"] == ["anger", "fear", "neutre"]
    assert_fold_model_reproduces_predictions()


def test_transferred_head_keeps_the_probabilities(fusion_run):
    recipe = load_recipe(PAPER_RECIPE, build_arguments(pretrained_model=fusion_run / "model"))
    start = find_starting_model(recipe)
    model = load_starting_model(recipe, start).eval()
    embeddings = torch.randn(4, model.width)
    expected = model.output_transform.apply(model.head(embeddings))  # anger, fear, neutral
    match = start.match_labels(recipe, pd.DataFrame({"label": list(PITCH_BY_LABEL)}))
    probabilities = transfer_head(model, match.output_labels, match).head(embeddings).softmax(-1)
    torch.testing.assert_close(probabilities, expected[:, [0, 2, 1]])


def test_fine_tuning_continues_a_loud_units_model(tiny_overrides, encoders):
    pooling = "!name:speechbrain_ser.models.LoudUnits {last: 1}"
    overrides = tiny_overrides | {"speech_encoder": encoders["whisper"], "speech_pooling": pooling, "folds": 1}
    run_cli("train", RIDGE_RECIPE, **overrides, speech_augment=[], output_folder="start")
    options = {"modalities": "speech", "number_of_folds": 3, "folds": 1, "number_of_epochs": 1, "lr": 1e-3}
    metrics = train(PAPER_RECIPE, "start/model", write_table(3), **options)
    assert "start_weight" in metrics["per_fold"][0]["choices"]
    assert_fold_model_reproduces_predictions()

    start_weights = read_encoder_weights(Path("start/model"))
    weights = read_encoder_weights(RUN / "model")
    changes = {name: (weights[name] - tensor).abs().max() for name, tensor in start_weights.items()}
    assert 0 < changes["network.layers.0.fc1.weight"] < 2e-3  # one step of Adam
    assert changes["network.conv1.weight"] == 0


def test_speech_model_starts_one_branch_of_a_fusion(speech_run, encoders):
    options = {"text_encoder": encoders["flaubert"], "number_of_folds": 3, "folds": 1, "speech_augment": []}
    metrics = train("recipes/custom/fusion/recommended.yaml", speech_run / "model", write_table(3), **options)
    assert [encoder["source"] for encoder in metrics["encoders"]] == ["WhisperEncoder of speech-model", "flaubert"]
    torch.testing.assert_close(read_encoder_weights(RUN / "model"), read_encoder_weights(speech_run / "model"))
    assert "start" in json.loads((RUN / "model/training_digests.json").read_text())


def test_start_that_saw_the_test_audio_is_refused(speech_run, table, run_cli_expecting_error):
    message = run_cli_expecting_error("train", ADAPT_RECIPE, pretrained_model=speech_run / "model", table=table)
    assert "36 of the 36 test segments" in message
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("recipe", "overrides", "expected_text"),
    [
        (ADAPT_RECIPE, {"pretrained_model": "null"}, "need pretrained_model"),
        (ADAPT_RECIPE, {"pretrained_model": "{run}"}, "Did you mean"),
        (ADAPT_RECIPE, {"speech_mode": "full"}, "speech_mode must be frozen"),
        (ADAPT_RECIPE, {"modalities": "text"}, "reads only speech"),
        (RIDGE_RECIPE, {"speech_encoder": "{run}/model"}, "set pretrained_model"),
        (RIDGE_RECIPE, {"speech_encoder": "starter"}, "set pretrained_model"),
        (RIDGE_RECIPE, {"warm_start": True, "speech_run": "{run}/model"}, "set pretrained_model"),
    ],
)
def test_invalid_start_is_rejected(speech_run, run_cli_expecting_error, recipe, overrides, expected_text):
    options = {key: str(value).format(run=speech_run) for key, value in overrides.items()}
    assert expected_text in run_cli_expecting_error("train", recipe, table=write_table(5), **options)
