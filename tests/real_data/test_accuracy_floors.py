"""Lower bounds on the accuracy of the starter and of the recommended recipe, on real speech."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.vad.silero import contains_speech
from tests.support.common import get_real_data, read_metrics, run_cli

pytestmark = pytest.mark.real_data

# Each floor is a few points under the measured UA, which varies with the processor's int8 kernels.
STARTER_MIN_UA = 71  # measured: 76.2
RECOMMENDED_MIN_UA = 72  # measured: 78.0
RAVDESS_LABELS = {"01": "neutral", "03": "happiness", "04": "sadness", "05": "anger", "06": "fear"}
EMODB_EMOTION_CODES = "WFANT"  # anger, happiness, fear, neutral, sadness


@pytest.fixture(scope="module")
def starter_predictions(tmp_path_factory):
    """Predict on one sentence of 8 RAVDESS actors, whom the starter was not trained on."""
    directory = get_real_data("ravdess")
    clip_paths = [
        *directory.glob("*/03-01-0[15]-01-01-01-0[1-8].*"),
        *directory.glob("*/03-01-0[3-6]-02-01-01-0[1-8].*"),
    ]
    output_path = tmp_path_factory.mktemp("starter") / "predictions.csv"
    run_cli("predict", "starter", *sorted(clip_paths), output=output_path)
    predictions = pd.read_csv(output_path)
    predictions["label"] = predictions["ID"].str[6:8].map(RAVDESS_LABELS)
    predictions["is_strong"] = predictions["ID"].str[9:11] == "02"
    return predictions


def test_starter_ua_on_ravdess(starter_predictions):
    is_correct = starter_predictions["predicted"] == starter_predictions["label"]
    recall_by_label = is_correct.groupby(starter_predictions["label"]).mean()
    assert len(starter_predictions) == 48
    assert len(recall_by_label) == 5
    assert 100 * recall_by_label.mean() >= STARTER_MIN_UA


def test_alert_score_rises_with_anger(starter_predictions):
    alert_scores = starter_predictions["p_anger"] + starter_predictions["p_fear"]
    mean_scores = alert_scores.groupby([starter_predictions["label"], starter_predictions["is_strong"]]).mean()
    assert mean_scores["anger", True] > mean_scores["anger", False] > mean_scores["neutral", False]
    assert mean_scores["anger", True] > 0.5 > mean_scores["neutral", False]


def test_recommended_ua_on_emodb_subset():
    """The subset is each speaker's first clip of five emotions."""
    clip_paths = {}
    for path in sorted(get_real_data("emodb").glob("wav/*")):
        speaker = path.name[:2]
        emotion_code = path.name[5]
        if emotion_code in EMODB_EMOTION_CODES:
            clip_paths.setdefault((speaker, emotion_code), path)
    Path("emodb").mkdir()
    for path in clip_paths.values():
        shutil.copy(path, "emodb")
    run_cli("train", "recipes/EmoDB/speech/recommended.yaml", data_folder="emodb", output_folder="run")
    results = read_metrics(Path("run"))
    assert results["segments"] == 50
    assert results["ua"] >= RECOMMENDED_MIN_UA


def test_quiet_shouts_and_sobs_are_speech():
    strong_paths = sorted(get_real_data("ravdess").glob("*/03-01-0[456]-02-*"))
    rejected_paths = [path for path in strong_paths if not contains_speech(read_audio(Segment(str(path))) / 4)]
    assert len(strong_paths) == 288
    assert rejected_paths == []
