"""Finds the function or class that a study names, and formats its errors."""

import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _script
from ._core import InvalidInput


def load_trainable(target: str) -> Callable[..., Any]:
    """`target` is FILE:NAME, MODULE:NAME, or a file that corral.run() has pickled."""
    trainable: Callable[..., Any] = (
        _script.load(Path(target)) if target.endswith(".pickle") else find_object(target)
    )
    try:
        inspect.signature(trainable).bind("trial")
    except TypeError as error:
        raise InvalidInput(
            f"the trainable must be a callable that takes one argument, the trial: {error}"
        ) from None
    if inspect.isclass(trainable) and not hasattr(trainable, "step"):
        raise InvalidInput(
            f"the class {trainable.__name__} needs a step() that returns the metrics"
        )
    if inspect.isgeneratorfunction(trainable) or inspect.iscoroutinefunction(trainable):
        raise InvalidInput("the trainable must be a plain function that calls trial.report()")
    return trainable


def describe(error: BaseException) -> str:
    """A headline, and the traceback without the frames that only led to the user's code."""
    if isinstance(error, InvalidInput):
        return str(error)
    frames = error.__traceback__
    while frames is not None and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    headline = f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
    whole = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    text = whole if whole == headline else f"{headline}\n{whole}"
    return text.encode(errors="backslashreplace").decode()


def _is_ours(file: str) -> bool:
    folders = (
        Path(__file__).parent,
        Path(__file__).parent / "_actors",
        Path(importlib.__file__).parent,
    )
    return file.startswith("<frozen ") or Path(file).parent in folders


def is_library_file(file: str) -> bool:
    """Whether it is Python's, corral's or an installed package's, as opposed to the user's own."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return is_installed or _is_ours(file) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def find_object(target: str) -> Any:
    """Imports FILE:NAME or MODULE:NAME."""
    place, _, name = target.rpartition(":")
    found = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    for step in name.split("."):
        if not hasattr(found, step):
            own = [
                key
                for key, value in vars(found).items()
                if callable(value) and getattr(value, "__module__", "") == found.__name__
            ]
            raise InvalidInput(
                f"{place} has no '{name}'; it defines: {', '.join(own) or 'nothing'}"
            )
        found = getattr(found, step)
    return found


def _import_module(name: str) -> ModuleType:
    sys.argv = [name]  # A module that parses arguments must not see the launcher's.
    return importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    """Imports the file as `python FILE` would run it, but not as __main__."""
    file = file.absolute()
    if not file.is_file():
        raise InvalidInput(
            f"there is no file {file}; its path is taken from the study file's folder"
        )
    sys.path.insert(0, os.fspath(file.parent))
    sys.argv = [os.fspath(file)]
    name = file.stem if file.stem not in sys.modules else f"corral_trial_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
