"""Finding the reader that the `corpus` setting names."""

import sys

import pytest

from speechbrain_ser import InputError
from speechbrain_ser.corpora.registry import READERS, find_reader
from tests.support.common import REPOSITORY_ROOT


def test_every_recipe_corpus_is_registered():
    corpus_names = [path.parent.name for path in REPOSITORY_ROOT.glob("recipes/*/corpus.yaml")]
    assert {find_reader(name) for name in [*corpus_names, "mixture"]} == set(READERS.values())


def test_typo_suggests_a_corpus():
    with pytest.raises(InputError, match="Did you mean 'iemocap'"):
        find_reader("IEMOCAB")


@pytest.mark.parametrize("typo", ["downlod", "prepar", "registri", "file_name"])
def test_typo_never_suggests_a_helper_module(typo):
    with pytest.raises(InputError, match=typo) as error:
        find_reader(typo)
    assert "Did you mean" not in str(error.value)


def test_user_module_may_be_named_like_a_helper(tmp_path, monkeypatch):
    (tmp_path / "file_names.py").write_text("def read(settings):\n    return settings\n")
    monkeypatch.syspath_prepend(tmp_path)
    read = find_reader("file_names")
    assert read is sys.modules.pop("file_names").read
