"""Diarization, crosstalk removal and speaker linking on real calls."""

import itertools

import numpy as np
import pandas as pd
import pytest
import soundfile
from safetensors.numpy import load_file
from scipy.optimize import linear_sum_assignment

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.pipeline import diarize_call
from speechbrain_ser.audio.recording import Recording
from tests.support.common import get_real_data, run_cli
from tests.support.real_calls import build_activity_mask, read_reference_segments

pytestmark = pytest.mark.real_data

SAMPLE_RATE = 8000


@pytest.fixture(scope="module")
def calls():
    """Return the samples of each call, of shape (samples, 2)."""
    return [soundfile.read(path, dtype="float32")[0] for path in read_reference_segments()]


def diarize_samples(samples, speaker_count=None):
    soundfile.write("call.wav", samples, SAMPLE_RATE, "FLOAT")
    return diarize_call(Recording("call.wav"), CallOptions(speaker_count=speaker_count), max_turn_seconds=15)


def count_correct_frames(reference_rows, segments):
    """Return the number of single-speaker frames with the correct speaker, under the best mapping, and their total."""
    reference_mask = build_activity_mask(reference_rows)
    single_speaker_mask = reference_mask & (reference_mask.sum(axis=0) == 1)
    overlap_counts = single_speaker_mask.astype(float) @ build_activity_mask(segments, "voice").T
    return overlap_counts[linear_sum_assignment(-overlap_counts)].sum(), single_speaker_mask.sum()


def test_mono_mix_has_two_speakers(calls):
    frame_counts = []
    for samples, reference_rows in zip(calls, read_reference_segments().values(), strict=True):
        segments = diarize_samples(samples.mean(axis=1))
        assert {segment.voice for segment in segments} == {1, 2}
        assert all(segment.start >= previous.stop for previous, segment in itertools.pairwise(segments))
        frame_counts.append(count_correct_frames(reference_rows, segments))
    correct_count, total_count = np.sum(frame_counts, axis=0)
    assert correct_count / total_count >= 0.95


@pytest.mark.parametrize("call_index", range(3))
@pytest.mark.parametrize("channel", [0, 1])
def test_single_speaker_is_not_split(calls, call_index, channel):
    segments = diarize_samples(calls[call_index][:, channel])
    assert {(segment.voice, segment.role) for segment in segments} == {(1, "")}


def test_speaker_count_splits_single_speaker(calls):
    assert {segment.voice for segment in diarize_samples(calls[2][:, 1], speaker_count=3)} == {1, 2, 3}


def test_speaker_count_merges_two_speakers(calls):
    assert {segment.voice for segment in diarize_samples(calls[2].mean(axis=1), speaker_count=1)} == {1}


@pytest.mark.parametrize(("gain", "delay_samples"), [(0.1, 0), (0.03, 2000)], ids=["crosstalk", "echo"])
def test_leakage_creates_no_segments(calls, gain, delay_samples):
    samples = calls[2]
    leakage = gain * np.pad(samples, ((delay_samples, 0), (0, 0)))[: len(samples), ::-1]
    clean_mask = build_activity_mask(diarize_samples(samples))
    segments = diarize_samples(samples + leakage)
    assert all((build_activity_mask([segment]) & clean_mask).any() for segment in segments)
    assert (build_activity_mask(segments) & clean_mask).sum() > 0.93 * clean_mask.sum()

    agent_only_samples = np.stack([leakage[:, 0], samples[:, 1]], axis=1)
    assert {segment.channel for segment in diarize_samples(agent_only_samples)} == {1}


@pytest.fixture(scope="module")
def analysis_directory(speech_run, tmp_path_factory):
    """Return the analysis of three calls by two commands. The last two calls have the same agent."""
    paths = sorted(get_real_data("calls").glob("*.wav"))
    directory = tmp_path_factory.mktemp("analysis")
    run_cli("analyze", speech_run / "model", *paths[5:7], output_folder=directory)
    run_cli("analyze", speech_run / "model", paths[7], output_folder=directory)
    return directory


@pytest.fixture(scope="module")
def analysis_rows(analysis_directory):
    return pd.concat([pd.read_csv(path) for path in sorted(analysis_directory.glob("0*.csv"))], ignore_index=True)


def test_recurring_agent_is_one_speaker(analysis_directory, analysis_rows):
    agents = analysis_rows[analysis_rows["role"] == "agent"].groupby("call")["speaker"].first().tolist()
    assert agents[0] != agents[1]
    assert agents[1] == agents[2]
    assert analysis_rows["speaker"].nunique() == 5
    (registry_path,) = analysis_directory.glob(".*/*.safetensors")
    assert set(load_file(registry_path)) == set(agents)


def test_roles_are_inferred_from_speaking_order(analysis_rows):
    assert (analysis_rows["role"] == analysis_rows["channel"].map({0: "caller", 1: "agent"})).all()
    assert analysis_rows["role_guessed"].all()


def test_labeled_analysis_is_a_training_table(analysis_rows, tiny_overrides, encoders, tmp_path):
    analysis_rows.assign(label=np.resize(["calm", "tense"], len(analysis_rows))).to_csv("labeled.csv", index=False)
    overrides = tiny_overrides | {"table": "labeled.csv", "speech_encoder": encoders["whisper"]}
    run_cli("prepare", "recipes/custom/speech/recommended.yaml", **overrides, output_folder="run")
    test_rows = pd.concat(pd.read_csv(path) for path in tmp_path.glob("run/manifests/*/test.csv"))
    assert set(test_rows["ID"]) == set(analysis_rows["ID"])
