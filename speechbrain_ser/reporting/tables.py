"""Formatting of numbers, and of tables as Markdown (also used in the terminal) and LaTeX."""

import re
import statistics
from collections.abc import Sequence

import pandas as pd

MIN_MARKDOWN_COLUMN_WIDTH = 3
# LaTeX columns with a longer cell, in characters, are wrapped.
MAX_ROW_HEADER_LENGTH = 36
MAX_VALUE_LENGTH = 17
_LATEX_SPECIAL_CHARACTER = re.compile(r"[\\~^<>|&%$#_{}±]")
_MINUS_SIGN = re.compile(r"(?<![^\s\[])-(?=\d)")
# Markdown is also read in the terminal, so a character is escaped only where it could start or end markup.
_MARKDOWN_SPECIAL_CHARACTER = re.compile(
    r"""
    [|<`$~]
    | \\(?![^\W_])                   # a backslash before punctuation
    | (?<![^\W_])_ | _(?![^\W_])     # an underscore that is not inside a word
    | (?<=[^\s(])\* | \*(?=[^\s)])     # an asterisk that touches text
    | \](?=\() | &(?=\#?\w+;)        # a link, or an entity
    """,
    re.VERBOSE,
)
_LATEX_COMMANDS = {
    "±": r"$\pm$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def format_cell(value: object) -> str:
    """Format `value` for a table: a float with one decimal place, None and NaN as an empty string."""
    is_nan = value != value
    if value is None or is_nan:
        return ""
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def format_interval(bounds: Sequence[float] | None, decimal_places: int = 1) -> str:
    """Format the lower and upper `bounds` of a confidence interval, which are None for a single speaker."""
    if not bounds:
        return "[no interval: one speaker]"
    return f"[{bounds[0]:.{decimal_places}f}, {bounds[1]:.{decimal_places}f}]"


def format_mean_and_deviation(values: Sequence[float], decimal_places: int = 1) -> str:
    """Format the mean of `values`, followed by their standard deviation if there are several."""
    mean = f"{statistics.fmean(values):.{decimal_places}f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {statistics.stdev(values):.{decimal_places}f}"


def _format_rows(table: pd.DataFrame) -> list[list[str]]:
    """Return the formatted cells of `table`, with the header as the first row."""
    rows = [list(table.columns), *table.astype(object).to_numpy().tolist()]
    return [list(map(format_cell, row)) for row in rows]


def _measure_column_widths(rows: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown that renders literally."""
    single_line = " ".join(text.split())
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", single_line)


def format_markdown(table: pd.DataFrame) -> str:
    """Format `table` as Markdown with aligned columns, without its index."""
    header, *body = (list(map(escape_markdown, row)) for row in _format_rows(table))
    column_widths = [max(width, MIN_MARKDOWN_COLUMN_WIDTH) for width in _measure_column_widths([header, *body])]
    separator = ["-" * width for width in column_widths]
    lines = []
    for row in (header, separator, *body):
        cells = [cell.ljust(width) for cell, width in zip(row, column_widths, strict=True)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _escape_latex(text: str) -> str:
    single_line = " ".join(text.split())
    escaped_text = _LATEX_SPECIAL_CHARACTER.sub(
        lambda match: _LATEX_COMMANDS.get(match[0], "\\" + match[0]), single_line
    )
    return _MINUS_SIGN.sub("$-$", escaped_text)


def _format_latex_row(row: list[str]) -> str:
    cells = " & ".join(map(_escape_latex, row)).replace("(paper: ", "(paper:~")
    # The braces prevent a leading "[" from being parsed as the optional argument of the preceding line break.
    return "{}" + cells + r" \\"


def _build_column_specification(rows: list[list[str]]) -> str:
    """Wrap long cells, so that the table stays legible when it is scaled to the page width."""
    header_width, *value_widths = _measure_column_widths(rows)
    wrapped_header = r">{\raggedright\arraybackslash\hangindent=1em}p{16em}"
    wrapped_value = r">{\raggedleft\arraybackslash}p{5.8em}"
    columns = ["l" if header_width <= MAX_ROW_HEADER_LENGTH else wrapped_header]
    columns += ["r" if width <= MAX_VALUE_LENGTH else wrapped_value for width in value_widths]
    return "".join(columns)


def format_latex(table: pd.DataFrame, caption: str) -> str:
    """Format `table` as a LaTeX `table*` environment with `caption`, at most as wide as the page."""
    rows = _format_rows(table)
    header, *body = map(_format_latex_row, rows)
    caption = re.sub(r"Table \d+: ", "", caption)  # LaTeX adds its own table number
    caption = caption[:1].upper() + caption[1:]
    lines = [
        r"% Needs \usepackage{array,graphicx}",
        r"\begin{table*}",
        r"\centering\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{_build_column_specification(rows)}}}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
