include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/corral)

function(corral_export set)
  foreach(name ${ARGN})
    set_target_properties(corral_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS corral_${name} EXPORT ${set} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endforeach()
  install(EXPORT ${set} NAMESPACE corral:: DESTINATION ${config_folder})
endfunction()

corral_export(corralTargets ${CORRAL_LAYERS} corral)
if(CORRAL_WITH_TORCH)
  corral_export(corralTorchTargets data torch)
endif()

install(TARGETS corral_program)
install(DIRECTORY include/corral TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# These are kept out of the top of the build tree, where find_package would take them for a package.
set(staged ${PROJECT_BINARY_DIR}/to-install)
configure_file(cmake/corralConfig.cmake.in ${staged}/corralConfig.cmake @ONLY)
write_basic_package_version_file(${staged}/corralConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/Libraries.cmake cmake/LibTorch.cmake ${staged}/corralConfig.cmake
              ${staged}/corralConfigVersion.cmake
        DESTINATION ${config_folder})

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
include(CPack)
