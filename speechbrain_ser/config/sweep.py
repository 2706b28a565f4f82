"""Expansion of `sweep` and `seeds` into ordinary recipes, one for each run."""

import itertools
import math
import re
from typing import Any

from speechbrain_ser.config.recipe import NON_IDENTIFYING_KEYS, Recipe
from speechbrain_ser.config.yaml_entries import parse_yaml
from speechbrain_ser.errors import InputError, format_suggestion, raise_if_errors
from speechbrain_ser.storage.atomic import compute_digest

MAX_RUN_COUNT = 1000
MAX_NAME_LENGTH = 60


def parse_sweep_grid(recipe: Recipe) -> dict[str, list[Any]]:
    """Validate and return the `sweep` of `recipe`. Its values stay unresolved, since they may be objects."""
    grid = parse_yaml(recipe.entries["sweep"], "sweep")["sweep"] or {}
    if not isinstance(grid, dict):
        raise InputError("sweep: set a list of values for each key, as in '{lr: [1e-4, 3e-4], dropout: [0.1, 0.3]}'.")
    errors = []
    for key, values in grid.items():
        if key not in recipe.entries:
            errors.append(f"unknown key '{key}'.{format_suggestion(str(key), recipe.entries)}")
        elif key == "seed":
            errors.append("seed is not a hyperparameter: selecting the best one biases the score. Set seeds instead.")
        elif key in NON_IDENTIFYING_KEYS:
            errors.append(f"{key} only controls where or how a run executes, so there is nothing to choose.")
        elif not isinstance(values, list) or not values:
            errors.append(f"{key} needs a list of values, not {values!r}.")
    raise_if_errors("sweep", errors)
    return grid


def _format_run_name(recipe: Recipe, keys: list[str]) -> str:
    """Name a run's directory after its values of `keys` only, so that the grid can be extended later.

    Values that are too long, or are not valid in a file name, are abbreviated and followed by a digest.
    """
    values = {key: recipe.values[key] for key in keys if key != "seed"}
    name = "-".join(f"{key}_{value}" for key, value in values.items())
    if not re.fullmatch(rf"[\w.-]{{0,{MAX_NAME_LENGTH}}}", name):
        unqualified_name = re.sub(r"!\w+:[\w.]+\.|[^\s']*/", "", name)  # drops module paths and parent directories
        words = [word.strip("_") for word in re.findall(r"[\w.-]+", unqualified_name)]
        abbreviation = "_".join(words)[:MAX_NAME_LENGTH]
        name = f"{abbreviation}-{compute_digest(values)[:6]}"
    if "seed" in keys:
        name = f"{name}-seed_{recipe.training.seed}".lstrip("-")
    return name


def expand_sweep(recipe: Recipe) -> list[Recipe]:
    """Return a recipe for each grid point and seed of `recipe`, the seed varying fastest; or only `recipe` itself."""
    grid = dict(parse_sweep_grid(recipe))
    seeds = recipe.execution.seeds
    if isinstance(seeds, list):
        grid["seed"] = list(dict.fromkeys(seeds))
    elif seeds is not None:
        grid["seed"] = list(range(recipe.training.seed, recipe.training.seed + seeds))
    if not grid:
        return [recipe]
    run_count = math.prod(len(values) for values in grid.values())
    if run_count > MAX_RUN_COUNT:
        raise InputError(f"sweep and seeds make {run_count:,} runs, above the limit of {MAX_RUN_COUNT:,}.")
    output_directory = recipe.execution.output_folder
    recipes_by_name = {}
    for values in itertools.product(*grid.values()):
        overrides = dict(zip(grid, values, strict=True))
        run_recipe = recipe.with_overrides(sweep={}, seeds=None, **overrides)
        name = _format_run_name(run_recipe, list(grid))
        if output_directory is not None:
            run_recipe = run_recipe.with_overrides(output_folder=output_directory / name)
        recipes_by_name[name] = run_recipe
    return list(recipes_by_name.values())
