# A project of someone else's, which scripts/test-package builds outside the checkout with a copy of
# examples/. It uses an installed corral, or FetchContent if FETCHCONTENT_SOURCE_DIR_CORRAL names a clone.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

if(FETCHCONTENT_SOURCE_DIR_CORRAL)
  include(FetchContent)
  FetchContent_Declare(corral GIT_REPOSITORY ${FETCHCONTENT_SOURCE_DIR_CORRAL})
  FetchContent_MakeAvailable(corral)
else()
  find_package(corral REQUIRED COMPONENTS torch)
endif()

add_subdirectory(examples)

if(CORRAL_NVRTC)
  cmake_path(GET CORRAL_NVRTC FILENAME nvrtc_name)
  add_executable(nvrtc_check nvrtc_check.cpp)
  target_compile_definitions(nvrtc_check PRIVATE NVRTC_NAME="${nvrtc_name}")
  target_link_libraries(nvrtc_check PRIVATE corral::torch)
endif()
