"""`reproduce`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.reporting.paper_tables import ExperimentResult, write_cross_corpus_table
from speechbrain_ser.reporting.published_results import STUDIES
from speechbrain_ser.training.model_trainer import ModelTrainer
from tests.support import fake_corpora
from tests.support.common import read_metrics, run_cli


@pytest.fixture(scope="module")
def encoder_overrides(encoders):
    return {"speech_encoder": encoders["w2v2_layer"], "text_encoder": encoders["flaubert"], "number_of_epochs": 1}


@pytest.fixture(scope="module")
def cemo_overrides(encoder_overrides, asr_model):
    return encoder_overrides | {"asr_model": asr_model, "number_of_folds": 2}


@pytest.fixture(scope="module")
def cemo_results(cemo_overrides, tmp_path_factory):
    """Run the entire CEMO study on the synthetic sample, and return its results directory."""
    results_directory = tmp_path_factory.mktemp("results")
    run_cli("reproduce", "CEMO", **cemo_overrides, results_folder=results_directory)
    return results_directory


def test_dry_run_writes_nothing(cemo_overrides, capsys):
    run_cli("reproduce", "CEMO", "--dry_run", **cemo_overrides)
    assert "speech/baseline" in capsys.readouterr().out
    assert not Path("results").exists()


def test_cemo_study(cemo_results, cemo_overrides, monkeypatch, subtests):
    """One test, so that parallel workers do not each train the study."""
    table_directory = cemo_results / "tables/CEMO"

    with subtests.test("equivalent experiments and late fusion share runs"):
        assert len(list((cemo_results / "CEMO").iterdir())) == 10

    with subtests.test("synthetic tables are marked and omit published results"):
        path_stems = [table_directory / f"table_{index}" for index in (1, 2, 6, 7, 8, 9, 10)]
        for path_stem in (*path_stems, cemo_results / "tables/table_11"):
            for suffix in (".md", ".csv", ".tex"):
                text = path_stem.with_suffix(suffix).read_text().lower()
                assert "synthetic" in text
                assert "published" not in text
                assert "paper:" not in text

    with subtests.test("rows name the encoder that was trained"):
        assert pd.read_csv(table_directory / "table_6.csv")["Model"][2] == "w2v2_layer (convolutions frozen)"

    with subtests.test("figures"):
        assert (table_directory / "figure_4.png").exists()
        assert (table_directory / "venn.pdf").exists()
        disagreements = pd.read_csv(table_directory / "venn_segments.csv")
        is_speech_correct = disagreements["predicted_by_speech"] == disagreements["label"]
        assert (is_speech_correct == (disagreements["right"] == "speech")).all()

    with subtests.test("a second call trains nothing"):
        monkeypatch.setattr(ModelTrainer, "__init__", lambda *_: pytest.fail("A finished run was trained again."))
        run_cli("reproduce", "CEMO", **cemo_overrides, results_folder=cemo_results)


def test_failure_does_not_stop_other_runs(encoder_overrides, tmp_path, run_cli_expecting_error):
    fake_corpora.write_iemocap(tmp_path / "data")
    overrides = encoder_overrides | {"text_encoder": tmp_path / "no/where", "data_folder": "data", "folds": 1}
    assert "3 of 4 experiments failed" in run_cli_expecting_error("reproduce", "IEMOCAP", **overrides)
    assert pd.read_csv("results/tables/table_11.csv")["IEMOCAP"].notna().tolist() == [True, False, False, False]


def test_partial_run_keeps_its_row(tiny_overrides):
    overrides = tiny_overrides | {"number_of_epochs": 1}
    run_cli("reproduce", "EmoDB", "--experiments", "speech/w2v2_full", **overrides, folds=1)
    run_cli("reproduce", "EmoDB", "--experiments", "speech/w2v2_frozen", **overrides)
    model_names = pd.read_csv("results/tables/EmoDB/study.csv")["Model"].tolist()
    assert model_names[1::2] == ["w2v2_layer (frozen)", "w2v2_layer (fully trained), 1 of 3 folds"]


def test_table_shows_mean_over_seeds(tiny_overrides):
    overrides = tiny_overrides | {"number_of_epochs": 1, "folds": 1, "lr": 0.01}
    run_cli("reproduce", "EmoDB", "--experiments", "speech/w2v2_frozen", **overrides, seeds=3)
    ua_by_seed = [read_metrics(directory)["ua"] for directory in Path("results/custom").iterdir()]
    row = pd.read_csv("results/tables/EmoDB/study.csv").iloc[1]
    assert row["Model"].endswith("3 seeds")
    assert row["UA"] == f"{np.mean(ua_by_seed):.1f} ± {np.std(ua_by_seed, ddof=1):.1f}"


def test_other_corpus_has_no_published_column(speech_run):
    result = ExperimentResult("EmoDB", STUDIES["EmoDB"][1], [Run(speech_run)], follows_paper=True)
    assert not result.is_comparable_to_paper


def test_paper_model_shows_published_results(speech_run, tmp_path):
    result = ExperimentResult("IEMOCAP", STUDIES["IEMOCAP"][0], [Run(speech_run)], follows_paper=True)
    markdown = write_cross_corpus_table([result], tmp_path)
    assert "65.4" in markdown
    assert "Cited: wav2vec [4]" in markdown
    assert f"{read_metrics(speech_run)['ua']:.1f} [" in markdown
