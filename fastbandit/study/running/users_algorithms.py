"""Finds a user's algorithm by `module:Class`. This runs that module's code."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from fastbandit import checks
from fastbandit.contract.algorithm import Algorithm

_LOADED: dict[str, ModuleType] = {}


class Finder:
    """Looks in one folder first, and then wherever Python does. It runs each module once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[str, ModuleType] = {}

    def algorithm_class(self, name: str) -> type[Any]:
        """The class that `module:Class` names."""
        module, _, attribute = name.rpartition(":")
        if not (module and attribute):
            raise ValueError(f"your own algorithm must be named as module:Class, got {name!r}")
        if module not in self._modules:
            self._modules[module] = self._load(module)
        classes = {
            key: own for key, own in vars(self._modules[module]).items()
            if isinstance(own, type) and issubclass(own, Algorithm)
        }  # fmt: skip
        if not classes:
            raise ValueError(f"{module} has no subclass of fb.Rule or fb.Algorithm")
        return classes[checks.known(f"algorithm in {module}", attribute, classes)]

    def _load(self, name: str) -> ModuleType:
        file = self._folder / (name if name.endswith(".py") else f"{name}.py")
        place = str((file.parent if file.is_file() else self._folder).resolve())
        sys.path.insert(0, place)
        try:
            return _run_afresh(file.resolve()) if file.is_file() else importlib.import_module(name)
        except Exception as error:
            raise ValueError(
                f"cannot load {name} from {place}: {type(error).__name__}: {error}"
            ) from error
        finally:
            sys.path.remove(place)


def _run_afresh(file: Path) -> ModuleType:
    """An import would keep an earlier version of a file that has been edited."""
    known = sys.modules.get(file.stem)
    if known and file.stem not in _LOADED and getattr(known, "__file__", None) != str(file):
        raise ImportError("Python already has another module of that name; rename the file")
    sys.modules[file.stem] = _LOADED[file.stem] = module = ModuleType(file.stem)
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def module_beside_a_file(kind: type) -> ModuleType | None:
    """The module of a class, if it was found in a folder that other processes do not look in."""
    return _LOADED.get(kind.__module__)
