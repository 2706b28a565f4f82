"""Every key has a description, from which the reference is generated."""

import itertools
import re

import pytest

from speechbrain_ser.config.recipe import get_default_entries
from speechbrain_ser.config.settings import SETTINGS_SECTIONS, SourceSettings, WorkerSettings
from tests.support.common import REPOSITORY_ROOT


@pytest.mark.parametrize("section", [*SETTINGS_SECTIONS, SourceSettings, WorkerSettings])
def test_every_field_has_description(section):
    assert [name for name, field in section.model_fields.items() if not field.description] == []


def test_every_object_key_has_comment():
    lines = (REPOSITORY_ROOT / "speechbrain_ser/config/defaults.yaml").read_text("utf-8").splitlines()
    for previous_line, line in itertools.pairwise(lines):
        if re.match(r"\w+:", line):
            assert previous_line.startswith("# "), line


def test_default_entries_have_no_comments():
    assert "#" not in "".join(get_default_entries().values())
