"""Streams on the bundled audio: input validation, dialogue context and regression models."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import EmotionClassifier, InputError
from tests.support.common import SAMPLE_DIRECTORY, run_cli
from tests.support.regression import build_rated_rows
from tests.support.streams import assert_events_match_rows, collect_final_events, split_randomly

SAMPLE_RATE = 8000
FRAME_SAMPLES = 160
OVERLAP_DELAY_SAMPLES = 16_000
MAX_EVENT_LATENCY_SECONDS = 0.75
STEREO_SAMPLES = soundfile.read(SAMPLE_DIRECTORY / "synthetic_01.flac", dtype="int16")[0]
MONO_SAMPLES = STEREO_SAMPLES[:, 0]
OVERLAPPING_SAMPLES = np.stack([MONO_SAMPLES, np.roll(STEREO_SAMPLES[:, 1], OVERLAP_DELAY_SAMPLES)], axis=1)


def analyze_samples(model_directory, samples, directory, **options):
    """Run `analyze` on `samples`, with its input and output in `directory`, and return the table of segments."""
    soundfile.write(directory / "call.wav", samples, SAMPLE_RATE)
    output_directory = directory / "analysis"
    options |= {"output_folder": output_directory, "precision": "fp32", "speakers": 1}
    run_cli("analyze", model_directory, directory / "call.wav", **options)
    return pd.read_csv(output_directory / "call.csv")


@pytest.fixture(scope="module")
def classifier(speech_run):
    return EmotionClassifier(speech_run / "model", precision="fp32")


@pytest.fixture(scope="module")
def context_model(tiny_overrides, encoders, tmp_path_factory):
    """Return the directory of a text model that reads the two previous turns. Whisper is mocked while it is in use."""
    output_directory = tmp_path_factory.mktemp("context") / "run"
    overrides = tiny_overrides | {"text_encoder": encoders["camembert"], "text_context_turns": 2, "calibrate": False}
    run_cli("train", "recipes/custom/text/recommended.yaml", **overrides, folds=1, output_folder=output_directory)

    def transcribe_clips(clips, cache_directory=None):
        return [f"oui {len(clip)}" for clip in clips]

    transcriber = SimpleNamespace(
        transcribe_clips=transcribe_clips, transcribe_cached=transcribe_clips, fingerprint="mock"
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(EmotionClassifier, "transcriber", transcriber)
        yield output_directory / "model"


@pytest.fixture(scope="module")
def context_classifier(context_model):
    return EmotionClassifier(context_model, precision="fp32")


@pytest.fixture(scope="module")
def overlapping_rows(context_model, tmp_path_factory):
    """Return the table from `analyze` for `OVERLAPPING_SAMPLES`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        # Only `analyze` removes crosstalk, which would trim the overlapping turns.
        monkeypatch.setattr(
            "speechbrain_ser.analysis.pipeline.detect_crosstalk", lambda levels, *_: np.zeros(len(levels), bool)
        )
        rows = analyze_samples(context_model, OVERLAPPING_SAMPLES, tmp_path_factory.mktemp("overlap"))
    assert not rows["stop"].is_monotonic_increasing  # one turn lies within another
    return rows


def test_mono_context_equals_analyze(context_model, context_classifier, tmp_path):
    samples = np.concatenate(STEREO_SAMPLES.T)  # one channel alone has too few turns
    expected_rows = analyze_samples(context_model, samples, tmp_path)
    events = collect_final_events(context_classifier.stream(SAMPLE_RATE), split_randomly(samples, 4000))
    assert_events_match_rows(events, expected_rows)
    assert [event.text for event in events] == expected_rows["text"].tolist()


@pytest.mark.parametrize("max_chunk_size", [300, 20_000, 10**8])
def test_stereo_context_equals_analyze(context_classifier, overlapping_rows, max_chunk_size):
    stream = context_classifier.stream(SAMPLE_RATE, channels=2)
    events = collect_final_events(stream, split_randomly(OVERLAPPING_SAMPLES, max_chunk_size))
    assert_events_match_rows(events, overlapping_rows)
    assert [event.channel for event in events] == overlapping_rows["channel"].tolist()


