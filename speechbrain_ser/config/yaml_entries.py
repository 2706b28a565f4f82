"""Entries: top-level keys as YAML text. An entry is replaced as a unit, before any reference is resolved."""

import io
import re
from collections.abc import Iterable
from typing import Any

import yaml
from hyperpyyaml import load_hyperpyyaml
from ruamel.yaml import YAML, YAMLError

from speechbrain_ser.errors import InputError

MAX_LINE_LENGTH = 4096  # long enough that no value is wrapped
MAX_MESSAGE_LENGTH = 400
# Everything under these keys is a label or a header, so 01, 1.0 and no are strings there.
_STRING_KEYS = ("label", "label_map", "labels", "class_shares", "columns", "role_channels", "targets")
_NON_STRING_TAG_PATTERN = re.compile(r"tag:yaml.org,2002:(int|float|bool|timestamp)")


def _format_on_one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def parse_yaml(text: str, source: object) -> Any:
    """Parse `text` without resolving its HyperPyYAML tags. `source` names the file or option in an error."""
    try:
        return YAML().load(text)
    except YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {_format_on_one_line(error)}") from error


def _retag_as_strings(node: yaml.Node, is_under_string_key: bool = False) -> None:
    """Tag as strings the scalars in `node` that are under one of `_STRING_KEYS`."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _retag_as_strings(key, is_under_string_key)
            _retag_as_strings(value, is_under_string_key or key.value in _STRING_KEYS)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _retag_as_strings(item, is_under_string_key)
    elif is_under_string_key and _NON_STRING_TAG_PATTERN.fullmatch(node.tag):
        node.tag = "tag:yaml.org,2002:str"


def _set_block_style(value: Any) -> bool:
    """Use block style for each collection in `value` that contains a tagged collection.

    ruamel.yaml, and therefore HyperPyYAML, corrupts `[!new:Class {key: 1}]` when it writes flow style.
    Return whether `value` is, or contains, a tagged collection.
    """
    children: Iterable[Any] = ()
    if isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list):
        children = value
    child_results = [_set_block_style(child) for child in children]
    if not hasattr(value, "fa"):  # only ruamel.yaml's collections have format attributes
        return False
    if any(child_results):
        value.fa.set_block_style()
        return True
    return value.tag.value is not None


def dump_entry(key: str, value: Any) -> str:
    """Serialize `key` and `value` as one entry, without comments."""
    writer = YAML()
    writer.width = MAX_LINE_LENGTH
    stream = io.StringIO()
    _set_block_style(value)
    writer.dump({key: value}, stream)
    node = yaml.compose(stream.getvalue())  # PyYAML drops the comments
    _retag_as_strings(node)
    return yaml.serialize(node, allow_unicode=True, width=MAX_LINE_LENGTH)


def find_references(entry: str) -> set[str]:
    """Return the keys that `entry` refers to with `!ref` or `!copy`."""
    if "!ref" not in entry and "!copy" not in entry:
        return set()
    return set(re.findall(r"<(\w+)", entry))


def load_entries(entries: Iterable[str], source_name: str) -> dict[str, Any]:
    """Load `entries` with HyperPyYAML, which builds their objects. `source_name` names the recipe in an error."""
    try:
        return load_hyperpyyaml("".join(entries) or "{}")
    except Exception as error:  # a user's module may raise any exception
        raise InputError(f"{source_name}: {_format_on_one_line(error)[:MAX_MESSAGE_LENGTH]}") from error
