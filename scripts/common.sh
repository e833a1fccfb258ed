# shellcheck shell=bash
# What the scripts share: where things are kept, and how missing ones are installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/corral

# The folder with Fashion-MNIST, for the demo and the tests. scripts/fetch-fashion fills it.
readonly debian_fashion=/usr/share/datasets/fashion-mnist
if [[ -z ${CORRAL_FASHION_DATA:-} ]]; then
  CORRAL_FASHION_DATA=$cache/fashion-mnist
  if [[ -d $debian_fashion ]]; then CORRAL_FASHION_DATA=$debian_fashion; fi
fi
[[ $CORRAL_FASHION_DATA == /* ]] || CORRAL_FASHION_DATA=$PWD/$CORRAL_FASHION_DATA
export CORRAL_FASHION_DATA

# The active conda environment, if it has a C++ compiler. That compiler cannot use the system's
# libraries or the system's Python, so such an environment replaces apt and has a cache of its own.
conda=
if [[ -n ${CONDA_PREFIX:-} && -x $CONDA_PREFIX/bin/c++ ]]; then
  conda=$CONDA_PREFIX
  cache+=/conda
fi

say() { printf '%s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

can_use_apt() { [[ -z $conda ]] && command -v dpkg-query >/dev/null && as_root true 2>/dev/null; }

# Stops unless the conda environment has every package that environment.yml names.
check_conda() {
  local package missing=()
  while read -r package; do
    compgen -G "$conda/conda-meta/$package-[0-9]*.json" >/dev/null || missing+=("$package")
  done < <(sed -nE '/^dependencies:/,$ s/^  - ([a-z0-9_-]+).*/\1/p' "$root/environment.yml")
  ((${#missing[@]})) || return 0
  say "The active conda environment has a C++ compiler, so the libraries must come from it too, but it lacks: ${missing[*]}"
  say "Deactivate it, or run this and try again:"
  die "  conda env update --prefix $conda --file $root/environment.yml"
}

# Installs those of the Debian packages that are missing. In a conda environment it installs
# nothing, and checks that the environment is complete.
need_packages() {
  if [[ -n $conda ]]; then
    check_conda
    return
  fi
  local use_conda="  conda env create -f $root/environment.yml && conda activate corral"
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so nothing is installed. The equivalents of these are needed: $*"
    say "conda-forge has all that the build needs:"
    say "$use_conda"
    return
  fi
  local package installed missing=()
  installed=$(dpkg-query -W -f '<${Package} ${db:Status-Status}>' "$@" 2>/dev/null || true)
  for package in "$@"; do
    [[ $installed == *"<$package installed>"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ! can_use_apt; then
    say "Some packages are missing, and installing them needs root. Run this, then try again:"
    say "  sudo apt-get update && sudo apt-get install -y --no-install-recommends ${missing[*]}"
    say "Without root, take them from conda-forge:"
    die "$use_conda"
  fi
  say "Installing with apt: ${missing[*]}"
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_venv NAME PIP_ARGUMENT...: makes the virtual environment $cache/NAME, once for all checkouts.
# If $also_sees names a folder of packages, the environment has those too.
need_venv() {
  local folder=$cache/$1
  shift
  mkdir -p "$cache"
  (
    flock 9
    # The interpreter is a link, which dangles once the conda environment that it came from is removed.
    [[ -x $folder/bin/python ]] || rm -rf "$folder"
    [[ -f $folder/installed && $(<"$folder/installed") == "$*${also_sees:-}" ]] && exit 0
    say "Installing from PyPI into $folder: $*"
    python3 -m venv "$folder"
    if [[ -n ${also_sees:-} ]]; then
      for packages in "$folder"/lib/python*/site-packages; do echo "$also_sees" >"$packages/corral-also.pth"; done
    fi
    "$folder/bin/python" -m pip install --quiet --no-cache-dir --disable-pip-version-check "$@" >&2
    echo "$*${also_sees:-}" >"$folder/installed"
  ) 9>"$folder.lock"
}

# Prints the folders of the project's Python, which has PyTorch, for `also_sees`.
packages_of_python() {
  "$cache/python/bin/python" -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")'
}

# describe_torch PYTHON: prints "VERSION CUDA FOLDER" for that Python's PyTorch, and fails if it has
# none. CUDA is "none" for a CPU-only build. It does not import torch, which takes seconds.
describe_torch() {
  "$1" - 2>/dev/null <<'PYTHON'
import importlib.util, pathlib, runpy
folder = pathlib.Path(importlib.util.find_spec("torch").origin).parent
version = runpy.run_path(str(folder / "version.py"))
print(version["__version__"], version["cuda"] or "none", folder)
PYTHON
}

# Prints the value of an entry in build/'s CMake cache.
cmake_entry() { sed -n "s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

# A second checkout reuses the first one's objects.
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root
