# conda's compiler cannot use the system's headers and libraries, which CMake would otherwise find first.
if(DEFINED ENV{CONDA_PREFIX})
  set(corral_conda $ENV{CONDA_PREFIX})
  cmake_path(IS_PREFIX corral_conda ${CMAKE_CXX_COMPILER} NORMALIZE corral_compiler_is_condas)
  if(corral_compiler_is_condas)
    list(APPEND CMAKE_PREFIX_PATH ${corral_conda})
  endif()
endif()

include(Libraries)

# Header-only libraries are found by a header: Debian's msgpack package would demand Boost, and
# Ubuntu 22.04 has no package file for cppzmq.
add_library(corral_header_libraries INTERFACE)
target_compile_definitions(corral_header_libraries INTERFACE MSGPACK_NO_BOOST)
foreach(header zmq.hpp msgpack.hpp nlohmann/json.hpp CLI/CLI.hpp protozero/pbf_writer.hpp
               Eigen/Cholesky)
  string(MAKE_C_IDENTIFIER "CORRAL_DIR_OF_${header}" folder)
  find_path(${folder} ${header} PATH_SUFFIXES eigen3)
  if(NOT ${folder})
    message(FATAL_ERROR "${header} was not found. scripts/setup installs all that corral needs.")
  endif()
  target_include_directories(corral_header_libraries SYSTEM INTERFACE ${${folder}})
endforeach()

if(CORRAL_WITH_TORCH)
  include(LibTorch)
  if(CORRAL_TORCH_CUDA)
    corral_find_cuda_headers(CORRAL_CUDA_INCLUDE_DIRS)
  elseif(NOT CORRAL_TORCH_ROOT AND PROJECT_IS_TOP_LEVEL)
    message(FATAL_ERROR "LibTorch was not found. Install PyTorch 2.7 or later, set CORRAL_TORCH_DIR, "
                        "or build without it: -DCORRAL_WITH_TORCH=OFF.")
  elseif(NOT CORRAL_TORCH_ROOT)
    message(STATUS "LibTorch was not found, so corral::torch is left out. CORRAL_TORCH_DIR names one.")
    set(CORRAL_WITH_TORCH OFF)
  endif()
endif()

# scripts/demo reads this entry.
set(CORRAL_BUILT_WITH_CUDA "${CORRAL_TORCH_CUDA}" CACHE INTERNAL "ON if corral::torch can train on GPUs")
