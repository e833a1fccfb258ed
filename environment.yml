# All that corral needs, from conda-forge, for a machine that has no apt or where you are not root:
#
#   conda env create -f environment.yml && conda activate corral     (or mamba, or micromamba)
#
# PyTorch is not listed. scripts/setup takes from PyPI the build that the machine's GPUs can run.
name: corral
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The tools. The sysroot is the oldest glibc that has all that corral calls.
  - gxx=14
  - binutils
  - sysroot_linux-64=2.34
  - cmake>=3.22
  - ninja
  - ccache
  - pkg-config
  - python=3.12
  - curl
  # The libraries. pkg-config finds hwloc only beside libxml2's development files.
  - zeromq
  - cppzmq
  - msgpack-cxx
  - libhwloc>=2.5
  - libxml2-devel
  - fmt<13
  - yaml-cpp
  - libsqlite
  - cli11
  - nlohmann_json
  - xxhash
  - re2
  - libutf8proc
  - protozero
  - eigen
  - zlib
  # For the tests and scripts/lint.
  - gtest
  - gmock
  - git
  - tmux
  - shellcheck
