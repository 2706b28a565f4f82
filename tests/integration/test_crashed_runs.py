"""Which runs a different recipe may replace, and training from the written manifests."""

from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.errors import InputError
from speechbrain_ser.experiments import experiment as experiment_module
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.storage.tables import write_csv
from tests.support.prepared_datasets import SPEECH_RECIPE, replace_columns

MANIFEST = Path("run/manifests/fold_1/test.csv")


class CrashingTrainer:
    """A trainer that loads no model, and fails like a user's faulty code."""

    def __init__(self, recipe, dataset, run, *arguments):
        self.dataset = dataset
        self.run = run

    def run_fold(self, fold_number):
        raise ZeroDivisionError


@pytest.fixture
def create_experiment(table_copy, monkeypatch):
    monkeypatch.setattr("speechbrain_ser.training.create_trainer", CrashingTrainer)
    monkeypatch.setattr(experiment_module, "get_revision", lambda source: "revision")
    recipe = load_recipe(SPEECH_RECIPE, []).with_overrides(table=table_copy, output_folder="run", number_of_folds=3)
    return lambda **overrides: Experiment(recipe.with_overrides(**overrides))


def run_until_crash(experiment):
    with pytest.raises(ZeroDivisionError):
        experiment.run_to_completion()


def test_run_without_progress_is_replaced(create_experiment):
    run_until_crash(create_experiment(number_of_folds=4))
    Path("run/fold_1/notes.txt").write_text("mine")
    experiment = create_experiment(seed=7)
    run_until_crash(experiment)
    assert experiment.run.read_settings()["seed"] == 7
    assert "seed: 7" in Path("run/hyperparams.yaml").read_text()
    assert sorted(path.name for path in Path("run/manifests").iterdir()) == ["fold_1", "fold_2", "fold_3"]
    assert Path("run/fold_1/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("fold_1/fold.json", "it has fold_1/fold.json"),
        ("fold_2/save/CKPT+00002-0000000/brain.ckpt", "it has fold_2/save/CKPT"),
        ("jobs/1_log.out", "Slurm jobs may be queued"),
        ("manifests/notes.txt", "is not from `train`"),
        ("corpus.md", "was changed after"),
    ],
)
def test_progress_and_user_files_are_kept(create_experiment, name, expected_message):
    run_until_crash(create_experiment())
    path = Path("run", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    record = Path("run/run.json").read_text()
    with pytest.raises(InputError, match=expected_message):
        create_experiment(seed=7).run_to_completion()
    assert path.read_text() == "{}"
    assert Path("run/run.json").read_text() == record


def test_run_with_an_active_worker_is_kept(create_experiment):
    waiting_experiment = create_experiment(seed=7)
    active_experiment = create_experiment()
    active_experiment.load_trainer()
    with pytest.raises(InputError, match="another process is working on it"):
        waiting_experiment.run_to_completion()
    active_experiment.release_trainer()
    run_until_crash(waiting_experiment)


def test_edited_manifests_survive_the_replacement(create_experiment):
    run_until_crash(create_experiment())
    pd.read_csv(MANIFEST)[1:].to_csv(MANIFEST, index=False)
    edited_content = MANIFEST.read_text()
    experiment = create_experiment(seed=7)
    run_until_crash(experiment)
    assert MANIFEST.read_text() == edited_content
    assert len(experiment.dataset.folds[0].test) == 11


def test_reading_the_manifests_changes_no_value(create_experiment, table_copy):
    replace_columns(table_copy, start="0.0123456789012345", stop="0.3", channel="mix", note="=1, 'a'")
    experiment = create_experiment()
    expected_segments = experiment.dataset.segments.copy()
    expected_digests = experiment.dataset.compute_digests(["speech"])
    dataset = experiment.load_trainer().dataset
    pd.testing.assert_frame_equal(dataset.segments, expected_segments, check_exact=True)
    assert dataset.compute_digests(["speech"]) == expected_digests


def test_trainer_receives_the_content_of_the_files(create_experiment, monkeypatch):
    def write_altered_manifest(table, path):
        write_csv(table.assign(sex="from the file")[1:], path)

    monkeypatch.setattr("speechbrain_ser.data.manifests.write_manifest", write_altered_manifest)
    dataset = create_experiment().load_trainer().dataset
    assert dataset.segments["sex"].iloc[dataset.folds[0].test].tolist() == ["from the file"] * 11


def test_resumed_run_updates_its_manifests(create_experiment, table_copy):
    run_until_crash(create_experiment())
    replace_columns(table_copy, site="north")
    run_until_crash(create_experiment())
    assert set(pd.read_csv(MANIFEST)["site"]) == {"north"}
