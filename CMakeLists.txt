cmake_minimum_required(VERSION 3.22)
project(corral VERSION 0.1.0 LANGUAGES CXX)

option(CORRAL_WITH_TORCH "Build corral::torch, which needs LibTorch" ON)
option(CORRAL_WITH_PYTHON "Build the Python module, which needs nanobind" OFF)
option(CORRAL_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CORRAL_WERROR "Treat warnings as errors" OFF)
option(CORRAL_FUZZ "Link the fuzz targets with libFuzzer" OFF)

# Most of a build goes on parsing the same headers again. So builds that are made once, with
# CMAKE_UNITY_BUILD, compile each target as one file, and its files' private names must differ.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Dependencies)
include(Layers)

add_subdirectory(runtime)
add_subdirectory(scheduler)
add_subdirectory(actors)
add_subdirectory(tuning)
add_subdirectory(trainers)
add_subdirectory(study)
add_subdirectory(app)

if(CORRAL_WITH_PYTHON)
  add_subdirectory(python)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(Install)
endif()

if(CORRAL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
