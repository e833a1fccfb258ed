"""The scripts that set a machine up: which PyTorch they take, and where the data comes from.

nvidia-smi, PyTorch and the conda environment are stand-ins, and nothing is downloaded.
"""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FASHION = Path(os.environ.get("CORRAL_FASHION_DATA", "/usr/share/datasets/fashion-mnist"))
FASHION_FILES = [
    f"{part}-{kind}-ubyte.gz"
    for part in ("t10k", "train")
    for kind in ("images-idx3", "labels-idx1")
]


class Machine:
    """An x86-64 machine whose python3 has no PyTorch, and whose nvidia-smi finds no GPU."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            "HOME": str(folder),
            "PATH": f"{folder}/bin{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(folder / "packages"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "CORRAL_FASHION_DATA": str(folder / "data"),
        }
        self.program("bin/python3", f'exec "{sys.executable}" -S "$@"')
        self.program("bin/uname", "echo x86_64")
        self.program("bin/nvidia-smi", "echo No devices were found; exit 6")

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def program(self, name, body):
        self.write(name, f"#!/bin/sh\n{body}\n").chmod(0o755)

    def has_gpus(self, driver, *capabilities):
        lines = "".join(f"echo '{driver}, {capability}'\n" for capability in capabilities)
        query = "--query-gpu=driver_version,compute_cap --format=csv,noheader"
        self.program("bin/nvidia-smi", f'[ "$*" = "{query}" ] || exit 2\n{lines}')

    def has_torch(self, version, cuda, architectures=None):
        (self.folder / "packages/torch/include/ATen").mkdir(parents=True, exist_ok=True)
        self.write("packages/torch/version.py", f"__version__ = {version!r}\ncuda = {cuda!r}\n")
        self.write(
            "packages/torch/__init__.py",
            f"class _C:\n    _cuda_getArchFlags = lambda: {architectures!r}\n",
        )

    def has_conda(self, packages):
        self.environment["CONDA_PREFIX"] = str(self.folder / "conda")
        self.program("conda/bin/c++", "")
        for package in packages:
            self.write(f"conda/conda-meta/{package}-1.0-0.json", "{}")

    def run(self, *command):
        return subprocess.run(
            command, cwd=ROOT, env=self.environment, capture_output=True, text=True, timeout=120
        )

    def choose(self):
        """Returns the choice, or None if the script stopped, and what the script said."""
        done = self.run("scripts/choose-torch")
        assert (done.returncode == 0) == bool(done.stdout), done
        return done.stdout.strip() or None, done.stderr

    def need_packages(self):
        return self.run("bash", "-ec", "source scripts/common.sh; need_packages libfmt-dev")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("driver", "capabilities", "version"),
    [
        ("580.65.06", ["9.0", "9.0"], "2.11.0"),
        ("580.65.06", ["7.5"], "2.11.0"),
        ("590.44", ["8.9", "10.3", "12.1"], "2.11.0"),
        ("580.65.06", ["[N/A]"], "2.11.0"),
        ("575.57.08", ["9.0"], "2.10.0"),
        ("525.60.13", ["8.0"], "2.10.0"),
        ("580.65.06", ["7.0"], "2.10.0"),
        ("580.65.06", ["8.0", "7.0"], "2.10.0"),
    ],
)
def test_the_pytorch_taken_runs_on_the_driver_and_every_gpu(machine, driver, capabilities, version):
    machine.has_gpus(driver, *capabilities)
    assert machine.choose()[0] == version


def test_a_machine_without_gpus_gets_the_default_pytorch(machine):
    choice, said = machine.choose()
    assert choice == "2.11.0"
    assert "No devices were found" in said


def test_a_machine_without_nvidia_smi_gets_the_default_pytorch(machine):
    (machine.folder / "bin/nvidia-smi").unlink()
    for tool in ("bash", "dirname"):
        found = machine.run("sh", "-c", f"command -v {tool}").stdout.strip()
        (machine.folder / "bin" / tool).symlink_to(found)
    machine.environment["PATH"] = str(machine.folder / "bin")
    assert machine.choose() == ("2.11.0", "")


def test_a_gpu_too_old_for_pypi_stops_with_the_line_to_run(machine):
    machine.has_gpus("535.104.05", "6.0")
    choice, said = machine.choose()
    assert choice is None
    assert "no kernels for compute capability 6.0" in said
    assert "pip install torch==2.10.0 --index-url" in said


def test_a_driver_that_cannot_report_compute_capabilities_is_too_old(machine):
    machine.program("bin/nvidia-smi", 'case "$1" in *compute_cap*) exit 2;; esac; echo 470.82.01')
    choice, said = machine.choose()
    assert choice is None
    assert "needs driver 525 or later, and the driver is 470" in said
    assert "export CORRAL_TARGET_GPU=none" in said


def test_arm_has_no_cuda_12_build_to_fall_back_on(machine):
    machine.program("bin/uname", "echo aarch64")
    machine.has_gpus("550.54.15", "9.0")
    assert machine.choose()[0] is None


@pytest.mark.parametrize(("target", "version"), [("none", "2.11.0"), ("535, 7.0", "2.10.0")])
def test_a_named_target_replaces_the_machines_gpus(machine, target, version):
    machine.has_gpus("470.82.01", "6.0")
    machine.environment["CORRAL_TARGET_GPU"] = target
    assert machine.choose()[0] == version


def test_a_malformed_target_is_refused(machine):
    machine.environment["CORRAL_TARGET_GPU"] = "V100"
    choice, said = machine.choose()
    assert choice is None
    assert "CORRAL_TARGET_GPU is 'V100'" in said


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [("6.1", "sm_50 sm_60"), ("9.0", "sm_90a"), ("12.0", "sm_90 compute_90")],
)
def test_an_installed_pytorch_that_runs_on_the_gpus_is_used(machine, capability, architectures):
    machine.has_gpus("570.86.10", capability)
    machine.has_torch("2.7.1+cu126", "12.6", architectures)
    assert machine.choose() == ("installed", "")


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        (("2.9.0+cpu", None), "it is CPU-only"),
        (("2.11.0+cu130", "13.0", "sm_100"), "needs driver 580 or later, and the driver is 570"),
        (("2.7.1", "12.6", "sm_80 sm_90"), "no kernels for compute capability 10.3"),
        (("2.9.0", "12.8", "sm_100a"), "no kernels for compute capability 10.3"),
        (("2.9.0", "12.8", None), "does not list its GPU architectures"),
        (("2.7.1+cu118", "11.8", "compute_90"), "needs CUDA 12 or later"),
        (("2.6.0", "12.4", "compute_90"), "needs 2.7 or later"),
    ],
)
def test_an_unsuitable_installed_pytorch_is_not_used(machine, torch, reason):
    machine.has_gpus("570.86.10", "10.3")
    machine.has_torch(*torch)
    choice, said = machine.choose()
    assert choice == "2.10.0"
    assert re.search(f"python3's PyTorch .* is not used: .*{reason}", said)


def test_a_cpu_only_pytorch_is_enough_without_gpus(machine):
    machine.has_torch("2.10.0+cpu", None)
    assert machine.choose()[0] == "installed"


def test_an_installed_pytorch_is_imported_once_until_it_is_replaced(machine):
    machine.has_gpus("580.65.06", "7.0")
    machine.has_torch("2.10.0", "12.8", "sm_70")
    assert machine.choose()[0] == "installed"
    machine.write("packages/torch/__init__.py", "raise ImportError")
    assert machine.choose()[0] == "installed"
    machine.has_torch("2.11.0", "13.0", "sm_75")
    assert machine.choose()[0] == "2.10.0"


def conda_packages():
    dependencies = (ROOT / "environment.yml").read_text().partition("dependencies:")[2]
    return set(re.findall(r"^  - ([\w-]+)", dependencies, re.MULTILINE))


def test_a_complete_conda_environment_needs_neither_apt_nor_sudo(machine):
    machine.has_conda(conda_packages())
    for tool in ("apt-get", "dpkg-query", "sudo"):
        machine.program(f"bin/{tool}", 'touch "$HOME/called"; exit 1')
    assert machine.need_packages().returncode == 0
    assert not (machine.folder / "called").exists()


def test_an_incomplete_conda_environment_stops_with_the_line_to_run(machine):
    machine.has_conda(conda_packages() - {"fmt"})
    done = machine.need_packages()
    assert done.returncode == 1
    assert "lacks: fmt\n" in done.stderr
    assert "conda env update" in done.stderr


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Fashion-MNIST; run scripts/fetch-fashion")
@pytest.mark.parametrize("source", [str(FASHION), FASHION.absolute().as_uri()], ids=["path", "url"])
def test_fashion_mnist_is_fetched_once_from_the_source_named(machine, source):
    assert machine.run("scripts/fetch-fashion", source).returncode == 0
    fetched = {file.name: file.read_bytes() for file in (machine.folder / "data").iterdir()}
    assert fetched == {name: (FASHION / name).read_bytes() for name in FASHION_FILES}
    assert machine.run("scripts/fetch-fashion", machine.folder / "nowhere").returncode == 0


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (gzip.compress(b"other data"), "is not Fashion-MNIST's"),
        (b"<html>", "is not a gzip file"),
        (None, "Could not copy"),
    ],
    ids=["wrong", "damaged", "missing"],
)
def test_a_bad_source_of_fashion_mnist_leaves_no_file(machine, contents, reason):
    if contents is not None:
        for name in FASHION_FILES:
            (machine.folder / name).write_bytes(contents)
    done = machine.run("scripts/fetch-fashion", machine.folder)
    assert done.returncode == 1
    assert reason in done.stderr
    assert list((machine.folder / "data").iterdir()) == []
