"""Each bundled recipe has the encoders, fine-tuning modes and learning rate of the paper, or those of the manual."""

from functools import cache

import pytest
from hyperpyyaml import load_hyperpyyaml

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.settings import SETTINGS_SECTIONS
from speechbrain_ser.experiments.dependencies import create_member_recipe
from speechbrain_ser.reporting.published_results import STUDIES
from tests.support.common import PAPER_RECIPE, REPOSITORY_ROOT
from tests.support.recipe_files import RECIPE_PATHS

FR_3K = "LeBenchmark/wav2vec2-FR-3K-large"
XLSR = "facebook/wav2vec2-large-xlsr-53"
WAV2VEC2_BASE = "facebook/wav2vec2-base"
FLAUBERT_LARGE = "flaubert/flaubert_large_cased"
ROBERTA = "FacebookAI/roberta-base"
WHISPER_SMALL = "openai/whisper-small"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PAPER_LEARNING_RATES = {"CEMO": 1e-4, "IEMOCAP": 2e-5}

# Tables 6 to 11 of the paper: the fine-tuning mode of each encoder.
PAPER_ENCODERS = {
    PAPER_RECIPE: {FR_3K: "conv_frozen", FLAUBERT_LARGE: "frozen"},
    "recipes/CEMO/speech/xlsr_frozen.yaml": {XLSR: "frozen"},
    "recipes/CEMO/speech/xlsr_conv_frozen.yaml": {XLSR: "conv_frozen"},
    "recipes/CEMO/speech/xlsr_full.yaml": {XLSR: "full"},
    "recipes/CEMO/speech/w2v2_frozen.yaml": {FR_3K: "frozen"},
    "recipes/CEMO/speech/w2v2_conv_frozen.yaml": {FR_3K: "conv_frozen"},
    "recipes/CEMO/speech/w2v2_full.yaml": {FR_3K: "full"},
    "recipes/CEMO/text/camembert_base_frozen.yaml": {"almanach/camembert-base-ccnet": "frozen"},
    "recipes/CEMO/text/camembert_large_frozen.yaml": {"almanach/camembert-large": "frozen"},
    "recipes/CEMO/text/flaubert_base_frozen.yaml": {"flaubert/flaubert_base_cased": "frozen"},
    "recipes/CEMO/text/flaubert_large_frozen.yaml": {FLAUBERT_LARGE: "frozen"},
    "recipes/CEMO/text/flaubert_large_embeddings_frozen.yaml": {FLAUBERT_LARGE: "embeddings_frozen"},
    "recipes/CEMO/text/flaubert_large_full.yaml": {FLAUBERT_LARGE: "full"},
    "recipes/CEMO/text/flaubert_large_automatic.yaml": {FLAUBERT_LARGE: "frozen"},
    "recipes/CEMO/fusion/model_fusion.yaml": {FR_3K: "conv_frozen", FLAUBERT_LARGE: "frozen"},
    "recipes/CEMO/fusion/late_fusion.yaml": {FR_3K: "conv_frozen", FLAUBERT_LARGE: "frozen"},
    "recipes/IEMOCAP/speech/w2v2_conv_frozen.yaml": {WAV2VEC2_BASE: "conv_frozen"},
    "recipes/IEMOCAP/text/roberta_frozen.yaml": {ROBERTA: "frozen"},
    "recipes/IEMOCAP/fusion/model_fusion.yaml": {WAV2VEC2_BASE: "conv_frozen", ROBERTA: "frozen"},
    "recipes/IEMOCAP/fusion/late_fusion.yaml": {WAV2VEC2_BASE: "conv_frozen", ROBERTA: "frozen"},
}
# The remaining recipes use the recommended encoders, frozen, except these.
OTHER_ENCODERS = {
    "hparams/best.yaml": {WHISPER_SMALL: "frozen", "facebook/w2v-bert-2.0": "frozen", MINILM: "frozen"},
    "hparams/cnn_bilstm.yaml": {},
    "hparams/fast.yaml": {"openai/whisper-base": "frozen", MINILM: "frozen"},
    "hparams/fine_tuning.yaml": {WHISPER_SMALL: "conv_frozen", MINILM: "embeddings_frozen"},
    "hparams/quickstart.yaml": {"openai/whisper-tiny": "frozen", MINILM: "frozen"},
    "recipes/CEMO/speech/baseline.yaml": {},
    "recipes/EmoDB/speech/baseline.yaml": {},
    "recipes/EmoDB/speech/best.yaml": {WHISPER_SMALL: "frozen", "facebook/w2v-bert-2.0": "frozen"},
    "recipes/EmoDB/speech/fast.yaml": {"openai/whisper-base": "frozen"},
    "recipes/EmoDB/speech/fine_tuning.yaml": {WHISPER_SMALL: "conv_frozen"},
    "recipes/EmoDB/speech/w2v2_frozen.yaml": {WAV2VEC2_BASE: "frozen"},
    "recipes/EmoDB/speech/w2v2_conv_frozen.yaml": {WAV2VEC2_BASE: "conv_frozen"},
    "recipes/EmoDB/speech/w2v2_full.yaml": {WAV2VEC2_BASE: "full"},
    "recipes/MELD/text/best.yaml": {ROBERTA: "frozen"},
    "recipes/MELD/text/context.yaml": {ROBERTA: "frozen"},
    "recipes/RAVDESS/speech/best.yaml": {WHISPER_SMALL: "frozen", "facebook/w2v-bert-2.0": "frozen"},
    "recipes/custom/speech/adapt.yaml": {},
    "recipes/starter/speech/starter.yaml": {f"{WHISPER_SMALL}@973afd24965f72e36ca33b3055d56a652f456b4d": "frozen"},
}
RECOMMENDED_ENCODERS = {"speech": {WHISPER_SMALL: "frozen"}, "text": {MINILM: "frozen"}}

