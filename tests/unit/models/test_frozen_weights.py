"""Sharing one file of frozen weights between runs."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.models.frozen_weights import FrozenWeightsIndex, link_equal_weights
from tests.support.common import run_cli

WEIGHTS = {"weight": torch.arange(8.0)}


def save_run(run_directory):
    """Save `WEIGHTS` as a trainer does, and return the file."""
    path = Path(run_directory, "fold_1/model/frozen.safetensors")
    path.parent.mkdir(parents=True)
    index = FrozenWeightsIndex(Path("cache"), "fingerprint")
    index.add_run(Path(run_directory))
    if not link_equal_weights(WEIGHTS, index.iterate_weight_files(), path):
        save_file(WEIGHTS, path)
    return path


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"\0", lambda data: data[:-1], lambda _: b""])
def test_damaged_file_is_not_linked(damage):
    damaged_path = save_run("first")
    damaged_path.write_bytes(damage(damaged_path.read_bytes()))
    second_path = save_run("second")
    assert torch.equal(load_file(second_path)["weight"], WEIGHTS["weight"])
    assert save_run("third").samefile(second_path)


def test_deleting_a_run_or_the_cache_keeps_the_other_runs():
    save_run("first")
    second_path = save_run("second")
    shutil.rmtree("first")
    assert save_run("third").samefile(second_path)
    assert second_path.stat().st_nlink == 2  # the cache holds no link, which would outlive the runs
    shutil.rmtree("cache")
    assert not save_run("fourth").samefile(second_path)
    assert torch.equal(load_file(second_path)["weight"], WEIGHTS["weight"])


def test_runs_share_their_weights_and_a_moved_model_loads(tiny_overrides, encoders):
    options = tiny_overrides | {"speech_encoder": encoders["whisper"], "folds": 1}
    for name in ("first", "second"):
        run_cli("train", "recipes/custom/speech/recommended.yaml", **options, output_folder=name)
    assert Path("first/model/frozen.safetensors").samefile("second/model/frozen.safetensors")
    Path("second/model").rename("moved")
    shutil.rmtree("first")
    shutil.rmtree("second")
    assert EmotionClassifier("moved").reads_speech
