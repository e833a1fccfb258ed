"""What the C++ side must be told about this Python installation."""

import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).absolute().parent / "bin" / "corral"


def announce_environment() -> None:
    """Names the interpreter, and the CUDA libraries that came with its PyTorch."""
    os.environ["CORRAL_PYTHON"] = sys.executable
    folders = [str(lib) for entry in sys.path for lib in Path(entry).glob("nvidia/*/lib")]
    os.environ["CORRAL_CUDA_LIBS"] = ":".join([*folders, str(Path(sys.prefix, "lib"))])