load_cached_recipe = cache(load_recipe)


def get_expected_encoders(path):
    listed_encoders = PAPER_ENCODERS | OTHER_ENCODERS
    if path in listed_encoders:
        return listed_encoders[path]
    experiment = path.split("/")[-2]
    return RECOMMENDED_ENCODERS.get(experiment, RECOMMENDED_ENCODERS["speech"] | RECOMMENDED_ENCODERS["text"])


@pytest.mark.parametrize("path", RECIPE_PATHS)
def test_encoders_and_modes(path):
    recipe = load_cached_recipe(path)
    actual = {source: recipe.values[f"{modality}_mode"] for modality, source in recipe.encoders}
    assert actual == get_expected_encoders(path)


@pytest.mark.parametrize("path", PAPER_ENCODERS)
def test_training_settings_match_paper(path):
    recipe = load_cached_recipe(path)
    assert recipe.training.lr == PAPER_LEARNING_RATES[recipe.data.corpus]
    assert recipe.values["optimizer"] == "!name:torch.optim.Adam lr: !ref '<lr>'"
    assert recipe.values["head"] == "!name:speechbrain_ser.models.PaperHead dropout: !ref '<dropout>'"
    assert recipe.model.dropout == 0.1
    assert recipe.training.seed == 0
    assert recipe.members.late_fusion == ("late_fusion" in path)
    assert recipe.data.transcripts == ("automatic" if "automatic" in path else "manual")


@pytest.fixture(scope="module")
def stock_hparams():
    return load_hyperpyyaml((REPOSITORY_ROOT / PAPER_RECIPE).read_text(encoding="utf-8"))


def test_paper_yaml_loads_with_stock_hyperpyyaml(stock_hparams):
    assert stock_hparams["optimizer"].keywords == {"lr": 1e-4}


def test_paper_yaml_lists_every_key(stock_hparams):
    for section in SETTINGS_SECTIONS:
        assert section.model_fields.keys() <= stock_hparams.keys()
    assert load_cached_recipe(PAPER_RECIPE).entries.keys() == stock_hparams.keys()


def test_paper_yaml_equals_defaults():
    assert load_cached_recipe(PAPER_RECIPE).find_differences({}) == {}


@pytest.mark.parametrize("corpus", ["CEMO", "IEMOCAP", "RESD"])
def test_late_fusion_members_match_unimodal_runs(corpus):
    late_fusion = load_cached_recipe(f"recipes/{corpus}/fusion/late_fusion.yaml")
    experiments = [experiment.name for experiment in STUDIES[corpus] if "venn" in experiment.output_keys]
    for modality, experiment in zip(("speech", "text"), experiments, strict=True):
        expected = load_cached_recipe(f"recipes/{corpus}/{experiment}.yaml").find_differences({})
        assert create_member_recipe(late_fusion, modality).find_differences({}) == expected
