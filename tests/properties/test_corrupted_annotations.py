"""A truncated or mutated annotation file is imported, or raises InputError."""

import json
import re
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_ser import InputError
from speechbrain_ser.annotation.label_import import LabelImportOptions, import_labels
from tests.support.common import REPOSITORY_ROOT, run_cli
from tests.support.fake_analysis import write_analysis

ANNOTATION_DIRECTORY = REPOSITORY_ROOT / "tests/data/annotations"
JSON_FILES = ["label_studio/team.json", "label_studio/team_min.json", "label_studio/regions.json"]
STORED_FILES = [
    *JSON_FILES,
    "label_studio/team.csv",
    "libreoffice.xlsx",
    "praat/long/mono.TextGrid",
    "praat/short/mono.TextGrid",
]
REPLACEMENT_TOKENS = [b"", b"-1", b"0", b"99999999999999999999", b"1e999", b"NaN", b"null", b"x", b'"', b"\0", b"\xff"]
json_values = st.sampled_from([None, True, -1, 2.5, 10**400, float("nan"), "", "x", "\0", "\ud800", [], [1], {}])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Create the directory with the recordings and the selection that the annotation files refer to."""
    directory = tmp_path_factory.mktemp("annotations")
    with chdir(directory):
        run_cli("select", write_analysis(), format="elan", count=6, output_folder="round1")
    return directory


@pytest.fixture(scope="module")
def valid_contents(workspace):
    contents = {name: (ANNOTATION_DIRECTORY / name).read_bytes() for name in STORED_FILES}
    contents["mono.eaf"] = (workspace / "round1/for_coders/mono.eaf").read_bytes().replace(b">?</ANN", b">fear</ANN")
    contents["mono.txt"] = b"1.0\t3.0\tneutral\n\\\t100\t3000\n4.0\t7.0\tanger\n"
    return contents


def import_content(workspace, file_name, content):
    """Import `content` as an annotation file. Any exception but InputError propagates."""
    with chdir(workspace), suppress(InputError):
        path = Path(Path(file_name).name)
        path.write_bytes(content)
        import_labels([path], Path("out.csv"), LabelImportOptions(audio_directory=Path("calls")))


def list_json_entries(node):
    """Return the container and the key of every value in the JSON tree `node`."""
    if not isinstance(node, dict | list):
        return []
    entries = []
    for key in node if isinstance(node, dict) else range(len(node)):
        entries += [(node, key), *list_json_entries(node[key])]
    return entries


@given(data=st.data())
def test_truncated_file(workspace, valid_contents, data):
    file_name = data.draw(st.sampled_from(list(valid_contents)))
    content = valid_contents[file_name]
    import_content(workspace, file_name, content[: data.draw(st.integers(0, len(content)))])


@given(data=st.data())
def test_replaced_token(workspace, valid_contents, data):
    file_name = data.draw(st.sampled_from(list(valid_contents)))
    content = valid_contents[file_name]
    start, stop = data.draw(st.sampled_from([token.span() for token in re.finditer(rb"[\w.]+|\S", content)]))
    replacement = data.draw(st.sampled_from(REPLACEMENT_TOKENS))
    import_content(workspace, file_name, content[:start] + replacement + content[stop:])


@given(data=st.data())
def test_replaced_json_value(workspace, valid_contents, data):
    file_name = data.draw(st.sampled_from(JSON_FILES))
    tasks = json.loads(valid_contents[file_name])
    entries = list_json_entries(tasks)
    container, key = entries[data.draw(st.integers(0, len(entries) - 1))]
    container[key] = data.draw(json_values)
    import_content(workspace, file_name, json.dumps(tasks).encode())
