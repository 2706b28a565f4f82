"""Expanding `seeds` and `sweep` into the recipes that a Sweep trains."""

from pathlib import Path

import pytest

from speechbrain_ser import InputError
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.sweep import expand_sweep
from tests.support.common import MODELS_TAG, PAPER_RECIPE, build_arguments


@pytest.fixture
def expanded_recipes():
    sweep_yaml = f"sweep:\n  lr: [1e-3, 0.1]\n  head:\n  - {MODELS_TAG}PaperHead\n    dropout: !ref <lr>\n"
    Path("sweep.yaml").write_text(sweep_yaml)
    return expand_sweep(load_recipe("sweep.yaml", build_arguments(seed=5, seeds=2, output_folder="out")))


def test_each_point_and_seed_gets_a_directory(expanded_recipes):
    settings = [(recipe.training.lr, recipe.training.seed) for recipe in expanded_recipes]
    assert settings == [(1e-3, 5), (1e-3, 6), (0.1, 5), (0.1, 6)]
    assert len({recipe.execution.output_folder for recipe in expanded_recipes}) == 4


def test_references_resolve_to_swept_values(expanded_recipes):
    assert expanded_recipes[2].build_objects("head")["head"].keywords == {"dropout": 0.1}


def test_expansion_is_idempotent(expanded_recipes):
    assert expand_sweep(expanded_recipes[2]) == [expanded_recipes[2]]


def test_sweep_point_equals_overrides():
    head = f"{MODELS_TAG}RidgeHead"
    (recipe,) = expand_sweep(load_recipe(PAPER_RECIPE, build_arguments(sweep=f"{{head: [{head} ]}}", seeds="[3]")))
    expected_recipe = load_recipe(PAPER_RECIPE, build_arguments(head=head, seed=3))
    assert recipe.fingerprint == expected_recipe.fingerprint


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sweep": "{lrr: [1]}"}, "Did you mean 'lr'"),
        ({"sweep": "{lr: 1}"}, "a list of values"),
        ({"sweep": "[1]"}, "a list of values"),
        ({"sweep": "{lr: [1, -1]}"}, "lr: Input should be greater than 0"),
        ({"sweep": "{seed: [1, 2]}"}, "Set seeds"),
        ({"sweep": "{device: [cpu]}"}, "nothing to choose"),
        ({"sweep": "{lr: [1, 2]}", "lr": 3}, "--lr has no effect"),
        ({"sweep": "{lr: [1, 2]}", "seeds": 501}, "1,002 runs"),
        ({"seeds": 0}, "seeds"),
    ],
)
def test_invalid_sweep_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        expand_sweep(load_recipe(PAPER_RECIPE, build_arguments(**overrides)))
