"""Digests of the package's source code, so that an edit invalidates the cached features and runs that it affects."""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from speechbrain_ser.storage.atomic import compute_digest

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its nested statements. Skipping expressions makes it several times faster than `ast.walk`."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _walk_statements(child)


def find_imported_names(tree: ast.Module, package: list[str]) -> Iterator[str]:
    """Yield the absolute dotted name of everything that a module imports, inside functions too.

    Arguments
    ---------
    tree : ast.Module
        The parsed module.
    package : list[str]
        The components of its package's name, against which relative imports are resolved.
    """
    for node in _walk_statements(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*parents, node.module, alias.name]))


def compute_source_digest(*names: str) -> str:
    """Digest the modules that define `names`, and every module of the package that they import.

    Comments, docstrings and formatting are ignored. Each file is read once in a process, like the module itself.

    Arguments
    ---------
    *names : str
        Dotted names of modules, or of objects in modules. Names outside this package are ignored.

    Returns
    -------
    str
        32 hexadecimal digits.
    """
    module_digests: dict[str, str] = {}
    pending_names = list(names)
    while pending_names:
        path = _find_module_file(pending_names.pop())
        if path is None or path.as_posix() in module_digests:
            continue
        module_digest, imported_names = _analyze_module(path)
        module_digests[path.as_posix()] = module_digest
        pending_names += imported_names
    return compute_digest(module_digests)


@functools.cache
def _find_module_file(name: str) -> Path | None:
    """Return the file of the longest prefix of `name` that is a module, relative to the package's directory."""
    package, *components = name.split(".")
    if package != PACKAGE_DIRECTORY.name:
        return None
    for length in range(len(components), 0, -1):
        stem = Path(*components[:length])
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if (PACKAGE_DIRECTORY / path).is_file():
                return path
    return None


def _is_docstring(statement: ast.stmt) -> bool:
    """Check whether `statement` is a bare string literal: the docstring of a definition, or of an attribute."""
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Constant):
        return False
    return isinstance(statement.value.value, str)


@functools.cache
def _analyze_module(path: Path) -> tuple[str, list[str]]:
    """Return the digest of a module's statements without its docstrings, and the names that it imports."""
    source = (PACKAGE_DIRECTORY / path).read_bytes()
    tree = ast.parse(source, path)
    for node in _walk_statements(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    package = [PACKAGE_DIRECTORY.name, *path.parent.parts]
    return compute_digest(ast.unparse(tree)), list(find_imported_names(tree, package))
