"""Behaviour of transformers on which the encoders rely."""

from unittest.mock import Mock

import pytest
import torch
import transformers
from transformers import modeling_utils

from speechbrain_ser.models import load_text_encoder
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.loading import load_pretrained


@pytest.mark.parametrize(("gradient_checkpointing", "expected_call_count"), [(False, 1), (True, 2)])
def test_checkpointing_recomputes_text_layer(encoders, gradient_checkpointing, expected_call_count):
    encoder = load_text_encoder(encoders["roberta"], "top_layers", 1, gradient_checkpointing).train()
    hook = Mock(return_value=None)
    encoder.network.encoder.layer[-1].attention.register_forward_hook(hook)
    *_, last_states = encoder.hidden_states([encoder.extract_frozen_features(Utterance(text="oui"))])
    last_states[0].square().sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters() if parameter.requires_grad)
    assert hook.call_count == expected_call_count


def test_bin_checkpoint_starts_no_conversion(encoders, tmp_path, monkeypatch):
    """The hub is mocked as a repository with only pytorch_model.bin, which transformers converts in a thread."""
    network = transformers.AutoModel.from_pretrained(encoders["roberta"])
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")

    def find_cached_file(source, file_name, **options):
        return str(tmp_path / file_name) if ".bin" in file_name else None

    def load_network(source, **options):
        return type(network).from_pretrained(source, config=network.config, local_files_only=True)

    thread_class = Mock()
    monkeypatch.setattr(modeling_utils, "cached_file", find_cached_file)
    monkeypatch.setattr(modeling_utils, "has_file", lambda *_, **__: False)
    monkeypatch.setattr(modeling_utils, "Thread", thread_class)
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)

    load_pretrained(load_network, "someone/old-model", "text_encoder")
    thread_class.assert_not_called()
    load_network("someone/old-model")
    thread_class.assert_called()
