"""The bundled model, and the rejection of audio without speech."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.config.pretrained import STARTER_DIRECTORY
from tests.support.common import run_cli
from tests.support.fake_corpora import generate_tone

SAMPLE_RATE = 16000
TIMES = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
NON_SPEECH_CLIPS = {
    "dial tone": np.sin(2 * np.pi * 350 * TIMES) + np.sin(2 * np.pi * 440 * TIMES),
    "busy tone": np.where(TIMES % 1 < 0.5, np.sin(2 * np.pi * 425 * TIMES), 0),
    "hum": generate_tone(0, 50, 3),
    "noise": np.random.default_rng(0).standard_normal(len(TIMES)),
}


@pytest.fixture(scope="module")
def starter():
    return EmotionClassifier("starter")


@pytest.mark.parametrize("clip_name", NON_SPEECH_CLIPS)
def test_non_speech_is_rejected(starter, clip_name):
    (prediction,) = starter.classify_batch([NON_SPEECH_CLIPS[clip_name]])
    assert prediction.label is None
    assert prediction.reason == "no speech"


def test_keep_non_speech_disables_rejection(speech_run):
    soundfile.write("tone.wav", NON_SPEECH_CLIPS["dial tone"] / 4, SAMPLE_RATE)
    run_cli("predict", speech_run / "model", "tone.wav", output="out.csv")
    predictions = pd.read_csv("out.csv", keep_default_na=False)
    assert predictions["predicted"].tolist() == [""]
    assert predictions["note"].tolist() == ["no speech"]

    run_cli("predict", speech_run / "model", "tone.wav", "--keep_non_speech", output="out.csv")
    assert pd.read_csv("out.csv")["predicted"].notna().all()


def test_starter_has_five_labels(starter):
    assert starter.labels == ["anger", "fear", "happiness", "neutral", "sadness"]


def test_starter_is_under_one_megabyte():
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.iterdir()) < 1e6


def test_card_states_revision_and_threshold(starter):
    model_card = (STARTER_DIRECTORY / "README.md").read_text()
    assert starter.model.branches[0].encoder.revision in model_card
    assert starter.alert_threshold.format_summary() in model_card