def test_deferred_turn_gets_provisional_event(context_classifier):
    stream = context_classifier.stream(SAMPLE_RATE, channels=2)
    first_event_times = {}
    final_event_times = {}
    for offset in range(0, len(OVERLAPPING_SAMPLES), FRAME_SAMPLES):
        for event in stream.push(OVERLAPPING_SAMPLES[offset : offset + FRAME_SAMPLES]):
            turn_key = (event.channel, event.start, event.stop)
            first_event_times.setdefault(turn_key, offset / SAMPLE_RATE)
            if event.final:
                final_event_times[turn_key] = offset / SAMPLE_RATE

    assert any(final_time > first_event_times[turn_key] for turn_key, final_time in final_event_times.items())
    for channel, start, stop in final_event_times:
        assert first_event_times[channel, start, stop] < stop + MAX_EVENT_LATENCY_SECONDS


@pytest.mark.parametrize("chunk", [np.zeros(160), np.zeros((2, 160)), b"\0\0"], ids=["mono", "transposed", "bytes"])
def test_stereo_stream_rejects_other_shapes(classifier, chunk):
    with pytest.raises(InputError, match=r"shape \(samples, 2\)"):
        classifier.stream(SAMPLE_RATE, channels=2).push(chunk)


@pytest.mark.parametrize(("parameter", "value"), [("channels", 0), ("sample_rate", 8)])
def test_out_of_range_argument_is_rejected(classifier, parameter, value):
    with pytest.raises(InputError, match=f"{parameter} must be"):
        classifier.stream(**{parameter: value})


def test_invalid_chunk_does_not_change_state(classifier):
    stream = classifier.stream(SAMPLE_RATE)
    for chunk, message in [(STEREO_SAMPLES, "one channel"), (b"\0\0", "bytes"), ([np.nan], "NaN|not numbers")]:
        with pytest.raises(InputError, match=message):
            stream.push(chunk)
    expected_events = collect_final_events(classifier.stream(SAMPLE_RATE), [MONO_SAMPLES])
    assert expected_events
    assert collect_final_events(stream, [[], MONO_SAMPLES]) == expected_events
    assert stream.close() == []


def test_closed_stream_rejects_samples(classifier):
    stream = classifier.stream(SAMPLE_RATE)
    stream.close()
    with pytest.raises(InputError, match="closed"):
        stream.push(MONO_SAMPLES)


@pytest.fixture(scope="module")
def regression_analysis(tiny_overrides, table, encoders, tmp_path_factory):
    """Train a regression model, analyze `MONO_SAMPLES`, and return both directories and the predicted ratings."""
    directory = tmp_path_factory.mktemp("regression")
    build_rated_rows(table).to_csv(directory / "ratings.csv", index=False)
    overrides = tiny_overrides | {
        "table": directory / "ratings.csv",
        "targets": "[arousal, valence]",
        "speech_encoder": encoders["whisper"],
    }
    run_cli("train", "recipes/custom/speech/recommended.yaml", **overrides, output_folder=directory / "run")
    model_directory = directory / "run" / "model"
    rows = analyze_samples(model_directory, MONO_SAMPLES, directory, rank_by="valence")
    ratings = rows.filter(like="predicted").dropna()
    return SimpleNamespace(model_directory=model_directory, directory=directory, ratings=ratings)


def test_stream_ratings_equal_analyze(regression_analysis):
    expected_ratings = regression_analysis.ratings
    assert list(expected_ratings) == ["predicted_arousal", "predicted_valence"]
    assert len(expected_ratings) > 3

    stream = EmotionClassifier(regression_analysis.model_directory, precision="fp32").stream(SAMPLE_RATE)
    events = collect_final_events(stream, [MONO_SAMPLES])
    ratings = [list(event.ratings.values()) for event in events if event.ratings]
    assert np.allclose(ratings, expected_ratings, atol=0.01)


def test_calls_are_ranked_by_rating(regression_analysis):
    call_scores = pd.read_csv(regression_analysis.directory / "analysis" / "index.csv")["score"]
    valences = regression_analysis.ratings["predicted_valence"]
    assert call_scores.between(valences.min(), valences.max()).all()


def test_select_rejects_ratings(regression_analysis, run_cli_expecting_error):
    analysis_directory = regression_analysis.directory / "analysis"
    message = run_cli_expecting_error("select", analysis_directory, count=2, output_folder="selection")
    assert "contains ratings" in message


def test_alerts_rejects_regression_model(regression_analysis, run_cli_expecting_error):
    inputs = (regression_analysis.model_directory, regression_analysis.directory / "call.wav")
    assert "gives ratings" in run_cli_expecting_error("alerts", *inputs, per_hour=2, output_folder="alert_model")
