set(CORRAL_LAYERS runtime scheduler actors tuning trainers study)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Options structs are meant to be filled in part, hence the one warning turned off.
add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                    $<$<BOOL:${CORRAL_WERROR}>:-Werror>)

# Public headers are included as "corral/NAME.h", and internal ones by their path in the checkout.
# This holds for corral's own targets only, and not for those that link to it.
include_directories(${PROJECT_SOURCE_DIR})

# Whenever the target is built, checks that the folder's includes keep to the order of the layers.
function(corral_check_includes target folder)
  add_custom_command(TARGET ${target} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDER=${folder}
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
endfunction()

# corral_layer(NAME SOURCES ... [ON layers...] [USES third-party...]) defines corral_NAME.
function(corral_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;ON;USES")
  add_library(corral_${name} STATIC ${layer_SOURCES})
  target_compile_features(corral_${name} PUBLIC cxx_std_20)
  target_include_directories(corral_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(corral_${name} PUBLIC ${layer_ON} PRIVATE ${layer_USES}
    PkgConfig::corral_fmt $<BUILD_INTERFACE:corral_header_libraries>)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  corral_check_includes(corral_${name} ${folder})
endfunction()
