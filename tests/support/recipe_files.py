"""The paths of the bundled recipes, relative to the repository."""

from tests.support.common import REPOSITORY_ROOT

_ABSOLUTE_PATHS = [*REPOSITORY_ROOT.glob("hparams/*.yaml"), *REPOSITORY_ROOT.glob("recipes/*/*/*.yaml")]
RECIPE_PATHS = sorted(path.relative_to(REPOSITORY_ROOT).as_posix() for path in _ABSOLUTE_PATHS)
