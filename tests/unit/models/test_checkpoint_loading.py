"""Tiny checkpoints with the formats and config flags of those on the hub."""

import io
import json
import pickle
import shutil
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from speechbrain_ser import InputError, models
from speechbrain_ser.asr.whisper_decoder import WhisperDecoder
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.bert import TextEncoder
from speechbrain_ser.models.encoders.legacy_checkpoint import read_legacy_checkpoint
from speechbrain_ser.models.encoders.loading import build_empty_network, load_network
from speechbrain_ser.models.runtime import Runtime
from tests.support.fake_corpora import generate_tone
from tests.support.tiny_encoders import (
    LETTERS,
    SPEECH_ENCODERS,
    TEXT_ENCODERS,
    TRANSFORMER_SIZES,
    convert_to_legacy_checkpoint,
    save_randomized_network,
    update_json_file,
)


@pytest.mark.parametrize("name", [*SPEECH_ENCODERS, *TEXT_ENCODERS])
def test_no_hub_kernel_is_requested_on_cuda(encoders, name, monkeypatch):
    kernelized_networks = []
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda model, **_: kernelized_networks.append(model))
    for network in (load_network(encoders[name], "encoder"), build_empty_network(encoders[name])):
        network._kernels_device = torch.device("cuda")
        network.train().eval()
        assert not network.use_kernels
    assert not kernelized_networks


@pytest.mark.parametrize(("gradient_checkpointing", "expected_call_count"), [(False, 1), (True, 2)])
def test_config_cannot_enable_checkpointing(encoders, tmp_path, gradient_checkpointing, expected_call_count):
    directory = shutil.copytree(encoders["w2v2_group"], tmp_path / "wav2vec2-base")
    update_json_file(directory / "config.json", gradient_checkpointing=True)
    encoder = models.load_speech_encoder(str(directory), "full", gradient_checkpointing=gradient_checkpointing)
    calls = []
    encoder.layers[0].attention.register_forward_hook(lambda *_: calls.append(None))
    states = list(encoder.train().hidden_states([encoder.extract_frozen_features(Utterance(generate_tone(0)))]))
    states[-1][0].square().sum().backward()
    assert len(calls) == expected_call_count


@pytest.mark.parametrize("name", [*SPEECH_ENCODERS, *TEXT_ENCODERS])
def test_tiny_encoder_has_no_constant_parameter(encoders, name):
    network = transformers.AutoModel.from_pretrained(encoders[name], use_kernels=False)
    assert [key for key, parameter in network.named_parameters() if parameter.std() == 0] == []


@pytest.mark.parametrize("name", ["camembert", "flaubert", "w2v2_group"])
def test_legacy_checkpoint_loads_same_weights(encoders, tmp_path, name):
    directory = shutil.copytree(encoders[name], tmp_path / name)
    convert_to_legacy_checkpoint(directory)
    expected = load_network(encoders[name], "encoder").state_dict()
    actual = load_network(str(directory), "encoder").state_dict()
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_legacy_reader_preserves_views_and_dtypes():
    matrix = torch.randn(4, 6)
    expected = {
        "matrix": matrix,
        "view": matrix.T[1:, ::2],
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "bfloat16": matrix.bfloat16(),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0),
    }
    file = io.BytesIO()
    torch.save(expected, file, _use_new_zipfile_serialization=False)
    file.seek(0)
    torch.testing.assert_close(read_legacy_checkpoint(file), expected, atol=0, rtol=0)


