if(CORRAL_WITH_TORCH)
  add_executable(fashion fashion/fashion.cpp)
  target_link_libraries(fashion PRIVATE corral::torch)
endif()
