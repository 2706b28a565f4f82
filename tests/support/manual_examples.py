"""The code blocks of a manual page."""

import re
from pathlib import Path

from tests.support.common import REPOSITORY_ROOT

EXAMPLE_PATTERN = re.compile(r"```\w+\n# (\S+)\n(.*?)```", re.DOTALL)  # a code block that starts with its file name


def write_example_files(page_path):
    """Write the examples of `page_path` into the working directory, and return their sources by file name."""
    sources = dict(EXAMPLE_PATTERN.findall((REPOSITORY_ROOT / page_path).read_text()))
    for file_name, source in sources.items():
        Path(file_name).write_text(source)
    return sources
