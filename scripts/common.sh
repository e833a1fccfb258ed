# shellcheck shell=bash
# What the scripts share: where things are kept, and how missing ones are installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/corral

say() { printf '%s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

# Installs those of the Debian packages that are missing.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so nothing is installed. The equivalents of these are needed: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then as_root=(sudo -n); fi
  if ! "${as_root[@]}" true 2>/dev/null; then
    say "Some packages are missing, and installing them needs root. Run this, then try again:"
    die "  sudo apt-get update && sudo apt-get install -y --no-install-recommends ${missing[*]}"
  fi
  say "Installing with apt: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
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
    [[ -f $folder/installed && $(<"$folder/installed") == "$*${also_sees:-}" ]] && exit 0
    say "Installing from PyPI into $folder: $*"
    python3 -m venv "$folder"
    if [[ -n ${also_sees:-} ]]; then
      for packages in "$folder"/lib/python*/site-packages; do echo "$also_sees" >"$packages/corral-also.pth"; done
    fi
    "$folder/bin/python" -m pip install --quiet --no-cache-dir "$@" >&2
    echo "$*${also_sees:-}" >"$folder/installed"
  ) 9>"$folder.lock"
}

# A second checkout reuses the first one's objects.
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root
