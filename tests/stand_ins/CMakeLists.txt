# Stand-ins for the CUDA runtime and NVML. They are built against NVIDIA's own headers, so they also
# check the layouts and constants that corral restates. Without those, the tests that use them skip.
find_path(nvml_include_dir nvml.h HINTS ${CORRAL_CUDA_HEADERS} ${CORRAL_CUDA_INCLUDE_DIRS} NO_CACHE)
if(NOT CORRAL_TORCH_CUDA OR NOT nvml_include_dir)
  file(REMOVE_RECURSE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand_ins)
  return()
endif()

cmake_path(GET CORRAL_CUDART FILENAME cudart_name)
foreach(library cudart nvml)
  add_library(stand_in_${library} MODULE ${library}.cpp)
  target_compile_features(stand_in_${library} PRIVATE cxx_std_20)
  target_include_directories(stand_in_${library} SYSTEM PRIVATE ${CORRAL_CUDA_INCLUDE_DIRS} ${nvml_include_dir})
  set_target_properties(stand_in_${library} PROPERTIES
    PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand_ins)
  add_dependencies(core_tests stand_in_${library})
endforeach()
set_target_properties(stand_in_cudart PROPERTIES OUTPUT_NAME ${cudart_name})
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME libnvidia-ml.so.1)
