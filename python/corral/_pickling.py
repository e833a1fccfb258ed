"""Pickles what a notebook or a script has defined."""

import importlib
import sys
from types import ModuleType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle knows only plain modules. PyTorch has subclasses, such as backends.cudnn.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            for name, module in list(sys.modules.items()):
                if module is value:
                    return importlib.import_module, (name,)
        return super().reducer_override(value)
