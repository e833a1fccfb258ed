corral_layer(trainers
  SOURCES
    attempt.cpp checkpoint.cpp host_collective.cpp memory_meter.cpp pending_save.cpp shared_values.cpp
    trainable.cpp trial.cpp trial_host.cpp watchdog.cpp
  ON corral_tuning)

# The exchange of gradients on the CPU is these loops, which -O2 leaves scalar.
set_source_files_properties(host_collective.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

if(CORRAL_WITH_TORCH OR CORRAL_BUILD_TESTS)
  add_subdirectory(data)
endif()
if(CORRAL_WITH_TORCH)
  add_subdirectory(torch)
endif()
