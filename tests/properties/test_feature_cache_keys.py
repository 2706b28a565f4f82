"""Any change that alters the features also changes the cache key, so a shared cache never returns stale features."""

import dataclasses
import shutil
import tempfile

import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.training.encoder_inputs import Example
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.model_builder import build_model
from tests.support.common import MODELS_TAG, PAPER_RECIPE, build_arguments
from tests.support.fake_corpora import generate_tone

NOISE = "!new:speechbrain_ser.augment.Noise"
SEGMENT_ID = "s1_fear_0"
# For each modality, the values of every factor that can alter the features.
FACTORS = {
    "speech": {
        "encoder": ["w2v2_layer", "w2v2_group", "whisper"],
        "precision": ["fp32", "bf16"],
        "readout": [
            {"speech_mode": "frozen"},
            {"speech_mode": "conv_frozen"},
            {"speech_mode": "frozen", "speech_pooling": f"{MODELS_TAG}AllLayerStatistics {{last: 1}}"},
            {"speech_mode": "frozen", "speech_pooling": "!new:speechbrain.nnet.pooling.AttentionPooling"},
        ],
        "augmentation": [
            {},
            {"speech_augment": "noise"},
            {"speech_augment": "room"},
            {"wav_augment": f"{NOISE} {{snr_low: 0, snr_high: 0}}"},
            {"wav_augment": f"{NOISE} {{snr_low: 20, snr_high: 20}}"},
        ],
        "audio": ["first tone", "second tone"],
    },
    "text": {
        "encoder": ["flaubert", "camembert"],
        "precision": ["fp32", "bf16"],
        "readout": [{"text_mode": "frozen"}, {"text_mode": "embeddings_frozen"}, {"text_mode": "full"}],
        "transcript": ["oui", "non", ""],
        "context": ["", "bonjour"],
    },
}


@pytest.fixture(scope="module")
def create_feature_loader(tiny_overrides, encoders, table, tmp_path_factory):
    """Return a function that applies a configuration, and returns a loader of one segment's features from a cache."""
    corpus_directory = shutil.copytree(table.parent, tmp_path_factory.mktemp("cache_keys") / "corpus")

    def create_loader(modality, configuration):
        overrides = tiny_overrides | configuration["readout"] | configuration.get("augmentation", {})
        overrides["table"] = corpus_directory / table.name
        overrides[f"{modality}_encoder"] = encoders[configuration["encoder"]]
        recipe = load_recipe(PAPER_RECIPE, build_arguments(**overrides, modalities=modality, noprogressbar=True))
        if modality == "speech":  # the path stays the same, and only the content differs
            soundfile.write(corpus_directory / f"clips/{SEGMENT_ID}.wav", generate_tone(configuration["audio"]), 16000)
        dataset = prepare_dataset(recipe.data)
        segments = dataset.segments[dataset.segments["ID"] == SEGMENT_ID].reset_index(drop=True)
        if modality == "text":
            segments = segments.assign(text=configuration["transcript"], context=configuration["context"])
        dataset = dataclasses.replace(dataset, segments=segments)
        model = build_model(recipe, dataset.labels)
        runtime = Runtime.select("cpu", configuration["precision"])

        def load_features(cache_directory):
            store = FeatureStore(model, dataset, recipe.with_overrides(cache_folder=cache_directory), runtime)
            return store.load_features([Example(0, store.training_augmentation_ids[-1])])

        return load_features

    return create_loader


@pytest.mark.parametrize(
    ("modality", "factor"), [(modality, factor) for modality in FACTORS for factor in FACTORS[modality]]
)
@settings(max_examples=2)
@given(data=st.data())
def test_shared_cache_equals_a_cold_cache(create_feature_loader, modality, factor, data):
    factors = FACTORS[modality]
    strategies = {name: st.sampled_from(values) for name, values in factors.items() if name != factor}
    other_factors = data.draw(st.fixed_dictionaries(strategies))
    with tempfile.TemporaryDirectory() as directory:
        for index, value in enumerate(factors[factor]):
            load_features = create_feature_loader(modality, other_factors | {factor: value})
            expected = load_features(f"{directory}/cold_{index}")
            torch.testing.assert_close(load_features(f"{directory}/shared"), expected, atol=0, rtol=0)
