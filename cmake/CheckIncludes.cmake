# Fails if a source file under FOLDER includes a header against the order of the layers.
# Run as: cmake -DROOT=checkout -DFOLDER=study -P CheckIncludes.cmake
cmake_minimum_required(VERSION 3.22)

# A folder may include its own headers, those of the folders before it, and the public ones.
set(order
  runtime runtime/process runtime/wire
  scheduler/topology scheduler/placement scheduler/sharing
  actors actors/protocol actors/peer actors/node actors/head actors/slurm actors/api
  tuning/search tuning/policy tuning/packing tuning/plan
  trainers trainers/data trainers/torch
  study study/kinds/command study/kinds study/spec study/store study/run
  app/assets app/doctor app/view app/report app/export app/import app/check app/cli app
  python/binding)

file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/${FOLDER}/*.h ${ROOT}/${FOLDER}/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  list(FIND order ${folder} place)
  file(STRINGS ${ROOT}/${source} includes REGEX "^#include \".*/")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "\\1")
  list(FILTER includes EXCLUDE REGEX "^corral/")
  foreach(header IN LISTS includes)
    cmake_path(GET header PARENT_PATH other)
    list(FIND order ${other} other_place)
    if(source MATCHES "^include/")
      message(SEND_ERROR "${source} includes ${header}, which is not installed.")
    elseif(place EQUAL -1 OR other_place EQUAL -1)
      message(SEND_ERROR "${source} includes ${header}. List both folders in ${CMAKE_CURRENT_LIST_FILE}.")
    elseif(other_place GREATER place)
      message(SEND_ERROR "${source} includes ${header}, which is in a later layer.")
    elseif(other MATCHES "^actors/" AND NOT source MATCHES "^actors/")
      message(SEND_ERROR "${source} includes ${header}, which is internal to actors/.")
    endif()
  endforeach()
endforeach()
