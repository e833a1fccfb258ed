# Headers are included as "corral/LAYER/...", here as after installation, through these links. They
# lie at the top of the build tree, so that the compile commands are the same when corral is part of
# another project, and ccache can share the objects.
set(CORRAL_LAYERS runtime scheduler actors trainers study)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/include/corral)
foreach(layer ${CORRAL_LAYERS})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${CMAKE_BINARY_DIR}/include/corral/${layer} SYMBOLIC)
endforeach()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Options structs are meant to be filled in part, hence the one warning turned off.
add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                    $<$<BOOL:${CORRAL_WERROR}>:-Werror>)

# corral_layer(NAME SOURCES ... [ON layers...] [USES third-party...]) defines corral_NAME.
function(corral_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;ON;USES")
  add_library(corral_${name} STATIC ${layer_SOURCES})
  target_compile_features(corral_${name} PUBLIC cxx_std_20)
  target_include_directories(corral_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_BINARY_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(corral_${name} PUBLIC ${layer_ON} PRIVATE ${layer_USES}
    PkgConfig::corral_fmt $<BUILD_INTERFACE:corral_header_libraries>)
endfunction()
