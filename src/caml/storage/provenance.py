"""Digests of the users' own code that a run imports."""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from caml.files import compute_file_digest
from caml.storage.checkpoints import read_checkpoint
from caml.storage.directory import Config

_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


def compute_code_digests(config: Config, checkpoint_files: Iterable[Path]) -> dict[str, str]:
    """By path, for the plug-in classes of a run that has been built, and of those it builds on."""
    settings: list[Any] = [config]
    for stored in map(read_checkpoint, checkpoint_files):
        settings += [stored["config"].get("model"), stored.get("encoder")]
    digests: dict[str, str] = {}
    for target in (target for part in settings for target in _iterate_targets(part)):
        for name in _list_parent_packages(target.replace(":", ".")):
            if name.partition(".")[0] != "caml" and name in sys.modules:
                digests |= _compute_module_digests(sys.modules[name])
    return digests


def _iterate_targets(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from [str(value)] if key == "_target_" else _iterate_targets(value)


def _list_parent_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


@cache  # a worker goes on running the code that it imported, whatever becomes of the file
def _compute_module_digests(module: ModuleType) -> dict[str, str]:
    """A user's module, and all that it imports from the same folder."""
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix != ".py" or _LIBRARY_DIRECTORIES & set(file.parts):
        return {}
    root = file.absolute().parents[module.__name__.count(".") + (file.stem == "__init__")]
    digests, waiting = {}, [module.__name__]
    while waiting:
        stem = root.joinpath(*waiting.pop().split("."))
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file() and str(path) not in digests:
                digests[str(path)] = compute_file_digest(path)
                for name in _iterate_imports(path, ".".join(path.parent.relative_to(root).parts)):
                    waiting += (
                        _list_parent_packages(name) if name.partition(".")[0] != "caml" else []
                    )
    return digests


def _iterate_imports(path: Path, package: str) -> Iterator[str]:
    depth = package.count(".") + bool(package)
    try:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= depth:
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
    except SyntaxError:
        return  # the run has been built, so this file was never imported
