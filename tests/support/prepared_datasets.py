"""Preparing datasets from recipes, and the input tables that the data tests share."""

from pathlib import Path

import pandas as pd

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.corpora.prepare import prepare_dataset
from tests.support import fake_corpora
from tests.support.common import build_arguments

SPEECH_RECIPE = "recipes/custom/speech/recommended.yaml"
TEXT_RECIPE = "recipes/custom/text/recommended.yaml"
MULTI_CORPUS_YAML = """
extends: recipes/custom/speech/recommended.yaml
data_folder: data
sources:
    - {corpus: EmoDB, data_folder: !ref <data_folder>/emodb, label_map: {sadness: null}}
    - {corpus: CaFE, data_folder: !ref <data_folder>/cafe, weight: 0.5}
    - {corpus: RAVDESS, data_folder: !ref <data_folder>/ravdess, label_map: {angry: anger}}
    - {name: calls, table: !ref <data_folder>/calls/segments.csv, label: neutral, group_by: wav, train_only: true}
"""


def load_data_settings(recipe=SPEECH_RECIPE, **overrides):
    """Return the `DataSettings` of the YAML file `recipe` with `overrides`."""
    return load_recipe(recipe, build_arguments(**overrides)).data


def load_dataset(recipe=SPEECH_RECIPE, **overrides):
    """Prepare the dataset of the YAML file `recipe` with `overrides`."""
    return prepare_dataset(load_data_settings(recipe, **overrides))


def list_test_speakers(dataset):
    """Return the sorted test speakers of each fold of `dataset`."""
    return [sorted(set(dataset.segments["speaker"][fold.test])) for fold in dataset.folds]


def read_rows(path):
    """Read the CSV file at `path`, with "" for empty cells."""
    return pd.read_csv(path, keep_default_na=False)


def replace_columns(path, **columns):
    """Add or overwrite `columns` in the CSV file at `path`."""
    read_rows(path).assign(**columns).to_csv(path, index=False)


def add_annotator_columns(path):
    """Add two annotators to the custom table at `path`. They disagree on each speaker's second anger clip."""
    rows = read_rows(path)
    labels = rows["label"]
    is_disputed = rows["wav"].str.endswith("anger_1.wav")
    replace_columns(
        path, label_ann=labels, label_Ben=labels.mask(is_disputed, "Fear"), label=labels.mask(is_disputed, "")
    )


def write_multi_corpus_recipe():
    """Write `MULTI_CORPUS_YAML` and its corpora to the working directory. Return the recipe's path."""
    for name in ("EmoDB", "CaFE", "RAVDESS", "calls"):
        fake_corpora.CORPUS_WRITERS[name](Path("data", name.lower()))
    recipe_path = Path("multi_corpus.yaml")
    recipe_path.write_text(MULTI_CORPUS_YAML)
    return recipe_path
