"""One training configuration for each model architecture."""

from typing import Any, NamedTuple

from tests.support.common import MODELS_TAG, PAPER_RECIPE

RIDGE_RECIPE = "recipes/custom/fusion/recommended.yaml"


class ModelKind(NamedTuple):
    """A recipe, the keys of its tiny encoders (None for an unused modality), and further overrides."""

    recipe: str
    speech_encoder: str | None
    text_encoder: str | None
    overrides: dict[str, Any]


MODEL_KINDS = {
    "paper": ModelKind(PAPER_RECIPE, "w2v2_layer", "flaubert", {}),
    "full": ModelKind(PAPER_RECIPE, "w2v2_group", "camembert", {"speech_mode": "full", "text_mode": "full"}),
    "wavlm": ModelKind(
        PAPER_RECIPE,
        "wavlm",
        None,
        {"speech_mode": "top_layers", "top_layers": 1, "speech_pooling": f"{MODELS_TAG}WeightedLayers"},
    ),
    "hubert": ModelKind(
        PAPER_RECIPE,
        "hubert",
        None,
        {"speech_mode": "frozen", "speech_pooling": "!name:speechbrain.nnet.pooling.AttentionPooling"},
    ),
    "tuned": ModelKind(PAPER_RECIPE, "whisper", "roberta", {"text_mode": "top_layers", "top_layers": 1, "lr": 0.01}),
    "ridge": ModelKind(
        RIDGE_RECIPE, "whisper", "camembert", {"class_shares": "{neutral: 0.85}", "ridge_text_weights": 1}
    ),
    "units": ModelKind(RIDGE_RECIPE, "whisper", None, {"speech_pooling": f"{MODELS_TAG}LoudUnits {{last: 1}}"}),
    "conformer": ModelKind(RIDGE_RECIPE, "w2v_bert", None, {}),
    "late": ModelKind(RIDGE_RECIPE, "hubert", "roberta", {"late_fusion": True}),
    "cross": ModelKind("hparams/cross_attention.yaml", "whisper", "roberta", {}),
    "context": ModelKind(RIDGE_RECIPE, None, "roberta", {"text_context_turns": 2}),
    "baseline": ModelKind("hparams/cnn_bilstm.yaml", None, None, {"speech_encoder": "null"}),
}
