"""Converting Python values to the command-line overrides of a recipe."""

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from speechbrain_ser.errors import InputError


def format_overrides(values: Mapping[str, Any]) -> list[str]:
    """Return a `--key=value` argument for each of `values`. A string is parsed as it is on the command line."""
    arguments = []
    for key, value in values.items():
        text = os.fspath(value) if isinstance(value, str | os.PathLike) else _format_yaml(key, value)
        arguments.append(f"--{key}={text}")
    return arguments


def _format_yaml(key: str, value: Any) -> str:
    """Return `value`, a part of the override `key`, as flow-style YAML. A class or a function gets a `!name:` tag."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(_format_yaml(key, item) for item in value)}]"
    if isinstance(value, Mapping):
        items = [f"{_format_yaml(key, name)}: {_format_yaml(key, item)}" for name, item in value.items()]
        return f"{{{', '.join(items)}}}"
    if isinstance(value, partial) and not value.args:
        return f"{_format_name_tag(key, value.func)}{_format_yaml(key, value.keywords)}"
    return _format_name_tag(key, value)


def _format_name_tag(key: str, definition: Any) -> str:
    """Return the `!name:` tag of `definition`, which must be a class or a function that can be imported."""
    name = getattr(definition, "__qualname__", None)
    if name is None:
        raise InputError(
            f"{key}: a {type(definition).__name__} object cannot be stored in a recipe, and each fold needs a new one. "
            'Pass its class, a functools.partial with keyword arguments, or YAML text such as "!new:module.Class".'
        )
    if definition.__module__ == "__main__" or "<" in name:
        raise InputError(
            f"{key}: {name} is not defined at the top level of a module. A run records the source of its code, so save "
            "it in a .py file (in a notebook, with %%writefile) and import it from there."
        )
    return f"!name:{definition.__module__}.{name} "
