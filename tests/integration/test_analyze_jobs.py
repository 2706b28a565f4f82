"""`analyze` as jobs and as a rerun: the output equals that of a single process, even if a job fails."""

import io
import re
import shutil
import time
from contextlib import redirect_stderr
from pathlib import Path

import pandas as pd
import pytest
import soundfile

from speechbrain_ser import cli
from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.analysis.worker import QUEUE_DIRECTORY
from tests.support.common import SAMPLE_DIRECTORY, build_arguments, run_cli
from tests.support.submitted_jobs import load_submitted_jobs

CHILD_JOB_TIMEOUT_SECONDS = 300


def read_output_files(directory):
    """Return the content of each file in `directory`, except job logs and the digest-named output records."""
    paths = [path for path in Path(directory).rglob("*.*") if path.is_file() and "jobs" not in path.parts]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def record_analyzed_calls(monkeypatch, before_call):
    """Return a list of the calls that this process analyses. `before_call` receives each name first."""
    run_pipeline = CallPipeline.run
    call_names = []

    def run_and_record(pipeline, recording):
        call_name = Path(recording.path).stem
        before_call(call_name)
        call_names.append(call_name)
        return run_pipeline(pipeline, recording)

    monkeypatch.setattr(CallPipeline, "run", run_and_record)
    return call_names


@pytest.fixture(scope="module")
def call_directory(tmp_path_factory):
    """Three calls with one agent, an invalid file, and a table that names a speaker of the second call."""
    directory = tmp_path_factory.mktemp("calls")
    samples, sample_rate = soundfile.read(SAMPLE_DIRECTORY / "synthetic_01.flac")
    for name, duration in {"a": 12, "c": 13, "d": 14}.items():
        soundfile.write(directory / f"{name}.wav", samples[: duration * sample_rate], sample_rate)
    (directory / "b.wav").write_text("no")
    (directory / ".people.csv").write_text("call,voice,speaker\nc,2,someone\n")
    return directory


@pytest.fixture(scope="module")
def command(speech_run, call_directory):
    return "analyze", speech_run / "model", call_directory, f"--people={call_directory / '.people.csv'}"


@pytest.fixture(scope="module")
def reference_run(command, tmp_path_factory):
    """Return the output directory and the standard error of `command` in a single process."""
    directory = tmp_path_factory.mktemp("reference") / "out"
    with redirect_stderr(io.StringIO()) as stderr:
        assert cli.main(build_arguments(*command, output_folder=directory)) == 1
    return directory, stderr.getvalue()


def test_invalid_file_is_reported(reference_run):
    _, message = reference_run
    assert re.search("error: .*b.wav", message)
    assert "Traceback" not in message


def test_speakers_are_linked_and_overridden(reference_run):
    directory, _ = reference_run
    assert set(pd.read_csv(directory / "c.csv")["speaker"]) == {"a voice 1", "someone"}


def test_local_jobs_match_single_process(command, reference_run, run_cli_expecting_error, monkeypatch):
    def wait_for_child_job(_):
        deadline = time.monotonic() + CHILD_JOB_TIMEOUT_SECONDS
        while len(list(Path("out", QUEUE_DIRECTORY).glob("*.tried"))) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)

    reference_directory, expected_message = reference_run
    call_names = record_analyzed_calls(monkeypatch, wait_for_child_job)
    assert run_cli_expecting_error(*command, output_folder="out", jobs=2) == expected_message
    assert read_output_files("out") == read_output_files(reference_directory)
    assert call_names == ["a"]


def test_slurm_scripts_have_requested_resources(command, read_submitted_scripts):
    run_cli(*command, output_folder="out", launcher="slurm", jobs=2, slurm_gres="gpu:1", slurm_setup="module load cuda")
    array_script, final_script = read_submitted_scripts()
    assert "--array=0-1" in array_script
    assert "afterany:100" in final_script
    for script in (array_script, final_script):
        assert "--gres=gpu:1" in script
        assert "\nmodule load cuda\n" in script


@pytest.mark.usefixtures("read_submitted_scripts")
def test_final_job_completes_failed_work(command, reference_run, monkeypatch, capsys):
    remaining_failures = {"d"}

    def fail_once(call_name):
        if call_name in remaining_failures:
            remaining_failures.remove(call_name)
            raise MemoryError

    run_cli(*command, output_folder="out", launcher="slurm", jobs=2)
    call_names = record_analyzed_calls(monkeypatch, fail_once)
    worker, _, finalizer = load_submitted_jobs("out/jobs")
    with pytest.raises(MemoryError):
        worker()
    assert call_names == ["a", "c"]
    assert not capsys.readouterr().err

    with pytest.raises(SystemExit, match="1"):
        finalizer.checkpoint().function()
    reference_directory, expected_message = reference_run
    assert call_names == ["a", "c", "d"]
    assert capsys.readouterr().err == expected_message
    assert read_output_files("out") == read_output_files(reference_directory)


def test_new_ranking_updates_all_stored_calls(speech_run, call_directory, monkeypatch):
    for file_name in ("a.wav", "c.wav"):
        shutil.copy(call_directory / file_name, ".")
    run_cli("analyze", speech_run / "model", "a.wav", "c.wav", output_folder="out", rank_by="anger")
    monkeypatch.setattr(
        "speechbrain_ser.diarization.embedding.load_speaker_encoder",
        lambda: pytest.fail("The speaker encoder was loaded."),
    )
    run_cli("analyze", speech_run / "model", "a.wav", output_folder="out", rank_by="neutral")
    peak_links = re.findall(r"(\w\.html)#line-(\d+)", Path("out/index.html").read_text())
    assert len(peak_links) == 2
    for page_name, peak_index in peak_links:
        page = Path("out", page_name).read_text()
        assert "A tall bar means neutral" in page
        assert re.search(f'<b data-line="{peak_index}"[^>]*>★', page)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"speakers": 11}, "from 1 to 10"), ({"jobs": 0}, "jobs: "), ({"launcher": "slurm", "rank_by": "x"}, "no label")],
)
def test_invalid_option_fails_before_loading(command, run_cli_expecting_error, monkeypatch, options, expected_message):
    monkeypatch.setattr(
        "speechbrain_ser.inference.classifier.load_classifier", lambda *_: pytest.fail("The model was loaded.")
    )
    assert expected_message in run_cli_expecting_error(*command, output_folder="out", **options)
    assert not Path("out").exists()
