"""The Python interface, `EmotionClassifier`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
import torch

from speechbrain_ser import EmotionClassifier, InputError
from tests.support.common import SAMPLE_DIRECTORY
from tests.support.fake_corpora import generate_tone

pytestmark = pytest.mark.usefixtures("tones_are_speech")


@pytest.fixture(scope="module")
def speech_classifier(speech_run):
    return EmotionClassifier.from_hparams(source=speech_run / "model", run_opts={"device": "cpu", "precision": "fp32"})


@pytest.fixture(scope="module")
def fusion_classifier(fusion_run):
    return EmotionClassifier(fusion_run / "model")


@pytest.fixture(scope="module")
def clip_path(table):
    return table.parent / "clips/s1_fear_0.wav"


@pytest.fixture(scope="module")
def samples(clip_path):
    return soundfile.read(clip_path, dtype="float32")[0]


@pytest.fixture(scope="module")
def sample_rows():
    return list(pd.read_csv(SAMPLE_DIRECTORY / "segments.csv").head(12).itertuples())


def classify_row(classifier, row, text):
    return classifier.classify_file(
        SAMPLE_DIRECTORY / row.wav, text, start=row.start, stop=row.stop, channel=row.channel
    )


def assert_matches_file(prediction, classifier, clip_path):
    assert prediction.label == "fear"
    assert prediction.probabilities == pytest.approx(classifier.classify_file(clip_path).probabilities, abs=1e-4)


def test_float_array_matches_file(speech_classifier, clip_path, samples):
    (prediction,) = speech_classifier.classify_batch(samples)
    assert_matches_file(prediction, speech_classifier, clip_path)


def test_integer_array_matches_file(speech_classifier, clip_path):
    integer_samples, _ = soundfile.read(clip_path, dtype="int16")
    (prediction,) = speech_classifier.classify_batch([integer_samples])
    assert_matches_file(prediction, speech_classifier, clip_path)


def test_padded_batch_matches_file(speech_classifier, clip_path, samples):
    padded_samples = np.pad(samples, (0, len(samples)))
    batch = torch.tensor(np.stack([padded_samples, generate_tone(1, seconds=1)]))
    prediction, _ = speech_classifier.classify_batch(batch, torch.tensor([0.5, 1.0]))
    assert_matches_file(prediction, speech_classifier, clip_path)


def test_other_sample_rate_is_resampled(speech_classifier, samples):
    (prediction,) = speech_classifier.classify_batch([soxr.resample(samples, 16000, 44100)], sample_rate=44100)
    assert prediction.label == "fear"


def test_rejected_clip_has_nan_embedding(speech_classifier, samples):
    embeddings = speech_classifier.encode_batch([samples, np.zeros_like(samples)])
    assert embeddings.shape == (2, 2 * 2 * 32)  # the encoder is pruned to its first layer
    assert np.isfinite(embeddings[0]).all()
    assert np.isnan(embeddings[1]).all()


def test_stereo_array_is_rejected(speech_classifier, samples):
    with pytest.raises(InputError, match="one channel"):
        speech_classifier.classify_batch(np.stack([samples, samples], 1))


def test_missing_text_is_transcribed(fusion_classifier, sample_rows):
    row = sample_rows[1]
    prediction = classify_row(fusion_classifier, row, None)
    assert prediction.text
    assert prediction == classify_row(fusion_classifier, row, prediction.text)
    assert prediction.probabilities != classify_row(fusion_classifier, row, "").probabilities


def test_asr_uses_the_training_language(fusion_classifier):
    decoder = fusion_classifier.transcriber.whisper
    assert decoder.tokenizer.decode(decoder.language_token_id) == "<|fr|>"


def test_classifier_is_thread_safe(fusion_classifier, sample_rows):
    def classify_transcribed_row(row):
        return classify_row(fusion_classifier, row, row.text)

    with ThreadPoolExecutor(8) as executor:
        actual = list(executor.map(classify_transcribed_row, sample_rows * 20))
    expected = [classify_transcribed_row(row) for row in sample_rows]
    assert actual == expected * 20
