"""Planning the runs of `reproduce`."""

import pytest

from speechbrain_ser import InputError
from speechbrain_ser.experiments.reproduction import plan_runs


@pytest.mark.parametrize(
    ("overrides", "follows_paper"),
    [
        (["--data_folder=x", "--batch_size=4"], True),
        (["--label_map={excited: happy}"], False),
        (["--corpus=custom"], False),
    ],
)
def test_overrides_determine_follows_paper(overrides, follows_paper):
    assert {planned_run.follows_paper for planned_run in plan_runs(["IEMOCAP"], overrides)} == {follows_paper}


def test_encoder_revision_follows_paper():
    planned_runs = plan_runs(["CEMO"], ["--speech_encoder=LeBenchmark/wav2vec2-FR-3K-large@84bcdf4"])
    follows_paper = {planned_run.paper_experiment.name: planned_run.follows_paper for planned_run in planned_runs}
    assert follows_paper["fusion/model_fusion"]
    assert not follows_paper["speech/xlsr_full"]


def test_data_directory_is_set_per_corpus(tmp_path):
    planned_runs = plan_runs(["CEMO", "IEMOCAP"], ["--data_folder=data", "--IEMOCAP.data_folder=elsewhere"])
    data_directories = {planned_run.recipe.data.data_folder for planned_run in planned_runs}
    assert data_directories == {tmp_path / "data/CEMO", tmp_path / "elsewhere"}


def test_sweep_is_rejected():
    with pytest.raises(InputError, match="Use train"):
        plan_runs(["EmoDB"], ["--sweep={lr: [1, 2]}"])
