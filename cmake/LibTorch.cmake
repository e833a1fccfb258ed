# Finds LibTorch, in a PyTorch installation or on its own, and defines corral::libtorch.
#
# find_package(Torch) is not used: for a CUDA build it demands nvcc and a whole toolkit, and corral
# compiles no device code.
#
# Reads    CORRAL_TORCH_DIR     the folder with LibTorch's include/ and lib/. By default: the PyTorch
#                               that python3 imports, one in CMAKE_PREFIX_PATH, or scripts/setup's
#          CORRAL_CUDA_HEADERS  further folders with CUDA's headers
# Sets     CORRAL_TORCH_ROOT    false if there is no LibTorch
#          CORRAL_TORCH_CUDA    whether it is a CUDA build
#          CORRAL_CUDART, CORRAL_NCCL, CORRAL_NVRTC

set(CORRAL_TORCH_DIR "" CACHE PATH "The folder with LibTorch's include/ and lib/")
set(CORRAL_CUDA_HEADERS "" CACHE STRING "Further folders with CUDA's headers")

set(corral_cache $ENV{HOME}/.cache/corral)
if(DEFINED ENV{XDG_CACHE_HOME})
  set(corral_cache $ENV{XDG_CACHE_HOME}/corral)
endif()
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS $ENV{CONDA_PREFIX}/bin/c++)
  string(APPEND corral_cache /conda)
endif()

