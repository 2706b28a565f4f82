"""Loading a recipe without torch: YAML files merged through `extends`, command-line overrides, and validation."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from speechbrain_ser.config.migrations import migrate_yaml
from speechbrain_ser.config.recipe import RUN_OPTIONS, Recipe, get_default_entries
from speechbrain_ser.config.sweep import parse_sweep_grid
from speechbrain_ser.config.yaml_entries import dump_entry, find_references, parse_yaml
from speechbrain_ser.errors import InputError, format_suggestion, raise_if_errors
from speechbrain_ser.storage.source_code import PACKAGE_DIRECTORY

# A wheel holds hparams/ and recipes/ in this directory. In a clone, they are next to the package.
_WHEEL_RECIPE_ROOT = PACKAGE_DIRECTORY / "shipped"
RECIPE_ROOT = _WHEEL_RECIPE_ROOT if _WHEEL_RECIPE_ROOT.is_dir() else PACKAGE_DIRECTORY.parent
MAX_FILE_COUNT = 32  # files that one recipe may include through `extends`
MAX_FILE_BYTES = 1 << 20
_VERBATIM_KEY_PATTERN = re.compile(
    r".*_(folder|run|encoder)|table|manifests|asr_model|pretrained_model|sheet|group_by|language|slurm_(?!setup).*"
)


def find_recipe(name: str | Path, directory: Path = Path()) -> Path:
    """Return the absolute path of the YAML file `name`, relative to `directory` or else to `RECIPE_ROOT`."""
    for candidate in (directory / name, RECIPE_ROOT / name):
        if candidate.is_file():
            return candidate.resolve()
    bundled_paths = [*RECIPE_ROOT.glob("hparams/**/*.yaml"), *RECIPE_ROOT.glob("recipes/**/*.yaml")]
    bundled_names = [str(path.relative_to(RECIPE_ROOT)) for path in bundled_paths]
    raise InputError(f"There is no file {directory / name}.{format_suggestion(str(name), bundled_names)}")


def _is_stored_in_run(path: Path) -> bool:
    """Check whether `path` is the YAML file that `train` or `prepare` wrote in a run directory."""
    if path.name != "hyperparams.yaml":
        return False
    return path.with_name("run.json").exists() or path.with_name("corpus.md").exists()


@lru_cache
def _parse_file(text: str, path: Path) -> tuple[list[str], dict[str, str]]:
    """Return the names under `extends` and the other entries of `text`, which is the content of `path`."""
    content = parse_yaml(text, path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a YAML mapping of `key: value` lines.")
    parent_names = content.pop("extends", [])
    if not isinstance(parent_names, list):
        parent_names = [parent_names]
    return list(map(str, parent_names)), {str(key): dump_entry(key, value) for key, value in content.items()}


def _read_entries(path: Path, visited_paths: list[Path]) -> dict[str, str]:
    """Merge the entries of `path` over those of the files that it extends. Append each file to `visited_paths`."""
    visited_paths.append(path)
    if len(visited_paths) > MAX_FILE_COUNT:
        raise InputError(f"{visited_paths[0]}: extends forms a cycle, or includes more than {MAX_FILE_COUNT} files.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_FILE_BYTES >> 20} MB for a recipe.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.") from None
    if _is_stored_in_run(path):
        text = migrate_yaml(text)
    parent_names, own_entries = _parse_file(text, path)
    entries: dict[str, str] = {}
    for parent_name in parent_names:
        entries |= _read_entries(find_recipe(parent_name, path.parent), visited_paths)
    return entries | own_entries


def parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Convert `arguments` of the forms `--key value`, `--key=value` and `--flag` to unparsed values by key."""
    overrides: dict[str, str] = {}
    pending_key = None
    for argument in arguments:
        if argument.startswith("--"):
            key, equals_sign, value = argument.removeprefix("--").partition("=")
            key = key.replace("-", "_")
            overrides[key] = value if equals_sign else "true"
            pending_key = None if equals_sign else key
        elif pending_key:
            overrides[pending_key] = argument
            pending_key = None
        else:
            raise InputError(f"'{argument}' follows no --key. Put quotes around a value that holds spaces.")
    return overrides


@lru_cache
def parse_override_entry(key: str, text: str) -> str:
    """Convert `text`, the command-line value of `key`, to an entry. Paths and names are not parsed as YAML."""
    is_encoder_list = key == "speech_encoder" and text.startswith("[")
    is_explicit_yaml = text == "null" or text.startswith("!") or is_encoder_list
    if _VERBATIM_KEY_PATTERN.fullmatch(key) and not is_explicit_yaml:
        return dump_entry(key, text)
    return dump_entry(key, parse_yaml(text, f"--{key}"))


def _check_keys(source: str | Path, recipe: Recipe) -> None:
    """Raise `InputError` for each key without a default that neither an entry nor the source of `brain` refers to."""
    valid_keys = set(get_default_entries())
    for entry in recipe.entries.values():
        valid_keys |= find_references(entry)
    brain_paths = recipe.find_user_modules(["brain"])
    for path in brain_paths.values():
        valid_keys.update(re.findall(r"\w+", path.read_text(encoding="utf-8", errors="replace")))
    scope = f", which {' and '.join(brain_paths)} never mentions" if brain_paths else ""
    errors = [
        f"unknown key '{key}'{scope}.{format_suggestion(key, valid_keys | RUN_OPTIONS)}"
        for key in recipe.entries
        if key not in valid_keys
    ]
    raise_if_errors(source, errors)


def _get_recipe_name(path: Path) -> str:
    """Return "<experiment>_<stem>" for recipes/<CORPUS>/<experiment>/<stem>.yaml, and otherwise the stem."""
    if path.parent.parent.parent.name == "recipes":
        return f"{path.parent.name}_{path.stem}"
    return path.stem


def load_recipe(name: str | Path, arguments: Sequence[str] = ()) -> Recipe:
    """Merge the defaults, the files that a YAML file extends, that file and the command line, in that order.

    Arguments
    ---------
    name : str or Path
        The YAML file, relative to the working directory or to `RECIPE_ROOT`.
    arguments : Sequence[str]
        Command-line overrides and SpeechBrain run options, such as `["--lr", "3e-4"]`.

    Returns
    -------
    Recipe
        The validated recipe.
    """
    path = find_recipe(name)
    overrides = parse_overrides(arguments)
    files: list[Path] = []
    entries = get_default_entries() | _read_entries(path, files)
    entries |= {key: parse_override_entry(key, text) for key, text in overrides.items() if key not in RUN_OPTIONS}
    run_options = {key: parse_yaml(text, f"--{key}") for key, text in overrides.items() if key in RUN_OPTIONS}
    recipe = Recipe(_get_recipe_name(path), entries, run_options, files)
    _check_keys(name, recipe)
    conflicting_keys = [key for key in parse_sweep_grid(recipe) if key in overrides]
    raise_if_errors(name, [f"--{key} has no effect, since sweep sets it." for key in conflicting_keys])
    return recipe
