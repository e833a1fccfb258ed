foreach(name ask_tell driver_growth placement)
  add_executable(${name}_benchmark ${name}.cpp)
  target_link_libraries(${name}_benchmark PRIVATE corral::corral PkgConfig::corral_fmt)
endforeach()
