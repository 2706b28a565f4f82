"""The settings that a report displays. Reports are shared, so paths and free text are excluded."""

import re
from pathlib import Path
from typing import Any

from speechbrain_ser.config.pretrained import get_public_name
from speechbrain_ser.config.recipe import Recipe, get_default_entries
from speechbrain_ser.config.run_directory import Run

MODEL_KEYS = (
    "speech_encoder",
    "speech_mode",
    "speech_pooling",
    "text_encoder",
    "text_mode",
    "text_pooling",
    "transcripts",
    "head",
    "class_balanced",
    "calibrate",
)
PRETRAINED_KEYS = ("speech_encoder", "speech_pooling", "head")  # `pretrained_model` may replace these
GRADIENT_DESCENT_KEYS = ("optimizer", "lr", "number_of_epochs", "batch_size", "schedule")
RIDGE_KEYS = ("ridge_penalties", "ridge_text_weights", "refit")
COMMON_KEYS = ("number_of_folds", "split_seed", "seed")
EVALUATION_KEYS = ("model", "labels", "label_map", "class_shares")
EXCLUDED_KEYS = {"corpus", "sources", "columns", "sheet", "encoding"}  # the data's location and table format
_YAML_TAG = re.compile(r"!\w")
_CLASS_NAME_OR_NUMERIC_ARGUMENT = re.compile(
    r"!(?:new|name|module|apply):[\w.]*?(\w+)(?![\w.])|(\w+): (-?\d[\d.e+-]*|true|false)(?![^\s,}])"
)


def _format_object(yaml_text: str) -> str:
    """Keep only class names and numeric or boolean arguments. Any other argument may be a path."""
    matches = _CLASS_NAME_OR_NUMERIC_ARGUMENT.findall(yaml_text)
    tokens = [class_name or f"({key} {value})" for class_name, key, value in matches]
    return " ".join(tokens).replace(") (", ", ") or "set in the recipe"


def _format_value(value: object) -> str:
    match value:
        case None | list() | dict() if not value:
            return "none"
        case bool():
            return str(value).lower()
        case list():
            return ", ".join(map(_format_value, value))
        case dict():
            return ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items())
        case str() if _YAML_TAG.search(value):
            return _format_object(value)
        case str():
            return get_public_name(value)
    return str(value)


def _list_main_keys(results: dict[str, Any]) -> tuple[str, ...]:
    if results["late_fusion"]:
        return COMMON_KEYS
    if "pretrained_model" in results:
        return ("pretrained_model", "split_seed")
    has_epochs = bool(results["per_fold"][0]["history"])
    return MODEL_KEYS + (GRADIENT_DESCENT_KEYS if has_epochs else RIDGE_KEYS) + COMMON_KEYS


def format_settings(output_directory: Path, results: dict[str, Any]) -> dict[str, str]:
    """Select and format the settings that a report displays.

    Arguments
    ---------
    output_directory : Path
        The output directory of `train` or `evaluate`.
    results : dict
        The content of its metrics.json.

    Returns
    -------
    dict[str, str]
        For `train`, the main keys and those that differ from their defaults. For `evaluate`, its options.
    """
    record = Run(output_directory).read_record()
    if record is None:
        return {key: _format_value(results[key]) for key in EVALUATION_KEYS}
    settings = record["settings"]
    defaults = Recipe("defaults", get_default_entries())
    formatted_settings = {"recipe": results["recipe"]}
    for key in (*_list_main_keys(results), *defaults.find_differences(settings)):
        is_replaced = settings.get("pretrained_model") and key in PRETRAINED_KEYS
        if key not in settings or key in EXCLUDED_KEYS or is_replaced:
            continue
        # A user-defined key may hold private text, so it is displayed only if it is numeric.
        if key in defaults.values or isinstance(settings[key], int | float):
            formatted_settings[key] = _format_value(settings[key])
    return formatted_settings
