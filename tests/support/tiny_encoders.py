"""Random-weight encoders with the real classes, tokenizers and config flags of those that the paper uses."""

import json
import string
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

LETTERS = string.ascii_letters + string.digits + "'.,!?$-àâçéèêëîïôùûÉ"
TRANSFORMER_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
WAV2VEC2_SIZES = TRANSFORMER_SIZES | {
    "conv_dim": [16] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
WHISPER_SIZES = {
    "d_model": 32,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
}
LAYER_NORM_OPTIONS = {
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
    "conv_bias": True,
}  # as in FR-3K large


def build_vocabulary(tokens):
    return {token: index for index, token in enumerate(tokens)}


def randomize_parameters(network):
    """Add noise to every parameter: norm weights of 1 and biases of 0 would hide a missing term from parity tests."""
    with torch.no_grad():
        for parameter in network.parameters():
            standard_deviation = 0.1 if parameter.ndim == 1 else 0.01
            parameter.add_(torch.randn_like(parameter), alpha=standard_deviation)
    return network


def save_randomized_network(network, output_directory):
    randomize_parameters(network).save_pretrained(output_directory)


def save_wav2vec2(output_directory, model_class=transformers.Wav2Vec2Model, normalize=True, **config):
    """Save a wav2vec2, HuBERT or WavLM model with the options `config`, and its feature extractor."""
    save_randomized_network(model_class(model_class.config_class(**config)), output_directory)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize).save_pretrained(output_directory)


def save_whisper(output_directory):
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=1, **WHISPER_SIZES)
    save_randomized_network(transformers.WhisperModel(config), output_directory)


def save_w2v_bert(output_directory):
    config = transformers.Wav2Vec2BertConfig(**TRANSFORMER_SIZES)
    save_randomized_network(transformers.Wav2Vec2BertModel(config), output_directory)


def save_flaubert(output_directory, min_vocabulary_size=0, **config):
    """Save a FlauBERT model with the options `config`, and a tokenizer of at least `min_vocabulary_size` tokens."""
    tokens = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{index}>" for index in range(10))]
    for letter in LETTERS:
        tokens += [letter, f"{letter}</w>"]
    tokens.append("le</w>")
    tokens += [f"unused{index}" for index in range(min_vocabulary_size - len(tokens))]
    with tempfile.TemporaryDirectory() as temporary_directory:
        vocabulary_file = Path(temporary_directory, "vocab.json")
        merges_file = Path(temporary_directory, "merges.txt")
        vocabulary_file.write_text(json.dumps(build_vocabulary(tokens)))
        merges_file.write_text("l e</w> 1\n")
        tokenizer = transformers.FlaubertTokenizer(
            vocab_file=str(vocabulary_file), merges_file=str(merges_file), do_lowercase=False
        )
        tokenizer.save_pretrained(output_directory)
    model_config = transformers.FlaubertConfig(vocab_size=len(tokens), pre_norm=True, layerdrop=0.2, **config)
    save_randomized_network(transformers.FlaubertModel(model_config), output_directory)


def save_camembert(output_directory):
    tokens = ["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED", "<s>", "</s>", "▁", *LETTERS, "<mask>"]
    tokenizer = transformers.CamembertTokenizer(vocab=[(token, -1.0) for token in tokens])
    tokenizer.save_pretrained(output_directory)
    config = transformers.CamembertConfig(vocab_size=len(tokenizer), **TRANSFORMER_SIZES)
    save_randomized_network(transformers.CamembertModel(config), output_directory)


def save_roberta(output_directory):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "Ġ", *LETTERS, "<mask>"]
    transformers.RobertaTokenizer(vocab=build_vocabulary(tokens), merges=[]).save_pretrained(output_directory)
    config = transformers.RobertaConfig(vocab_size=len(tokens), max_position_embeddings=66, **TRANSFORMER_SIZES)
    save_randomized_network(transformers.RobertaModel(config), output_directory)


SPEECH_ENCODERS = {
    "w2v2_group": partial(save_wav2vec2, **WAV2VEC2_SIZES),
    "w2v2_layer": partial(save_wav2vec2, **WAV2VEC2_SIZES, **LAYER_NORM_OPTIONS),
    "hubert": partial(save_wav2vec2, model_class=transformers.HubertModel, normalize=False, **WAV2VEC2_SIZES),
    "wavlm": partial(save_wav2vec2, model_class=transformers.WavLMModel, **WAV2VEC2_SIZES, **LAYER_NORM_OPTIONS),
    "whisper": save_whisper,
    "w2v_bert": save_w2v_bert,
}
TEXT_ENCODERS = {
    "flaubert": partial(save_flaubert, emb_dim=32, n_layers=2, n_heads=2),
    "camembert": save_camembert,
    "roberta": save_roberta,
}


def save_all_encoders(output_directory):
    """Save every encoder in a subdirectory of `output_directory`, and return their paths by name."""
    paths = {}
    for name, save_encoder in (SPEECH_ENCODERS | TEXT_ENCODERS).items():
        torch.manual_seed(0)
        save_encoder(output_directory / name)
        paths[name] = str(output_directory / name)
    return paths


def save_asr_model(output_directory):
    """Save a multilingual Whisper with its tokenizer and generation config."""
    special_tokens = ["<|startoftranscript|>", "<|en|>", "<|fr|>", "<|transcribe|>", "<|nospeech|>", "<|notimestamps|>"]
    tokens = ["Ġ", *string.ascii_letters, *(f"word{letter}" for letter in string.ascii_letters), "<|endoftext|>"]
    tokenizer = transformers.WhisperTokenizer(vocab=build_vocabulary(tokens), merges=[])
    tokenizer.add_tokens(special_tokens, special_tokens=True)
    tokenizer.save_pretrained(output_directory)
    vocabulary = tokenizer.get_vocab()
    token_ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], tokenizer.eos_token_id)
    token_ids["decoder_start_token_id"] = vocabulary["<|startoftranscript|>"]
    sizes = WHISPER_SIZES | {"encoder_layers": 1, "decoder_layers": 1, "vocab_size": len(vocabulary)}
    network = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(begin_suppress_tokens=None, **sizes, **token_ids)
    )
    network.generation_config = transformers.GenerationConfig(is_multilingual=True, **token_ids)
    save_randomized_network(network, output_directory)


def convert_to_legacy_checkpoint(model_directory):
    """Replace model.safetensors with a pytorch_model.bin in the format from before torch 1.6."""
    weights_file = model_directory / "model.safetensors"
    torch.save(load_file(weights_file), model_directory / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    weights_file.unlink()


def update_json_file(path, **values):
    """Set the keys `values` in the JSON file `path`, such as a checkpoint's config.json."""
    path.write_text(json.dumps(json.loads(path.read_text()) | values))
