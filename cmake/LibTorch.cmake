# Finds LibTorch, in a PyTorch installation or on its own, and defines corral::libtorch.
#
# find_package(Torch) is not used: for a CUDA build it demands nvcc and a whole toolkit, and corral
# compiles no device code.
#
# Reads    CORRAL_TORCH_DIR     the folder with LibTorch's include/ and lib/; by default that of the
#                               PyTorch that python3 imports, or else one in CMAKE_PREFIX_PATH
#          CORRAL_CUDA_HEADERS  further folders with CUDA's headers
# Sets     CORRAL_TORCH_CUDA    whether it is a CUDA build
#          CORRAL_CUDART, CORRAL_NCCL, CORRAL_CUDA_INCLUDE_DIRS

set(CORRAL_TORCH_DIR "" CACHE PATH "The folder with LibTorch's include/ and lib/")
set(CORRAL_CUDA_HEADERS "" CACHE STRING "Further folders with CUDA's headers")

function(corral_locate_torch result)
  set(hint ${CORRAL_TORCH_DIR})
  if(NOT hint)
    execute_process(
      COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_path(root include/torch/csrc/api/include/torch/version.h HINTS ${hint} PATHS ${CMAKE_PREFIX_PATH} NO_CACHE)
  if(NOT root)
    message(FATAL_ERROR "LibTorch was not found. Install PyTorch 2.7 or later, set CORRAL_TORCH_DIR, "
                        "or build without it: -DCORRAL_WITH_TORCH=OFF.")
  endif()
  file(REAL_PATH ${root} root)
  set(${result} ${root} PARENT_SCOPE)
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
function(corral_find_cuda root)
  file(GLOB homes ${root}/../nvidia/*)
  list(APPEND homes ${root} $ENV{CUDA_HOME} /usr/local/cuda)
  file(GLOB bundled_cudart ${root}/lib/libcudart-*)
  find_library(cudart NAMES libcudart.so.13 libcudart.so.12 ${bundled_cudart} NAMES_PER_DIR HINTS ${homes} PATH_SUFFIXES lib lib64 NO_CACHE)
  find_library(nccl NAMES libnccl.so.2 HINTS ${homes} PATH_SUFFIXES lib lib64 NO_CACHE)
  set(include_dirs "")
  foreach(header cuda_runtime_api.h crt/host_defines.h nccl.h)
    unset(folder)
    find_path(folder ${header} HINTS ${CORRAL_CUDA_HEADERS} ${homes} PATH_SUFFIXES include NO_CACHE)
    if(NOT folder OR NOT cudart OR NOT nccl)
      message(FATAL_ERROR "This LibTorch is a CUDA build, but libcudart, libnccl or ${header} is missing. "
                          "A PyTorch wheel lacks only crt/: run 'pip install nvidia-cuda-crt' (for CUDA 12, "
                          "nvidia-cuda-nvcc-cu12) beside it, or name its folder in CORRAL_CUDA_HEADERS.")
    endif()
    list(APPEND include_dirs ${folder})
  endforeach()
  cmake_path(SET cudart NORMALIZE ${cudart})
  cmake_path(SET nccl NORMALIZE ${nccl})
  set(CORRAL_CUDART ${cudart} PARENT_SCOPE)
  set(CORRAL_NCCL ${nccl} PARENT_SCOPE)
  set(CORRAL_CUDA_INCLUDE_DIRS ${include_dirs} PARENT_SCOPE)
endfunction()

corral_locate_torch(corral_torch_root)
corral_read_torch_version(${corral_torch_root} CORRAL_TORCH_VERSION)
if(CORRAL_TORCH_VERSION VERSION_LESS 2.7)
  message(FATAL_ERROR "${corral_torch_root} holds LibTorch ${CORRAL_TORCH_VERSION}. corral needs 2.7 or "
                      "later: earlier wheels use the old C++ ABI.")
endif()

if(NOT TARGET corral::libtorch)
  add_library(corral::libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(corral::libtorch INTERFACE
    ${corral_torch_root}/include ${corral_torch_root}/include/torch/csrc/api/include)
  target_link_libraries(corral::libtorch INTERFACE
    ${corral_torch_root}/lib/libtorch_cpu.so ${corral_torch_root}/lib/libc10.so)
endif()

if(EXISTS ${corral_torch_root}/lib/libtorch_cuda.so)
  set(CORRAL_TORCH_CUDA ON)
  corral_find_cuda(${corral_torch_root})
  # No symbol of libtorch_cuda is named, yet loading it is what registers the CUDA kernels.
  target_link_libraries(corral::libtorch INTERFACE
    "-Wl,--push-state,--no-as-needed,${corral_torch_root}/lib/libtorch_cuda.so,--pop-state"
    ${corral_torch_root}/lib/libc10_cuda.so ${CORRAL_CUDART} ${CORRAL_NCCL})
  message(STATUS "LibTorch ${CORRAL_TORCH_VERSION} with CUDA and NCCL: ${corral_torch_root}")
else()
  set(CORRAL_TORCH_CUDA OFF)
  message(STATUS "LibTorch ${CORRAL_TORCH_VERSION}, CPU only: ${corral_torch_root}")
  message(STATUS "Left out: NCCL and training on GPUs. Trials train on the CPU, with --simulate or gpus: 0.")
endif()
