"""The page of YAML keys, from the settings classes, defaults.yaml and SpeechBrain's run options."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from typing import Any

from speechbrain.utils.run_opts import RunOptions

from docs.generate_reference import docstrings, markdown
from speechbrain_ser.config import settings
from speechbrain_ser.config.recipe import RUN_OPTIONS

type JsonSchema = dict[str, Any]

INTRODUCTION = """
A recipe consists of the defaults, then the files that it names in `extends` (one or a list), then its own keys, and
then the command line, where any key can be given as `--key value`. Each key is replaced as a whole before any `!ref` is
resolved, so `--lr` reaches the optimizer. An unknown key is an error, unless a `!ref` uses it. A recipe names Python
classes and can therefore run code, so read one that you did not write.

The defaults are those of the paper's model.
[`hparams/w2v2_flaubert_model_fusion.yaml`](../../hparams/w2v2_flaubert_model_fusion.yaml) repeats them, and
[Configure models](../guides/configure-models.md) explains how the keys combine. Except for `labels`, `sources` and
`ensemble_runs`, a key that takes a list also takes a single value.
"""
OBJECTS_INTRODUCTION = """
Except for `sweep`, these keys hold HyperPyYAML objects. Each is shown with its default. [Components](components.md)
describes the classes of this package.
"""
SOURCES_INTRODUCTION = """
An entry of `sources` takes the keys of [Corpus](#corpus) and [Tables](#tables), which then apply to that source alone.
Its `corpus` defaults to `custom`, and its `skip_bad_rows` to the recipe's value. It also takes these keys.
"""
RUN_OPTIONS_INTRODUCTION = """
These options of SpeechBrain are accepted on the command line, and not in a YAML file. Most are passed to the Brain, so
they have no effect on a model that is fitted in closed form. `device`, `precision`, `max_grad_norm` and
`grad_accumulation_factor` are YAML keys here.
"""
SECTION_TITLES: dict[type[settings.SettingsSection], str] = {
    settings.CorpusSettings: "Corpus",
    settings.TableSettings: "Tables",
    settings.DataSettings: "Data and folds",
    settings.ModelSettings: "Encoders",
    settings.MemberSettings: "Combining runs",
    settings.TaskSettings: "Task",
    settings.TrainingSettings: "Training",
    settings.RunSettings: "Execution",
    settings.LaunchSettings: "Launchers",
}
# The run options whose meaning or default differs from SpeechBrain's, as pairs of a default and a description.
RUN_OPTION_OVERRIDES = {
    "ckpt_interval_minutes": (
        "15, or a tenth of `slurm_time` if that is less",
        "Minutes between checkpoints within an epoch.",
    ),
    "distributed_backend": ("depends on the device", "Backend for distributed training."),
    "eval_precision": ("the training precision", "Precision of the Brain's evaluation."),
    "find_unused_parameters": (
        "true if layers can be skipped",
        "Detect unused parameters during distributed training.",
    ),
    "test_only": ("`false`", "Show the stored results of a finished run, even if the package's code has changed."),
}
BOUND_OPERATORS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
# The comment lines directly above a top-level key, the key, and the rest of its entry.
OBJECT_ENTRY_PATTERN = re.compile(r"((?:^#.*\n)*)^((\w+):.*\n(?: +.*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Key:
    """A configuration key. `type_name` and `default` are Markdown, and `type_name` is empty for an object key."""

    name: str
    type_name: str
    default: str
    description: str


def _format_type(schema: JsonSchema, definitions: dict[str, JsonSchema]) -> str:
    """Describe the values that `schema` accepts. `definitions` resolves its references."""
    if "$ref" in schema:
        definition_name = schema["$ref"].rpartition("/")[2]
        return _format_type(definitions[definition_name], definitions)
    if "anyOf" in schema:
        return " or ".join(_format_type(alternative, definitions) for alternative in schema["anyOf"])
    if "enum" in schema:
        return f"one of {markdown.format_names(schema['enum'])}"
    if schema["type"] == "array":
        return f"list ({_format_type(schema['items'], definitions)})"
    if schema["type"] == "object":
        return "mapping"
    type_name = schema.get("format", schema["type"])
    bounds = [f"{operator} {schema[keyword]}" for keyword, operator in BOUND_OPERATORS.items() if keyword in schema]
    return f"{type_name} {' and '.join(bounds)}".strip()


def _format_default(value: object) -> str:
    """Return `value` as a code span in YAML's flow style."""
    return f"`{json.dumps(value).replace('"', '')}`"


def collect_section_keys(section: type[settings.SettingsSection]) -> list[Key]:
    """Return the keys that `section` declares, without those that it inherits."""
    schema = section.model_json_schema()
    (base_class,) = section.__bases__
    assert issubclass(base_class, settings.SettingsSection)
    keys = []
    for name, field in section.model_fields.items():
        if name in base_class.model_fields:
            continue
        field_schema = schema["properties"][name]
        type_name = _format_type(field_schema, schema.get("$defs", {}))
        default = _format_default(field_schema["default"]) if "default" in field_schema else ""
        keys.append(Key(name, type_name, default, field.description or ""))
    return keys


def collect_object_keys() -> list[Key]:
    """Return the keys of defaults.yaml. The default of each is its entry, as a code block."""
    text = resources.read_text("speechbrain_ser.config", "defaults.yaml")
    keys = []
    for comment, entry, name in OBJECT_ENTRY_PATTERN.findall(text):
        description = re.sub(r"(?m)^# ?", "", comment)
        keys.append(Key(name, "", markdown.format_code_block(entry, "yaml"), description))
    return keys


def collect_run_options() -> list[Key]:
    """Return the accepted run options, with SpeechBrain's descriptions unless `RUN_OPTION_OVERRIDES` has others."""
    entries = docstrings.parse_docstring(RunOptions).parse_entries("Attributes")
    entries_by_name = {entry.names[0]: entry for entry in entries}
    keys = []
    for name in sorted(RUN_OPTIONS):
        entry = entries_by_name[name]
        default = _format_default(getattr(RunOptions, name))
        default, description = RUN_OPTION_OVERRIDES.get(name, (default, entry.description))
        keys.append(Key(name, f"`{entry.type_name}`", default, description))
    return keys


def _format_keys(keys: Iterable[Key]) -> str:
    rows = [[f"`{key.name}`", key.type_name, key.default, key.description] for key in keys]
    return markdown.format_table(["Key", "Type", "Default", "Meaning"], rows)


def render_page() -> list[str]:
    """Return the blocks of configuration.md."""
    blocks = ["# Configuration", *markdown.format_paragraphs(INTRODUCTION)]
    for section, title in SECTION_TITLES.items():
        blocks.append(f"## {title}")
        blocks += docstrings.format_summary(section)
        blocks.append(_format_keys(collect_section_keys(section)))

    blocks += ["## Objects", *markdown.format_paragraphs(OBJECTS_INTRODUCTION)]
    for key in collect_object_keys():
        blocks += [f"### `{key.name}`", markdown.format_paragraph(key.description), key.default]

    blocks += ["## Entries of `sources`", *markdown.format_paragraphs(SOURCES_INTRODUCTION)]
    blocks.append(_format_keys(collect_section_keys(settings.SourceSettings)))

    blocks += ["## Run options", *markdown.format_paragraphs(RUN_OPTIONS_INTRODUCTION)]
    blocks.append(_format_keys(collect_run_options()))
    return blocks
