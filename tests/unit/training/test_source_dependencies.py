"""Which modules the digests of a run and of the feature cache cover."""

import pkgutil

import pytest

from speechbrain_ser import training
from speechbrain_ser.storage.source_code import compute_source_digest
from speechbrain_ser.training import brain, dataio, feature_cache, trainer


def is_covered(module_name, root_name):
    """Return whether the source digest of `root_name` already includes the module `module_name`."""
    return compute_source_digest(root_name, module_name) == compute_source_digest(root_name)


def test_run_digest_covers_all_training_modules():
    for module in pkgutil.walk_packages(training.__path__, f"{training.__name__}."):
        if not module.ispkg:
            assert is_covered(module.name, training.__name__), module.name


@pytest.mark.parametrize("module", [brain, dataio, trainer])
def test_cache_digest_omits_the_training_loop(module):
    assert not is_covered(module.__name__, feature_cache.__name__)


def test_brain_is_exported():
    assert training.EmotionBrain is brain.EmotionBrain
