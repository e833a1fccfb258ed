# The stand-in GPU node (docs/stand-in.md). It is built against NVIDIA's own headers, so it also
# checks the layouts and constants that corral restates. Nothing here is ever installed.

set(folder ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand_ins)

add_library(stand_in_node STATIC tools/node.cpp)
target_include_directories(stand_in_node PUBLIC .)
target_link_libraries(stand_in_node PUBLIC corral_runtime PkgConfig::corral_fmt)

# It replaces PyTorch's kernels, and so depends on the internals of one version.
set(CORRAL_WHY_NO_STAND_IN "the stand-in node needs PyTorch 2.11 for CUDA 13, which this build does not use" CACHE INTERNAL "")
find_path(nvml_include_dir nvml.h HINTS ${CORRAL_CUDA_HEADERS} ${CORRAL_CUDA_INCLUDE_DIRS} NO_CACHE)
if(NOT CORRAL_TORCH_VERSION STREQUAL 2.11 OR NOT CORRAL_CUDART MATCHES "\\.13$" OR NOT nvml_include_dir)
  file(REMOVE_RECURSE ${folder})
  add_custom_target(stand_in COMMAND ${CMAKE_COMMAND} -E echo "${CORRAL_WHY_NO_STAND_IN}"
                             COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
  return()
endif()

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${folder})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${folder})
add_custom_target(stand_in)

add_library(stand_in_model SHARED model/context_table.cpp model/counts.cpp model/devices.cpp model/exchange.cpp
  model/log.cpp model/machine.cpp model/memory.cpp model/timeline.cpp)
target_compile_features(stand_in_model PUBLIC cxx_std_20)
target_compile_options(stand_in_model PUBLIC -O2)
target_include_directories(stand_in_model PUBLIC .)
target_include_directories(stand_in_model SYSTEM
  PUBLIC ${CORRAL_CUDA_INCLUDE_DIRS} ${nvml_include_dir} PRIVATE ${CORRAL_TORCH_ROOT}/include)

file(GLOB torch_libraries ${CORRAL_TORCH_ROOT}/lib/*.so)
execute_process(COMMAND ${CMAKE_NM} --dynamic --undefined-only ${torch_libraries}
                OUTPUT_VARIABLE torch_imports COMMAND_ERROR_IS_FATAL ANY)

# stand_in_library(NAME SONAME SOURCES ... IMPORTS regex OTHERWISE expression [VERSIONED])
# Each function that PyTorch imports, matches IMPORTS and is not in SOURCES returns OTHERWISE.
function(stand_in_library name soname)
  cmake_parse_arguments(PARSE_ARGV 2 library VERSIONED "IMPORTS;OTHERWISE" SOURCES)
  string(REGEX MATCHALL " ${library_IMPORTS}[A-Za-z0-9_]*" functions "${torch_imports}")
  list(REMOVE_DUPLICATES functions)
  list(TRANSFORM functions REPLACE ".+" "extern \"C\" [[gnu::weak]] int\\0() { return ${library_OTHERWISE}@end@ }\n")
  string(JOIN "" functions ${functions})
  set(end ";")
  file(CONFIGURE OUTPUT generated_${name}.cpp CONTENT "#include \"model/log.h\"\n${functions}" @ONLY)

  set(target stand_in_${name})
  add_library(${target} SHARED ${library_SOURCES} generated_${name}.cpp)
  set_source_files_properties(generated_${name}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${soname} PREFIX "" SUFFIX "")
  target_link_libraries(${target} PUBLIC stand_in_model)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  if(library_VERSIONED)
    target_link_options(${target} PRIVATE LINKER:--default-symver)
  endif()
  add_dependencies(stand_in ${target})
endfunction()

# 801 is CUDA's "not supported", 3 NVML's, and 5 NCCL's "invalid usage".
stand_in_library(cudart libcudart.so.13 VERSIONED IMPORTS "_*cuda[A-Z]"
  OTHERWISE "stand_in::not_played(__func__, 801)"
  SOURCES api/cudart_devices.cpp api/cudart_launches.cpp api/cudart_memory.cpp api/cudart_streams.cpp)
stand_in_library(cuda libcuda.so.1 IMPORTS "cu([A-EG-Z]|Func)"
  OTHERWISE "stand_in::not_played(__func__, 801)" SOURCES api/cuda.cpp)
stand_in_library(nccl libnccl.so.2 IMPORTS "nccl[A-Z]"
  OTHERWISE "stand_in::not_played(__func__, 5)" SOURCES api/nccl.cpp)
stand_in_library(nvml libnvidia-ml.so.1 IMPORTS "nvml[A-Z]" OTHERWISE 3 SOURCES api/nvml.cpp)
stand_in_library(nvrtc libnvrtc.so.13 VERSIONED IMPORTS "nvrtc[A-Z]" OTHERWISE 0 SOURCES api/nvrtc.cpp)
stand_in_library(cublas libcublas.so.13 VERSIONED IMPORTS "cublas([^L]|L[^t])" OTHERWISE 0
  SOURCES api/cublas.cpp)
stand_in_library(cublaslt libcublasLt.so.13 VERSIONED IMPORTS cublasLt OTHERWISE 0
  SOURCES api/cublaslt.cpp)
target_link_libraries(stand_in_nccl PRIVATE stand_in_cudart)

add_library(stand_in_operators MODULE operators/install.cpp operators/twin_kernel.cpp)
set_target_properties(stand_in_operators PROPERTIES UNITY_BUILD ON)
target_include_directories(stand_in_operators SYSTEM PRIVATE ${CORRAL_TORCH_ROOT}/include)
target_link_libraries(stand_in_operators PRIVATE stand_in_cudart ${CORRAL_TORCH_ROOT}/lib/libc10.so
  ${CORRAL_TORCH_ROOT}/lib/libc10_cuda.so ${CORRAL_TORCH_ROOT}/lib/libtorch_cpu.so)

add_executable(stand_in_smi tools/nvidia_smi.cpp)
set_target_properties(stand_in_smi PROPERTIES OUTPUT_NAME nvidia-smi)
target_link_libraries(stand_in_smi PRIVATE stand_in_model)

add_executable(stand_in_run tools/run.cpp)
set_target_properties(stand_in_run PROPERTIES OUTPUT_NAME stand-in)
target_link_libraries(stand_in_run PRIVATE stand_in_node stand_in_model corral_header_libraries)

add_dependencies(stand_in stand_in_operators stand_in_smi stand_in_run)
