"""Pickles what a notebook or a script has defined."""

import importlib
import operator
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

import cloudpickle


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle knows only plain modules. PyTorch has subclasses, such as backends.cudnn.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            for name, module in list(sys.modules.items()):
                if module is value:
                    return importlib.import_module, (name,)
        # cloudpickle drops the name of the file, by which a traceback finds its lines.
        if type(value) is CodeType:
            build, arguments = self.dispatch_table[CodeType](value)
            rename = operator.methodcaller("replace", co_filename=value.co_filename)
            return rename, (Call(build, *arguments),)
        return super().reducer_override(value)
