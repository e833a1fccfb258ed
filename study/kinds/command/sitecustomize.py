"""Caps PyTorch's allocator at a command's share of its GPU.

corral puts this file on the PYTHONPATH of such a command, so Python runs it before the script.
PyTorch's own variable for the cap is of no use, since older versions refuse to start if it is set.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any


class _CappingFinder:
    """Finds torch as Python would, and has it set the cap when it starts CUDA."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        run_module = spec.loader.exec_module

        def run_and_cap(module: ModuleType) -> None:
            run_module(module)
            fraction = float(os.environ.get("CORRAL_GPU_MEMORY_FRACTION", "1"))
            module.cuda._lazy_call(lambda: module.cuda.set_per_process_memory_fraction(fraction, 0))

        spec.loader.exec_module = run_and_cap  # type: ignore[method-assign]
        return spec


def _run_the_hidden_one() -> None:
    """Runs the module of the same name that Python would otherwise have run."""
    here = __file__.rpartition("/")[0]
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != here])
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _CappingFinder)
_run_the_hidden_one()