class MarkerFilePayload:
    """Creates the file `marker` in the working directory if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("marker"),)


@pytest.mark.parametrize("file_format", ["legacy", "zip", "pickle"])
def test_checkpoint_with_code_is_rejected(encoders, tmp_path, file_format):
    directory = shutil.copytree(encoders["camembert"], tmp_path / "model")
    (directory / "model.safetensors").unlink()
    weights_file = directory / "pytorch_model.bin"
    if file_format == "pickle":
        weights_file.write_bytes(pickle.dumps(MarkerFilePayload()))
    else:
        torch.save({"weight": MarkerFilePayload()}, weights_file, _use_new_zipfile_serialization=file_format == "zip")
    with pytest.raises(InputError, match=r"text_encoder: .*pytorch_model\.bin is rejected") as error:
        models.load_text_encoder(str(directory))
    assert "unreachable" not in str(error.value)
    assert not Path("marker").exists()


@pytest.mark.parametrize("byte_count", [0, 500, -1])
def test_truncated_legacy_checkpoint_is_rejected(encoders, tmp_path, byte_count):
    directory = shutil.copytree(encoders["camembert"], tmp_path / "model")
    convert_to_legacy_checkpoint(directory)
    weights_file = directory / "pytorch_model.bin"
    weights_file.write_bytes(weights_file.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"pytorch_model\.bin is rejected: .*truncated"):
        models.load_text_encoder(str(directory))


def test_missing_directory_is_not_a_network_error(tmp_path):
    with pytest.raises(InputError, match=r"speech_encoder: .*neither a directory nor a valid hub name$"):
        models.load_speech_encoder(str(tmp_path / "missing"))


def test_tokenizer_file_overrides_declared_class(tmp_path):
    special_tokens = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    special_tokens["mask_token"] = "[MASK]"
    tokens = [*special_tokens.values(), *LETTERS, *(f"##{letter}" for letter in LETTERS), "le", "chat", "dort"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    reference = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    reference.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    reference.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    directory = tmp_path / "camembertv2"
    save_randomized_network(
        transformers.RobertaModel(transformers.RobertaConfig(vocab_size=len(tokens), **TRANSFORMER_SIZES)), directory
    )
    reference.save(str(directory / "tokenizer.json"))
    tokenizer_config = special_tokens | {"bos_token": "[CLS]", "eos_token": "[SEP]", "add_prefix_space": True}
    tokenizer_config["tokenizer_class"] = "RobertaTokenizer"
    (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))

    encoder = models.load_text_encoder(str(directory))
    encoder.save_assets(tmp_path / "saved")
    restored_encoder = TextEncoder.from_directory(tmp_path / "saved", {})

    utterance = Utterance(text="le chat dort, chats")
    expected_ids = reference.encode(utterance.text).ids
    assert len(expected_ids) == 8
    assert encoder.extract_frozen_features(utterance)[0].tolist() == expected_ids
    assert restored_encoder.extract_frozen_features(utterance)[0].tolist() == expected_ids


def test_whisper_classifier_is_only_an_encoder(encoders, tmp_path):
    classifier = transformers.WhisperForAudioClassification(
        transformers.AutoConfig.from_pretrained(encoders["whisper"])
    )
    save_randomized_network(classifier, tmp_path / "classifier")
    encoder = models.load_speech_encoder(str(tmp_path / "classifier"))
    torch.testing.assert_close(encoder.network.state_dict(), classifier.encoder.state_dict())
    with pytest.raises(InputError, match=r"asr_model: .* lacks \d+ weights, such as model\.decoder"):
        WhisperDecoder(str(tmp_path / "classifier"), None, Runtime.select("cpu", "fp32"), "asr_model")


def test_missing_tokenizer_is_rejected(encoders, tmp_path):
    tokenizer_files = shutil.ignore_patterns("token*", "sentence*")
    directory = shutil.copytree(encoders["camembert"], tmp_path / "model", ignore=tokenizer_files)
    with pytest.raises(InputError, match="text_encoder"):
        models.load_text_encoder(str(directory))


def test_fp16_checkpoint_loads_as_fp32(encoders, tmp_path):
    directory = shutil.copytree(encoders["w2v2_group"], tmp_path / "model")
    transformers.AutoModel.from_pretrained(directory).half().save_pretrained(directory)
    encoder = models.load_speech_encoder(str(directory))
    assert {parameter.dtype for parameter in encoder.parameters()} == {torch.float32}


def test_missing_weights_are_rejected(encoders, tmp_path):
    directory = shutil.copytree(encoders["w2v2_group"], tmp_path / "model")
    weights_file = directory / "model.safetensors"
    weights = load_file(weights_file)
    remaining_weights = {name: tensor.clone() for name, tensor in weights.items() if "layers.1.attention" not in name}
    save_file(remaining_weights, weights_file)
    with pytest.raises(InputError, match=r"speech_encoder.*lacks 8 weights"):
        models.load_speech_encoder(str(directory))


def test_text_model_is_not_a_speech_encoder(encoders):
    with pytest.raises(InputError, match=r"speech_encoder.*roberta model"):
        models.load_speech_encoder(encoders["roberta"])


def test_speech_model_is_not_a_text_encoder(encoders):
    with pytest.raises(InputError, match=r"text_encoder.*whisper model"):
        models.load_text_encoder(encoders["whisper"])
