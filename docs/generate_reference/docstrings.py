"""Conversion of signatures, and of docstrings in SpeechBrain's NumPy-like style, to Markdown."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from docs.generate_reference import markdown

SECTION_HEADING_PATTERN = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
ENTRY_PATTERN = re.compile(r"^(\S.*)\n((?: +.*\n)*)", re.MULTILINE)  # a header line, and its indented description


@dataclass(frozen=True)
class Entry:
    """An argument, an attribute or a result, with its `description`. A result has a `type_name` but no `names`."""

    names: list[str]
    type_name: str
    description: str


@dataclass(frozen=True)
class Docstring:
    """A docstring: the `summary` before its first heading, and the text of its `sections` by heading."""

    summary: str
    sections: dict[str, str]

    def parse_entries(self, heading: str) -> list[Entry]:
        """Return the entries of the section `heading`, or an empty list if there is no such section."""
        entries = []
        for header, description in ENTRY_PATTERN.findall(self.sections.get(heading, "")):
            if heading in ("Returns", "Yields"):
                entries.append(Entry([], header, markdown.join_lines(description)))
                continue
            names, _, type_name = header.partition(" : ")
            entries.append(Entry(names.split(", "), type_name, markdown.join_lines(description)))
        return entries


def parse_docstring(documented_object: object) -> Docstring:
    """Split the docstring of `documented_object` into sections. Raise `ValueError` if it has none."""
    text = inspect.getdoc(documented_object)
    if not text:
        raise ValueError(f"{documented_object!r} has no docstring.")
    summary, *parts = SECTION_HEADING_PATTERN.split(text + "\n")
    headings = parts[::2]
    bodies = parts[1::2]
    return Docstring(summary, dict(zip(headings, bodies, strict=True)))


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return a code block with the parameters of `function`, under `name`. The docstring provides their types."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    signature = signature.replace(parameters=parameters, return_annotation=signature.empty)
    formatted_parameters = signature.format(max_width=markdown.LINE_LENGTH - len(name))
    # A signature is not a statement, and ruff would reformat a block that is marked as Python.
    return markdown.format_code_block(f"{name}{formatted_parameters}", "text")


def format_entries(title: str, entries: Sequence[Entry]) -> list[str]:
    """Return a table of `entries` whose first header is `title`, or no block if `entries` is empty."""
    if not entries:
        return []
    rows = []
    for entry in entries:
        type_cell = f"`{entry.type_name}`" if entry.type_name else ""
        rows.append([markdown.format_names(entry.names), type_cell, entry.description])
    return [markdown.format_table([title, "Type", "Meaning"], rows)]


def format_attributes(documented_class: type, names: Collection[str] | None = None) -> list[str]:
    """Return a table of the attributes `names` of `documented_class`. None selects all that it documents."""
    entries = parse_docstring(documented_class).parse_entries("Attributes")
    if names is None:
        return format_entries("Attribute", entries)
    entries_by_name = {name: entry for entry in entries for name in entry.names}
    return format_entries("Attribute", [entries_by_name[name] for name in names])


def format_properties(documented_class: type, names: Collection[str]) -> list[str]:
    """Return a table of the properties `names` of `documented_class`, with their docstrings."""
    rows = []
    for name in names:
        summary = parse_docstring(getattr(documented_class, name)).summary
        rows.append([markdown.format_names([name]), markdown.join_lines(summary)])
    return [markdown.format_table(["Property", "Meaning"], rows)]


def format_summary(documented_object: object) -> list[str]:
    """Return the paragraphs before the first heading in the docstring of `documented_object`."""
    return markdown.format_paragraphs(parse_docstring(documented_object).summary)


def format_callable(name: str, documented_object: Callable[..., Any]) -> list[str]:
    """Describe a function, or the constructor of a class.

    Arguments
    ---------
    name : str
        The name to show in the signature.
    documented_object : Callable
        The function or the class.

    Returns
    -------
    list[str]
        The blocks of its signature, summary, arguments, result and examples. Attributes are omitted.
    """
    # The signature of a component class would be that of `Component.__new__`, which accepts any argument.
    function = documented_object.__init__ if inspect.isclass(documented_object) else documented_object
    docstring = parse_docstring(documented_object)
    blocks = [format_signature(name, function), *format_summary(documented_object)]
    blocks += format_entries("Argument", docstring.parse_entries("Arguments"))
    for heading in ("Returns", "Yields"):
        for entry in docstring.parse_entries(heading):
            blocks.append(markdown.format_paragraph(f"**{heading}** `{entry.type_name}`: {entry.description}"))
    if "Examples" in docstring.sections:
        examples = re.sub(r" +# doctest:.*", "", docstring.sections["Examples"])
        blocks.append(markdown.format_code_block(examples, "pycon"))
    return blocks
