"""The manual agrees with the code, and its links resolve."""

import json
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest

from docs.generate_reference import cli, configuration, pages
from speechbrain_ser.config.recipe import get_default_entries
from speechbrain_ser.config.settings import SourceSettings
from tests.support.common import REPOSITORY_ROOT, run_cli
from tests.support.fake_analysis import write_analysis

SOURCE_DIRECTORIES = ("benchmarks", "docs", "hparams", "recipes", "speechbrain_ser", "tests")
STORED_DIRECTORY = REPOSITORY_ROOT / "tests/data/stored"
CODE_BLOCK_PATTERN = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
CODE_SPAN_PATTERN = re.compile(r"`([^`]+)`")
HEADING_PATTERN = re.compile(r"^#+ (.+)", re.MULTILINE)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
PAGE_PATH_PATTERN = re.compile(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")
FORMAT_HEADINGS = {
    "run.json": "run.json",
    "metrics.json": "metrics.json",
    "model.json": "model.json",
    "training_digests.json": "training_digests.json",
    "synthetic_01.json": "Analyses",
}


def list_files(*suffixes):
    """Return the repository's files that have one of `suffixes`, without the outputs of local runs."""
    paths = list(REPOSITORY_ROOT.iterdir())
    for directory in SOURCE_DIRECTORIES:
        paths += (REPOSITORY_ROOT / directory).rglob("*")
    return sorted(path for path in paths if path.suffix in suffixes and not path.is_relative_to(STORED_DIRECTORY))


def read_prose(path):
    return CODE_BLOCK_PATTERN.sub("", path.read_text(encoding="utf-8"))


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings in `path`."""
    counts = Counter()
    anchors = []
    for heading in HEADING_PATTERN.findall(read_prose(path)):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        anchors.append(f"{anchor}-{counts[anchor]}" if counts[anchor] else anchor)
        counts[anchor] += 1
    return anchors


def is_resolvable(link, source_path):
    relative_path, _, anchor = unquote(link).partition("#")
    target_path = source_path.parent / relative_path if relative_path else source_path
    if target_path.is_dir() and anchor:
        target_path /= "README.md"
    if not target_path.exists():
        return False
    return not anchor or target_path.suffix != ".md" or anchor in list_anchors(target_path)


def find_broken_links(path):
    prose = CODE_SPAN_PATTERN.sub("", read_prose(path))
    return [link for link in RELATIVE_LINK_PATTERN.findall(prose) if not is_resolvable(link, path)]


def find_undocumented_keys(json_path, heading):
    """Return the top-level keys of `json_path` that the tables under `heading` in file-formats.md do not define."""
    _, *parts = HEADING_PATTERN.split(read_prose(pages.REFERENCE_DIRECTORY / "file-formats.md"))
    section = parts[parts.index(heading) + 1]
    first_cells = re.findall(r"^\|([^|]*)", section, re.MULTILINE)
    documented_keys = set(CODE_SPAN_PATTERN.findall("".join(first_cells)))
    content = json.loads(json_path.read_text(encoding="utf-8"))
    if "ccc_<target>" in documented_keys:
        documented_keys |= {f"ccc_{target}" for target in content.get("targets", [])}
    return content.keys() - documented_keys


def assert_keys_are_documented(directory):
    headings_by_path = {
        path: heading for file_name, heading in FORMAT_HEADINGS.items() for path in directory.rglob(file_name)
    }
    assert headings_by_path
    for path, heading in headings_by_path.items():
        assert not find_undocumented_keys(path, heading), path


@pytest.mark.parametrize("file_name", pages.PAGE_RENDERERS)
def test_generated_page_is_current(file_name):
    actual = (pages.REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert actual == pages.render_file(file_name), "Run `make docs`."


def test_every_yaml_key_has_description():
    keys = configuration.collect_object_keys()
    for section in configuration.SECTION_TITLES:
        keys += configuration.collect_section_keys(section)
    assert {key.name for key in keys if key.description} == get_default_entries().keys()


def test_source_keys_and_run_options_have_descriptions():
    keys = configuration.collect_section_keys(SourceSettings) + configuration.collect_run_options()
    assert [key.name for key in keys if not key.description] == []


def test_every_option_has_description():
    for name, parser in cli.get_command_parsers().items():
        assert parser.description, name
        assert [action.dest for action in cli.list_arguments(parser) if not action.help] == [], name


def test_relative_links_resolve():
    broken_links = [f"{path}: {link}" for path in list_files(".md") for link in find_broken_links(path)]
    assert broken_links == []


def test_link_check_detects_missing_file_and_anchor():
    path = Path("page.md")
    path.write_text("# The `a_b` key\n\n[1](#the-a_b-key) [2](page.md#other) [3](other.md) `[4](code.md)`\n")
    assert find_broken_links(path) == ["page.md#other", "other.md"]


def test_pages_named_in_source_exist():
    missing_pages = []
    for path in list_files(".py", ".yaml", ".toml", ".html", ".jinja", ".sh"):
        for link in PAGE_PATH_PATTERN.findall(path.read_text(encoding="utf-8")):
            if not is_resolvable(link, REPOSITORY_ROOT / "README.md"):
                missing_pages.append(f"{path}: {link}")
    assert missing_pages == []


def test_keys_of_stored_files_are_documented():
    assert_keys_are_documented(STORED_DIRECTORY)


def test_keys_of_current_run_are_documented(speech_run):
    assert_keys_are_documented(speech_run)


def test_keys_of_current_evaluation_are_documented(speech_run):
    test_manifest = speech_run / "manifests/fold_1/test.csv"
    run_cli("evaluate", speech_run / "fold_1/model", test_manifest, conditions="telephone", output_folder="scores")
    assert_keys_are_documented(Path("scores"))


def test_keys_of_current_analysis_are_documented():
    assert not find_undocumented_keys(write_analysis() / "mono.json", "Analyses")
