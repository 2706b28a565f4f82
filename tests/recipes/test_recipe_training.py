"""Every bundled recipe prepares its data. A subset that covers every corpus and every component also trains."""

import re
from functools import cache

import pytest

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.experiments.experiment import Experiment
from tests.support import fake_corpora
from tests.support.common import MODELS_TAG, PAPER_RECIPE, build_arguments, read_metrics, run_cli
from tests.support.recipe_files import RECIPE_PATHS

# These prepare their default corpus, the CEMO sample, but train on `table`, which has much less audio.
MODEL_RECIPE_PATHS = [
    "hparams/best.yaml",
    "hparams/calls.yaml",
    "hparams/cross_attention.yaml",
    "hparams/fine_tuning.yaml",
]
TRAINED_RECIPE_PATHS = [
    PAPER_RECIPE,
    *MODEL_RECIPE_PATHS,
    "recipes/CEMO/fusion/late_fusion.yaml",
    "recipes/CEMO/speech/w2v2_full.yaml",
    "recipes/CEMO/text/flaubert_large_automatic.yaml",
    "recipes/CEMO/text/flaubert_large_full.yaml",
    "recipes/CREMA-D/speech/recommended.yaml",
    "recipes/CaFE/speech/recommended.yaml",
    "recipes/EmoDB/speech/baseline.yaml",
    "recipes/EmoDB/speech/w2v2_frozen.yaml",
    "recipes/IEMOCAP/fusion/ratings.yaml",
    "recipes/IEMOCAP/text/roberta_frozen.yaml",
    "recipes/MELD/text/context.yaml",
    "recipes/Oreau/speech/recommended.yaml",
    "recipes/RAVDESS/fusion/recommended.yaml",
    "recipes/RESD/fusion/late_fusion.yaml",
    "recipes/RESD/fusion/model_fusion.yaml",
    "recipes/custom/text/recommended.yaml",
    "recipes/starter/speech/starter.yaml",
]
ADAPT_RECIPE_PATH = "recipes/custom/speech/adapt.yaml"  # trained in tests/integration/test_pretrained_model.py
# The values of these keys select no code path, or are overridden for the test.
UNCOVERED_KEYS = {"speech_encoder", "text_encoder", "asr_model", "number_of_epochs", "lr"}

load_cached_recipe = cache(load_recipe)


@pytest.fixture(scope="module")
def corpus_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpora")
    for name, write_corpus in fake_corpora.CORPUS_WRITERS.items():
        write_corpus(directory / name.lower())
    return directory


def build_data_overrides(recipe, corpus_root, table):
    if recipe.data.sources:
        return {"data_folder": corpus_root}
    if recipe.data.corpus == "CEMO":  # it defaults to the bundled sample
        return {}
    if recipe.data.corpus == "custom":
        return {"table": table}
    return {"data_folder": corpus_root / recipe.data.corpus.lower()}


def build_model_overrides(recipe, encoders, asr_model):
    overrides = {"text_encoder": encoders["flaubert"], "asr_model": asr_model}
    if recipe.model.speech_encoder:
        is_whisper = "whisper" in recipe.model.speech_encoder[0]
        overrides["speech_encoder"] = encoders["whisper" if is_whisper else "w2v2_layer"]
    pooling = recipe.values["speech_pooling"]
    if "last: " in pooling:  # the tiny encoders have two layers
        options = re.findall(r"\w+: \w+", re.sub(r"(first|last): \d+", r"\1: 1", pooling))
        overrides["speech_pooling"] = f"{pooling.split()[0]} {{{', '.join(options)}}}"
    return overrides


def collect_settings(paths):
    settings = set()
    for path in paths:
        for key, value in load_cached_recipe(path).fingerprint.items():
            if key not in UNCOVERED_KEYS:
                settings.add(f"{key}: {value}")
    return settings


def test_trained_recipes_cover_every_setting():
    assert collect_settings(RECIPE_PATHS) == collect_settings([*TRAINED_RECIPE_PATHS, ADAPT_RECIPE_PATH])


@pytest.mark.parametrize(
    "path", [path for path in RECIPE_PATHS if path not in TRAINED_RECIPE_PATHS or path in MODEL_RECIPE_PATHS]
)
def test_recipe_prepares(path, corpus_root, table):
    overrides = build_data_overrides(load_cached_recipe(path), corpus_root, table)
    recipe = load_recipe(path, build_arguments(**overrides))
    dataset = Experiment(recipe).dataset
    assert len(dataset.segments) > 0
    assert dataset.corpus.synthetic == (recipe.data.corpus == "CEMO")


@pytest.mark.parametrize("path", TRAINED_RECIPE_PATHS)
def test_recipe_trains(path, encoders, asr_model, corpus_root, table, tmp_path):
    overrides = {"corpus": "custom"} if path in MODEL_RECIPE_PATHS else {}
    recipe = load_recipe(path, build_arguments(**overrides))
    overrides |= build_data_overrides(recipe, corpus_root, table) | build_model_overrides(recipe, encoders, asr_model)
    run_cli("train", path, **overrides, number_of_epochs=1, folds=1, output_folder="run")
    metrics = read_metrics(tmp_path / "run")
    assert metrics["segments"] > 0
    assert metrics["synthetic"] == (recipe.data.corpus == "CEMO")
    assert ("SYNTHETIC" in (tmp_path / "run/report.html").read_text()) == metrics["synthetic"]
    assert metrics["late_fusion"] == recipe.members.late_fusion
    assert [encoder["modality"] for encoder in metrics["encoders"]] == recipe.data.modalities
    if recipe.encoders:
        expected_modes = [recipe.values[f"{modality}_mode"] for modality in recipe.data.modalities]
        assert [encoder["mode"] for encoder in metrics["encoders"]] == expected_modes


@pytest.mark.parametrize(
    ("key", "tag", "argument"),
    [("head", f"{MODELS_TAG}PaperHead", "dropuot"), ("optimizer", "!name:torch.optim.Adam", "lrr")],
)
def test_rejects_misspelled_argument(key, tag, argument, tiny_overrides, run_cli_expecting_error):
    overrides = tiny_overrides | {key: f"{tag} {{{argument}: 0.2}}"}
    assert argument in run_cli_expecting_error("train", PAPER_RECIPE, **overrides)
