"""What the C++ side must be told about this Python installation."""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

PROGRAM = Path(__file__).absolute().parent / "bin" / "corral"


def announce_environment() -> None:
    """Names the interpreter, and the CUDA runtime and NCCL that its PyTorch will load."""
    os.environ["CORRAL_PYTHON"] = sys.executable
    os.environ["CORRAL_CUDART"], os.environ["CORRAL_NCCL"] = _cuda_libraries()


def _cuda_libraries() -> tuple[str, str]:
    """The paths of PyTorch's CUDA runtime and NCCL, each empty if there is none.

    PyTorch is not imported, as that takes seconds.
    """
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return "", ""
    torch = Path(spec.origin).parent
    cuda = runpy.run_path(str(torch / "version.py"))["cuda"]
    if cuda is None:
        return "", ""
    folders = [torch / "lib", *torch.parent.glob("nvidia/*/lib"), Path(sys.prefix, "lib")]

    def find(name: str) -> str:
        return next((str(folder / name) for folder in folders if (folder / name).exists()), "")

    return find(f"libcudart.so.{cuda.partition('.')[0]}"), find("libnccl.so.2")
