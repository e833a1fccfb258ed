corral_layer(corral SOURCES registry.cpp ON corral_study)
add_library(corral::corral ALIAS corral_corral)

if(CORRAL_WITH_TORCH)
  target_link_libraries(corral_torch INTERFACE corral_corral)
  add_library(corral::torch ALIAS corral_torch)
endif()

# It links no LibTorch, so it starts at once.
add_executable(corral_program main.cpp)
set_target_properties(corral_program PROPERTIES OUTPUT_NAME corral)
target_link_libraries(corral_program PRIVATE corral::corral)
