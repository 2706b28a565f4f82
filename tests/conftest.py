"""Fixtures that every test module may use."""

import os
import shutil

import pooch  # noqa: F401 - its logger keeps the first stderr that it sees, which must not be one test's
import pytest
from hypothesis import HealthCheck, settings

from speechbrain_ser import cli
from tests.support import fake_corpora, forked_python  # noqa: F401 - forked_python configures the fork server
from tests.support.common import PAPER_RECIPE, build_arguments, run_cli
from tests.support.report_figures import use_placeholder_figures, use_rendered_figures
from tests.support.slurm import read_submitted_scripts  # noqa: F401

DIRECTORIES_WITH_PLACEHOLDER_FIGURES = ("tests/integration/", "tests/properties/", "tests/real_data/", "tests/recipes/")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def run_cli_expecting_error(capsys):
    """Return a function that runs a command, requires exit status 1 without a traceback, and returns stderr."""

    def run_and_read_error(*arguments, **options):
        capsys.readouterr()
        assert cli.main(build_arguments(*arguments, **options)) == 1
        message = capsys.readouterr().err
        assert "error: " in message
        assert "Traceback" not in message
        return message

    return run_and_read_error


@pytest.fixture(scope="session", autouse=True)
def _use_private_cache(tmp_path_factory):
    os.environ["SPEECHBRAIN_SER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tones_are_speech(monkeypatch):
    """Make VAD accept every clip, since the generated corpora are tones."""
    monkeypatch.setattr("speechbrain_ser.vad.silero.contains_speech", lambda _: True)


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    from tests.support import tiny_encoders

    return tiny_encoders.save_all_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def asr_model(tmp_path_factory):
    """Return the path of a tiny Whisper with random weights, for tests that accept any transcript."""
    import torch

    from tests.support import tiny_encoders

    directory = tmp_path_factory.mktemp("asr_model")
    torch.manual_seed(0)
    tiny_encoders.save_asr_model(directory)
    return str(directory)


@pytest.fixture
def mock_onnx_export(monkeypatch):
    """Make `export` write an empty model.onnx, for tests of its other files. Tracing takes seconds."""
    monkeypatch.setattr("speechbrain_ser.inference.export.export_onnx", lambda _model, path, *_: path.touch())


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return fake_corpora.write_custom_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def table_copy(table, tmp_path):
    """Return a copy of `table` that a test may modify."""
    return shutil.copytree(table.parent, tmp_path / "corpus") / table.name


@pytest.fixture(scope="session")
def tiny_overrides(encoders, table):
    """Return overrides that train a recipe on `table` with tiny encoders."""
    return {
        "corpus": "custom",
        "table": table,
        "speech_encoder": encoders["w2v2_layer"],
        "text_encoder": encoders["flaubert"],
        "number_of_folds": 3,
        "number_of_epochs": 2,
        "precision": "fp32",
    }


@pytest.fixture(scope="session")
def speech_run(tiny_overrides, encoders, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("runs") / "speech"
    overrides = tiny_overrides | {"speech_encoder": encoders["whisper"]}
    with use_rendered_figures():
        run_cli("train", "recipes/custom/speech/recommended.yaml", **overrides, output_folder=run_directory)
    return run_directory


@pytest.fixture(scope="session")
def fusion_run(tiny_overrides, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("runs") / "fusion"
    with use_rendered_figures():
        run_cli("train", PAPER_RECIPE, **tiny_overrides, output_folder=run_directory, asr_model="openai/whisper-tiny")
    return run_directory


def pytest_configure():
    # Hypothesis reads `__file__` of every loaded module. On SpeechBrain's lazy modules that imports optional packages.
    from speechbrain.utils.importutils import LazyModule

    LazyModule.__file__ = None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Apply `use_placeholder_figures` to a test and to its fixtures of every scope."""
    if not item.nodeid.startswith(DIRECTORIES_WITH_PLACEHOLDER_FIGURES):
        return (yield)
    with use_placeholder_figures():
        return (yield)


def pytest_runtest_makereport(item, call):
    """In CI, turn the skip of any test but a GPU test into a failure."""
    is_skipped = call.excinfo is not None and call.excinfo.errisinstance(pytest.skip.Exception)
    if not (is_skipped and os.environ.get("CI")) or item.get_closest_marker("gpu"):
        return None
    report = pytest.TestReport.from_item_and_call(item, call)
    report.outcome = "failed"
    report.longrepr = f"Only GPU tests may skip in CI. This one skipped because: {call.excinfo.value}"
    return report
