# A project of someone else's, which scripts/test-package builds outside the checkout with a copy of
# examples/. It uses an installed corral, or fetches one if CORRAL_GIT_URL is set.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

if(CORRAL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(corral GIT_REPOSITORY ${CORRAL_GIT_URL} GIT_TAG ${CORRAL_GIT_TAG})
  FetchContent_MakeAvailable(corral)
else()
  find_package(corral REQUIRED COMPONENTS torch)
endif()

add_subdirectory(examples)
