"""Resolving a run directory."""

from unittest.mock import Mock

import pytest

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.experiments import run_state
from speechbrain_ser.experiments.run_state import RunResolver
from tests.support.common import PAPER_RECIPE


@pytest.fixture
def recipe():
    return load_recipe(PAPER_RECIPE, ["--results_folder=results"])


def claim_run(recipe):
    run = RunResolver(recipe, {}).resolve_run()
    run.write_record(recipe, {})
    return run


def test_run_of_equivalent_recipe_is_adopted(recipe):
    resolver = RunResolver(recipe, {})
    default_run = resolver.resolve_run()
    equivalent_run = claim_run(recipe.with_overrides("equivalent"))
    assert equivalent_run != default_run
    assert resolver.resolve_run() == equivalent_run


def test_claimed_run_is_searched_for_once(recipe, monkeypatch):
    expected_run = claim_run(recipe)
    resolve_run_spy = Mock(wraps=run_state.resolve_run)
    monkeypatch.setattr(run_state, "resolve_run", resolve_run_spy)
    resolver = RunResolver(recipe, {})
    assert resolver.resolve_run() == expected_run
    assert resolver.resolve_run() == expected_run
    assert resolve_run_spy.call_count == 1
