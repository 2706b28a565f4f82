"""Reading the manifests that `prepare` wrote."""

import os

import pandas as pd

from tests.support.common import run_cli
from tests.support.prepared_datasets import SPEECH_RECIPE, load_dataset


def test_manifest_is_a_valid_input_table(table):
    run_cli("prepare", SPEECH_RECIPE, table=table, number_of_folds=3, output_folder="run")
    manifest_path = "run/manifests/fold_1/train.csv"
    segments = load_dataset(table=manifest_path, number_of_folds=3).segments
    assert segments["ID"].tolist() == pd.read_csv(manifest_path)["ID"].tolist()


def test_latin_1_file_name_round_trips(table_copy):
    os.rename(table_copy.parent / "clips/s1_fear_0.wav", os.fsencode(table_copy.parent) + b"/clips/\xe9.wav")
    table_copy.write_text(table_copy.read_text().replace("s1_fear_0", "\u00e9"), encoding="utf-8")
    run_cli("prepare", SPEECH_RECIPE, table=table_copy, output_folder="run")
    assert "\u00e9" in set(load_dataset(table="null", manifests="run/manifests").segments["ID"])
