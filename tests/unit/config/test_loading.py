"""Merging YAML files and command-line overrides, and the errors of invalid ones."""

from pathlib import Path

import pytest
from hyperpyyaml import load_hyperpyyaml

from speechbrain_ser import InputError
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.run_directory import compute_run_fingerprint
from tests.support.common import PAPER_RECIPE, build_arguments


def test_override_reaches_references():
    recipe = load_recipe("recipes/IEMOCAP/speech/w2v2_conv_frozen.yaml", ["--lr", "3e-4", "--speech_mode=full"])
    assert load_hyperpyyaml(recipe.text)["optimizer"].keywords == {"lr": 3e-4}
    assert recipe.build_objects("speech_model")["speech_model"].keywords["mode"] == "full"


def test_override_replaces_complete_object():
    recipe = load_recipe(PAPER_RECIPE, ["--optimizer", "!name:torch.optim.SGD {lr: !ref <lr>, momentum: 0.9}"])
    optimizer = recipe.build_objects("optimizer")["optimizer"]
    assert optimizer.func.__name__ == "SGD"
    assert optimizer.keywords == {"lr": 1e-4, "momentum": 0.9}


def test_path_override_is_not_parsed_as_yaml():
    recipe = load_recipe(PAPER_RECIPE, ["--data_folder", "/d/a=b: #1"])
    assert str(recipe.data.data_folder) == "/d/a=b: #1"


def test_other_overrides_are_parsed_as_yaml():
    recipe = load_recipe(PAPER_RECIPE, ["--debug", "False", "--folds", "[1, 2]"])
    assert recipe.run_options == {"debug": False}
    assert recipe.execution.folds == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize: 3", "unknown key 'batchsize'. Did you mean 'batch_size'"),
        ("lora_rank: 4", "unknown key 'lora_rank'"),
        ("max_grad_norm: -1", "max_grad_norm"),
        ("speech_mode: conv", "speech_mode.*conv_frozen"),
        ("speech_augment: [phone]", "speech_augment.*telephone"),
        ("extends: hyperparams.yaml", "cycle"),
        ("extends: hparams/quikstart.yaml", "hparams/quickstart.yaml"),
        ("lr: [1", "not valid YAML"),
        ("lr: !ref <nothing>", "nothing"),
    ],
)
def test_rejects_invalid_file(text, message):
    Path("hyperparams.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe("hyperparams.yaml")


def compute_fingerprint(**overrides):
    recipe = load_recipe("recipes/EmoDB/speech/recommended.yaml", build_arguments(**overrides))
    return compute_run_fingerprint(recipe, {})


def test_fingerprint_ignores_unused_settings():
    assert compute_fingerprint(folds=2, device="cpu", text_encoder="unused", lr="0.0001") == compute_fingerprint()


def test_fingerprint_depends_on_effective_settings():
    fingerprints = {
        compute_fingerprint(),
        compute_fingerprint(lr=0.1),
        compute_fingerprint(debug=True),
        compute_fingerprint(speech_test_channel="telephone"),
    }
    assert len(fingerprints) == 4
