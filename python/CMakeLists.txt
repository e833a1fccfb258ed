find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are built here too, and are not written for this project's warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(corral_core NB_SUPPRESS_WARNINGS
  binding/actors.cpp binding/algorithms.cpp binding/driver.cpp binding/module.cpp binding/worker.cpp)
target_compile_options(corral_core PRIVATE ${warnings})
target_link_libraries(corral_core PRIVATE corral::corral)
corral_check_includes(corral_core python/binding)
target_link_options(corral_core PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(corral_core PRIVATE CORRAL_VERSION="${PROJECT_VERSION}")

# build/python/corral is the package as a wheel installs it, with links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/corral)
set_target_properties(corral_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/bin ${package}/_actors ${package}/_state ${package}/_wandb_site)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/hydra_plugins ${CMAKE_CURRENT_BINARY_DIR}/hydra_plugins SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/corral ${package}/bin/corral SYMBOLIC)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/corral corral/*.py)
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/corral/${source} ${package}/${source} SYMBOLIC)
endforeach()
add_dependencies(corral_core corral_program)

if(SKBUILD)
  # The wheel carries every library but those that each Linux has. RPATH, unlike RUNPATH, also
  # serves to find what those libraries need in turn.
  set_target_properties(corral_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  set_target_properties(corral_program PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  target_link_options(corral_core PRIVATE LINKER:--disable-new-dtags)
  target_link_options(corral_program PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS corral_core DESTINATION corral COMPONENT wheel)
  install(TARGETS corral_program DESTINATION corral/bin COMPONENT wheel)
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:corral_program> RESOLVED_DEPENDENCIES_VAR libraries
         PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so")
    file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/corral/lib)
    foreach(library ${libraries})
      cmake_path(GET library FILENAME name)
      file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/corral/lib/${name})
    endforeach()
  ]] COMPONENT wheel)
endif()
