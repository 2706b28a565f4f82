"""`evaluate` on the corpus of a recipe, and the early validation of its arguments."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import fake_corpora
from tests.support.common import read_metrics, run_cli
from tests.support.held_out_corpus import write_held_out_table

RAVDESS_RECIPE = "recipes/RAVDESS/corpus.yaml"
SPEECH_RECIPE = "recipes/custom/speech/recommended.yaml"
INVALID_ARGUMENTS_SCRIPT = """
import sys
from speechbrain_ser import cli

assert cli.main(["evaluate", "starter", "table.csv", "--output_folder=out", "--conditions", "unknown"]) == 1
assert cli.main(["fetch", "starter", "UnknownCorpus"]) == 1
assert "torch" not in sys.modules
"""


def test_label_map_applies_to_recipe(speech_run):
    fake_corpora.write_ravdess(
        Path("data")
    )  # neutral and angry clips, all at the pitch that the model learned as anger
    label_map = "{angry: anger, neutral: fear}"
    run_cli(
        "evaluate", speech_run / "model", RAVDESS_RECIPE, data_folder="data", label_map=label_map, output_folder="out"
    )
    results = read_metrics(Path("out"))
    assert results["corpus"] == "RAVDESS"
    assert results["speakers"] == 24
    assert results["confusion"][:2] == [[24, 0, 0]] * 2
    errors = pd.read_csv("out/errors.csv")
    assert errors["label"].tolist() == ["fear"] * 24
    assert errors["confidence"].is_monotonic_decreasing


def test_only_test_split_is_scored(speech_run):
    """The table also needs `--columns`, which must reach the recipe."""
    table_path = write_held_out_table(Path("held_out").resolve())
    rows = pd.read_csv(table_path)
    rows["wav"] = [table_path.parent / wav for wav in rows["wav"]]
    rows["split"] = np.where(rows["speaker"] == "person1", "Test", "train")
    rows.rename(columns={"wav": "Location"}).to_csv("split.csv", index=False)
    options = {"table": "split.csv", "columns": "{wav: Location}", "output_folder": "out"}
    run_cli("evaluate", speech_run / "model", SPEECH_RECIPE, **options)
    assert set(pd.read_csv("out/predictions.csv")["speaker"]) == {"person1"}


@pytest.mark.parametrize(
    ("data_path", "overrides", "message"),
    [
        (RAVDESS_RECIPE, {}, "Set data_folder"),
        (RAVDESS_RECIPE, {"data_folder": "data", "lr": 1}, "--lr has no effect"),
        ("table.csv", {"data_folder": "data"}, "not a table"),
    ],
)
def test_invalid_overrides_are_rejected(speech_run, run_cli_expecting_error, data_path, overrides, message):
    assert message in run_cli_expecting_error(
        "evaluate", speech_run / "model", data_path, output_folder="out", **overrides
    )


def test_arguments_are_validated_without_torch():
    subprocess.run([sys.executable, "-c", INVALID_ARGUMENTS_SCRIPT], check=True)
