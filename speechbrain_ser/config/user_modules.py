"""User-defined modules: finding their source files without running them, and importing them in isolation."""

import ast
import importlib
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from speechbrain_ser.storage.source_code import find_imported_names

LIBRARY_PACKAGES = {"speechbrain_ser", "speechbrain", "torch", "torchaudio", "transformers", *sys.stdlib_module_names}


def is_installed(path: Path) -> bool:
    """Check whether `path` is in a site-packages directory."""
    return "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("purelib"))


def _list_imports(path: Path, package: list[str]) -> list[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:  # importing the module reports the error
        return []
    return list(find_imported_names(tree, package))


def _locate_modules(name: str, directories: Sequence[Path]) -> tuple[Path, list[Path]] | None:
    """Return the first import root with a module for a prefix of `name`, and the relative paths of those modules."""
    components = name.split(".")
    if components[0] in LIBRARY_PACKAGES:
        return None
    candidate_paths = []
    for length in range(1, len(components) + 1):
        stem = Path(*components[:length])
        candidate_paths.append(stem / "__init__.py")
        candidate_paths.append(stem.with_suffix(".py"))
    for root in (*directories, *map(Path, sys.path)):
        relative_paths = [path for path in candidate_paths if (root / path).is_file()]
        if relative_paths:
            return root, relative_paths
    return None


def find_source_files(names: Iterable[str], directories: Sequence[Path]) -> dict[str, Path]:
    """Find the source files that define some dotted names, outside `LIBRARY_PACKAGES`.

    Imports are followed from and to files that are not installed.

    Arguments
    ---------
    names : Iterable[str]
        Dotted names of modules, or of objects in modules.
    directories : Sequence[Path]
        Import roots to search before `sys.path`.

    Returns
    -------
    dict[str, Path]
        The files, keyed by their POSIX path relative to the import root.
    """
    source_files: dict[str, Path] = {}
    pending_names = [(name, True) for name in names]
    while pending_names:
        name, is_explicit = pending_names.pop()
        location = _locate_modules(name, directories)
        if location is None:
            continue
        root, relative_paths = location
        if not is_explicit and is_installed(root):
            continue
        for relative_path in relative_paths:
            if relative_path.as_posix() in source_files:
                continue
            path = root / relative_path
            source_files[relative_path.as_posix()] = path
            if not is_installed(path):
                imported_names = _list_imports(path, list(relative_path.parent.parts))
                pending_names.extend((imported_name, False) for imported_name in imported_names)
    return source_files


def _unload_packages(package_names: Collection[str]) -> dict[str, ModuleType]:
    """Remove the top-level packages `package_names` and their submodules from `sys.modules`, and return them."""
    if not package_names:  # scanning `sys.modules` takes milliseconds once torch is imported
        return {}
    module_names = [name for name in list(sys.modules) if name.partition(".")[0] in package_names]
    return {name: sys.modules.pop(name) for name in module_names}


@contextmanager
def isolate_imports(directories: Sequence[Path], module_paths: Collection[str] = ()) -> Iterator[None]:
    """Make user modules importable in the block, and restore `sys.path` and `sys.modules` afterwards.

    Arguments
    ---------
    directories : Sequence[Path]
        Import roots to prepend to `sys.path`.
    module_paths : Collection[str]
        Paths, relative to their import roots, of the modules to import again even if they are loaded.
    """
    package_names = {Path(path).parts[0].removesuffix(".py") for path in module_paths}
    original_modules = _unload_packages(package_names)
    original_path = sys.path
    original_dont_write_bytecode = sys.dont_write_bytecode
    sys.path = [*map(str, directories), *original_path]
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        _unload_packages(package_names)
        sys.modules.update(original_modules)
        sys.path = original_path
        sys.dont_write_bytecode = original_dont_write_bytecode
