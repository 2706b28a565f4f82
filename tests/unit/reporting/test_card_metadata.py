"""The hub's metadata in a model card."""

from pathlib import Path

from huggingface_hub import ModelCard

from speechbrain_ser.reporting.report import write_model_card
from tests.support.common import read_metrics


def test_card_names_only_encoders_from_the_hub(speech_run):
    local_card = ModelCard.load(speech_run / "model/README.md")
    assert (local_card.data.pipeline_tag, local_card.data.base_model) == ("audio-classification", None)
    assert local_card.text.strip().startswith("# Emotion classifier")

    results = read_metrics(speech_run)
    encoder = results["encoders"][0] | {"modality": "text", "source": "lab/encoder", "revision": "a" * 40}
    write_model_card(Path("README.md"), results | {"encoders": [encoder, encoder]}, None)
    metadata = ModelCard.load("README.md").data
    assert (metadata.pipeline_tag, metadata.base_model) == ("text-classification", ["lab/encoder"])
