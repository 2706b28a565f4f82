"""`analyze` followed by `analyze --people` equals `analyze --people`. The model and the pipeline are stubs."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from speechbrain_ser.analysis.analyze import analyze_calls
from speechbrain_ser.analysis.options import AnalysisOptions
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.diarization.embedding import EMBEDDING_SIZE
from speechbrain_ser.diarization.speaker_linking import REGISTRY_FILE
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.storage.outputs import RECORDS_DIRECTORY
from speechbrain_ser.tasks import create_task
from tests.support.fake_analysis import LABELS, NEUTRAL_PROBABILITIES, build_prediction, write_recording

CLASSIFIER = SimpleNamespace(
    task=create_task(LABELS, []),
    usage=SimpleNamespace(synthetic=False),
    fingerprint="stub",
    alert_threshold=None,
    reads_text=False,
    keep_non_speech=False,
    expected_class_priors=None,
)


def run_stub_pipeline(recording):
    prediction = build_prediction(NEUTRAL_PROBABILITIES)
    return [
        Segment(recording.path, 0.0, 0.5, 0, voice=1, role="agent", role_guessed=True, prediction=prediction),
        Segment(recording.path, 0.5, 1.0, 0, voice=2, role="caller", role_guessed=True, prediction=prediction),
    ]


def compute_stub_embeddings(recording, segments):
    """Return a one-hot embedding of the agent whose ID ends the file name of `recording`."""
    agent_id = int(Path(recording.path).stem[-1])
    return {1: np.eye(EMBEDDING_SIZE)[agent_id]}


@pytest.fixture(autouse=True)
def _use_stubs(monkeypatch):
    pipeline = SimpleNamespace(run=run_stub_pipeline)
    monkeypatch.setattr("speechbrain_ser.inference.classifier.load_classifier", lambda _: CLASSIFIER)
    monkeypatch.setattr("speechbrain_ser.analysis.pipeline.CallPipeline", lambda *_: pipeline)
    monkeypatch.setattr("speechbrain_ser.diarization.embedding.load_speaker_encoder", lambda: None)
    monkeypatch.setattr(
        "speechbrain_ser.diarization.speaker_linking.compute_speaker_embeddings", compute_stub_embeddings
    )


def write_calls(directory, agent_ids):
    return [
        write_recording(directory / f"call{index}_agent{agent_id}.wav", duration=1)
        for index, agent_id in enumerate(agent_ids)
    ]


def run_analysis(wavs, output_directory, people_table=None):
    """Analyse `wavs`, and return the name of the agent of each stored call."""
    options = AnalysisOptions(ClassifierOptions(Path("stub")), people_table=people_table)
    result = analyze_calls(wavs, output_directory, options)
    assert not result.failures
    return [analysis.segments[0].speaker for analysis in result.analyses]


def read_state(directory):
    """Return the content of the output files in `directory`, and its stored speaker embeddings."""
    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    embeddings = load_file(directory / RECORDS_DIRECTORY / REGISTRY_FILE)
    return files, {name: embedding.tolist() for name, embedding in embeddings.items()}


@settings(max_examples=10)
@given(
    calls=st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=2, max_size=4), stored_count=st.integers(1, 4)
)
@example(calls=[(0, True), (0, False), (0, False)], stored_count=2)
def test_naming_afterwards_equals_naming_first(calls, stored_count):
    directory = Path(tempfile.mkdtemp(dir="."))
    wavs = write_calls(directory, [agent_id for agent_id, _ in calls])
    # An agent whom the table names is named in their first call, and optionally in later ones.
    is_named_by_agent = {}
    lines = ["call,agent"]
    for wav, (agent_id, is_named) in zip(wavs, calls, strict=True):
        is_named_by_agent.setdefault(agent_id, is_named)
        name = f"A{agent_id}" if is_named and is_named_by_agent[agent_id] else ""
        lines.append(f"{wav.stem},{name}")
    people_table = directory / "people.csv"
    people_table.write_text("\n".join(lines))

    run_analysis(wavs, directory / "expected", people_table)
    run_analysis(wavs[:stored_count], directory / "actual")
    run_analysis(wavs, directory / "actual", people_table)
    assert read_state(directory / "actual") == read_state(directory / "expected")


def test_rename_reaches_calls_outside_inputs():
    wavs = write_calls(Path(), [0, 0])
    Path("people.csv").write_text("call,agent\ncall0_agent0,A17")
    run_analysis(wavs, Path("out"))
    assert run_analysis(wavs[:1], Path("out"), Path("people.csv")) == ["A17", "A17"]


def test_naming_later_call_only_unlinks_it():
    wavs = write_calls(Path(), [0, 0])
    Path("people.csv").write_text("call,agent\ncall1_agent0,A17")
    run_analysis(wavs, Path("out"))
    assert run_analysis(wavs, Path("out"), Path("people.csv")) == ["call0_agent0 voice 1", "A17"]