function(corral_locate_torch result)
  set(marker include/torch/csrc/api/include/torch/version.h)
  if(CORRAL_TORCH_DIR AND NOT EXISTS ${CORRAL_TORCH_DIR}/${marker})
    message(FATAL_ERROR "CORRAL_TORCH_DIR is ${CORRAL_TORCH_DIR}, which has no ${marker}.")
  endif()
  execute_process(
    COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE imported OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  file(GLOB cached ${corral_cache}/torch-*/lib/python*/site-packages/torch)
  find_path(corral_found_root ${marker} NO_CACHE NO_DEFAULT_PATH
    PATHS ${CORRAL_TORCH_DIR} ${CORRAL_BUILT_WITH_TORCH} ${imported} ${CMAKE_PREFIX_PATH} ${cached})
  if(corral_found_root)
    file(REAL_PATH ${corral_found_root} corral_found_root)
  endif()
  set(${result} ${corral_found_root} PARENT_SCOPE)
endfunction()

function(corral_read_torch_version root result)
  file(GLOB headers ${root}/include/torch/headeronly/version.h ${root}/include/torch/csrc/api/include/torch/version.h)
  foreach(header ${headers})
    file(READ ${header} text)
    if(text MATCHES "define TORCH_VERSION_MAJOR ([0-9]+).*define TORCH_VERSION_MINOR ([0-9]+)")
      set(${result} ${CMAKE_MATCH_1}.${CMAKE_MATCH_2} PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

# A wheel's CUDA libraries lie in ../nvidia/*/, and have no unversioned names.
function(corral_cuda_homes result)
  file(GLOB beside ${CORRAL_TORCH_ROOT}/../nvidia/*)
  # The cache may hold the headers of both CUDA 12 and CUDA 13.
  string(REGEX MATCH "[0-9]+$" major "${CORRAL_CUDART}")
  file(GLOB cached ${corral_cache}/cuda-headers-${major}*/lib/python*/site-packages/nvidia/*)
  set(${result} ${beside} ${CORRAL_TORCH_ROOT} ${CORRAL_CUDA_HEADERS} ${cached} $ENV{CUDA_HOME} /usr/local/cuda PARENT_SCOPE)
endfunction()

function(corral_find_cuda_library result)
  corral_cuda_homes(homes)
  find_library(corral_found_library NAMES ${ARGN} NAMES_PER_DIR HINTS ${homes} PATH_SUFFIXES lib lib64 NO_CACHE)
  if(NOT corral_found_library)
    message(FATAL_ERROR "${CORRAL_TORCH_ROOT} is a CUDA build, but ${ARGV1} was not found. Set CUDA_HOME.")
  endif()
  cmake_path(SET ${result} NORMALIZE ${corral_found_library})
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

# Only corral's own NCCL code needs these; programs that use corral do not.
function(corral_find_cuda_headers result)
  corral_cuda_homes(homes)
  set(folders "")
  foreach(header cuda_runtime_api.h crt/host_defines.h nv/target nccl.h)
    unset(corral_found_folder)
    find_path(corral_found_folder ${header} HINTS ${homes} PATH_SUFFIXES include NO_CACHE)
    if(NOT corral_found_folder)
      message(FATAL_ERROR "This LibTorch is a CUDA build, but ${header} is missing. Beside a PyTorch "
                          "wheel, run 'pip install nvidia-cuda-crt nvidia-cuda-cccl' (for CUDA 12: "
                          "nvidia-cuda-nvcc-cu12 nvidia-cuda-cccl-cu12), or set CORRAL_CUDA_HEADERS.")
    endif()
    list(APPEND folders ${corral_found_folder})
  endforeach()
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

corral_locate_torch(CORRAL_TORCH_ROOT)
if(NOT CORRAL_TORCH_ROOT)
  return()
endif()
corral_read_torch_version(${CORRAL_TORCH_ROOT} CORRAL_TORCH_VERSION)
if(CORRAL_TORCH_VERSION VERSION_LESS 2.7)
  message(FATAL_ERROR "${CORRAL_TORCH_ROOT} holds LibTorch ${CORRAL_TORCH_VERSION}. corral needs 2.7 or "
                      "later, as earlier wheels use the old C++ ABI. Set CORRAL_TORCH_DIR.")
endif()

set(corral_torch_libraries ${CORRAL_TORCH_ROOT}/lib/libtorch_cpu.so ${CORRAL_TORCH_ROOT}/lib/libc10.so)
if(EXISTS ${CORRAL_TORCH_ROOT}/lib/libtorch_cuda.so)
  set(CORRAL_TORCH_CUDA ON)
  corral_find_cuda_library(CORRAL_CUDART libcudart.so.13 libcudart.so.12)
  corral_find_cuda_library(CORRAL_NCCL libnccl.so.2)
  corral_find_cuda_library(CORRAL_NVRTC libnvrtc.so.13 libnvrtc.so.12)
  # No symbol of libtorch_cuda is named, yet loading it is what registers the CUDA kernels.
  list(APPEND corral_torch_libraries
    "-Wl,--push-state,--no-as-needed,${CORRAL_TORCH_ROOT}/lib/libtorch_cuda.so,--pop-state"
    ${CORRAL_TORCH_ROOT}/lib/libc10_cuda.so ${CORRAL_CUDART} ${CORRAL_NCCL})
  message(STATUS "LibTorch ${CORRAL_TORCH_VERSION} with CUDA and NCCL: ${CORRAL_TORCH_ROOT}")
else()
  set(CORRAL_TORCH_CUDA OFF)
  message(STATUS "LibTorch ${CORRAL_TORCH_VERSION}, CPU only: ${CORRAL_TORCH_ROOT}")
  message(STATUS "Left out: NCCL and training on GPUs. Trials train on the CPU, with --simulate or gpus: 0.")
endif()

# conda's LibTorch needs the C++ library beside it, which may be newer than the compiler's.
if(EXISTS ${CORRAL_TORCH_ROOT}/lib/libstdc++.so.6)
  list(APPEND corral_torch_libraries ${CORRAL_TORCH_ROOT}/lib/libstdc++.so.6)
endif()

if(NOT TARGET corral::libtorch)
  add_library(corral::libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(corral::libtorch INTERFACE
    ${CORRAL_TORCH_ROOT}/include ${CORRAL_TORCH_ROOT}/include/torch/csrc/api/include)
  target_link_libraries(corral::libtorch INTERFACE ${corral_torch_libraries})

  # LibTorch compiles some kernels at run time with NVRTC, which opens libnvrtc-builtins by name. In
  # CUDA 13's wheel NVRTC has no search path of its own, so its folder must be in the program's RPATH.
  # The linker's default, RUNPATH, does not apply to what a library opens.
  if(CORRAL_TORCH_CUDA)
    cmake_path(GET CORRAL_NVRTC PARENT_PATH corral_nvrtc_folder)
    target_link_directories(corral::libtorch INTERFACE ${corral_nvrtc_folder})
    target_link_options(corral::libtorch INTERFACE LINKER:--disable-new-dtags)
  endif()
endif()
