"""Formatting of Markdown blocks. A page is a list of blocks, which are separated by blank lines."""

import re
import textwrap
from collections.abc import Iterable, Sequence

LINE_LENGTH = 120


def join_lines(text: str) -> str:
    """Replace each run of whitespace in `text` with one space."""
    return " ".join(text.split())


def format_paragraph(text: str, indent: str = "") -> str:
    """Wrap `text` at `LINE_LENGTH`, with `indent` before every line but the first."""
    return textwrap.fill(
        join_lines(text), LINE_LENGTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def format_paragraphs(text: str) -> list[str]:
    """Split `text` at its blank lines, and wrap each paragraph."""
    paragraphs = re.split(r"\n\s*\n", text)
    return [format_paragraph(paragraph) for paragraph in paragraphs if paragraph.strip()]


def format_sentence(phrase: str) -> str:
    """Capitalize `phrase`, and end it with a full stop."""
    return f"{phrase[:1].upper()}{phrase[1:].removesuffix('.')}."


def format_names(names: Iterable[object]) -> str:
    """Return `names` as code spans, separated by commas."""
    return ", ".join(f"`{name}`" for name in names)


def format_code_block(code: str, language: str) -> str:
    """Return `code` as a fenced block that is highlighted as `language`."""
    return f"```{language}\n{code.strip()}\n```"


def _format_row(cells: Sequence[str]) -> str:
    escaped_cells = [join_lines(cell).replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped_cells)} |"


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table with `headers`, and with one line for each of `rows`."""
    lines = [_format_row(headers), "|" + "---|" * len(headers)]
    lines += [_format_row(row) for row in rows]
    return "\n".join(lines)
