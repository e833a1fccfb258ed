find_package(GTest REQUIRED)
include(GoogleTest)

# Tests are not hot code, and compile in half the time unoptimised.
add_compile_options(-O0)

add_subdirectory(stand_ins)

add_library(test_support STATIC support/fixtures.cpp support/process.cpp support/records.cpp
  support/shared_node.cpp support/simulation.cpp)
set_source_files_properties(support/shared_node.cpp support/simulation.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC corral::corral GTest::gmock PRIVATE stand_in_node)
set_source_files_properties(support/fixtures.cpp PROPERTIES COMPILE_DEFINITIONS
  "CORRAL_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";CORRAL_TORCH_ROOT=\"${CORRAL_TORCH_ROOT}\";CORRAL_WHY_NO_STAND_IN=\"${CORRAL_WHY_NO_STAND_IN}\"")

# corral_stand_in_test(NAME COMMAND...) adds a test that needs the stand-in node, or one that skips.
function(corral_stand_in_test name)
  if(TARGET stand_in_run)
    add_test(NAME StandIn.${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  else()
    add_test(NAME StandIn.${name} COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: ${CORRAL_WHY_NO_STAND_IN}")
  endif()
  set_tests_properties(StandIn.${name} PROPERTIES TIMEOUT 900
    SKIP_REGULAR_EXPRESSION "SKIPPED"
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;CORRAL_BIN=${PROJECT_BINARY_DIR}/bin")
endfunction()
set(on_stand_in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand_ins/stand-in)

# A test program is also the worker program of the clusters and studies that its tests start.
function(corral_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} corral_program)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()

corral_test_program(core_tests
  main.cpp examples_test.cpp
  runtime/config_test.cpp runtime/node_connection_test.cpp runtime/wire_test.cpp
  scheduler/allocator_test.cpp scheduler/discovery_test.cpp tuning/gpu_suspects_test.cpp
  tuning/pbt_test.cpp tuning/plan_test.cpp tuning/search_test.cpp tuning/stopping_test.cpp
  scheduler/fair_share_test.cpp scheduler/topology_file_test.cpp tuning/gp_test.cpp
  tuning/importance_test.cpp tuning/packing_test.cpp tuning/ranking_test.cpp
  tuning/own_algorithms_test.cpp tuning/permit_test.cpp
  actors/allocation_test.cpp actors/call_test.cpp actors/lifetime_test.cpp actors/object_test.cpp
  actors/protocol_test.cpp
  trainers/array_files_test.cpp trainers/batching_test.cpp trainers/services_test.cpp
  trainers/trainable_test.cpp
  app/board_test.cpp study/atomic_folder_test.cpp study/chaos_test.cpp study/command_test.cpp
  study/command_checkpoint_test.cpp study/command_words_test.cpp study/save_finder_test.cpp study/dry_run_test.cpp
  study/failure_test.cpp study/gpu_fault_test.cpp study/gpu_sharing_test.cpp study/helpers_test.cpp study/job_test.cpp
  study/node_queue_test.cpp study/permit_test.cpp study/resume_test.cpp study/run_test.cpp study/study_file_test.cpp study/surroundings_test.cpp
  study/tuning_test.cpp study/warm_test.cpp)
target_link_libraries(core_tests PRIVATE corral_data)
add_dependencies(core_tests ask_and_tell custom_policy dry_run line_fit parameter_server)

if(TARGET stand_in_run)
  add_dependencies(core_tests stand_in)
endif()

add_subdirectory(fuzz)

if(CORRAL_WITH_TORCH)
  corral_test_program(torch_tests
    torch/main.cpp torch/data_parallel_test.cpp torch/examples_test.cpp torch/gpu_test.cpp
    torch/loader_test.cpp torch/state_test.cpp torch/update_test.cpp)
  target_link_libraries(torch_tests PRIVATE corral::torch)
  set_target_properties(torch_tests PROPERTIES UNITY_BUILD ON)
  add_dependencies(torch_tests fashion hogwild resnet)

  # Each test that needs GPUs runs on the stand-in node too.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS torch/gpu_test.cpp)
  file(STRINGS torch/gpu_test.cpp gpu_tests REGEX "^TEST_F")
  string(REGEX MATCHALL "Gpu[0-9], [A-Za-z0-9]+" gpu_tests "${gpu_tests}")
  list(TRANSFORM gpu_tests REPLACE ", " ".")
  foreach(test ${gpu_tests})
    corral_stand_in_test(${test} ${on_stand_in} $<TARGET_FILE:torch_tests> --gtest_filter=${test})
  endforeach()
endif()

if(CORRAL_WITH_PYTHON)
  set(CORRAL_READERS_PYTHON ${Python_EXECUTABLE} CACHE FILEPATH
      "A Python with Optuna, its dashboard, TensorBoard and Playwright, for the tests that use them")
  set(CORRAL_ADAPTERS_PYTHON ${Python_EXECUTABLE} CACHE FILEPATH
      "A Python with PyTorch, Optuna, Hydra, W&B and MLflow, for the tests that use them")
  set(CORRAL_TIMM_PACKAGES "" CACHE PATH "A folder with timm and what it needs, for the tests that use it")

  function(corral_python_tests python)
    foreach(name ${ARGN})
      add_test(NAME Python.${name} COMMAND ${python} -m pytest -q -rs --tb=short -p no:cacheprovider
                                           ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${name}.py)
      set_tests_properties(Python.${name} PROPERTIES TIMEOUT 900 COST 100
        SKIP_REGULAR_EXPRESSION "\n([0-9]+ passed, )?[0-9]+ skipped"
        ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;CORRAL_BIN=${PROJECT_BINARY_DIR}/bin")
    endforeach()
  endfunction()

  corral_python_tests(${Python_EXECUTABLE} actors actor_tensors algorithms answers helpers)
  corral_python_tests(${Python_EXECUTABLE} check driver examples frameworks lora rank resnet restore results
                      retuning setup sharded trial)
  corral_python_tests(${CORRAL_READERS_PYTHON} exports report terminal)

  set(pytest ${Python_EXECUTABLE} -m pytest -q -rs --tb=short -p no:cacheprovider)
  corral_stand_in_test(Itself ${pytest} tests/python/test_stand_in.py)
  corral_stand_in_test(Demo ${pytest} tests/python/test_demo.py)
  corral_stand_in_test(Python.gpu_check ${on_stand_in} ${Python_EXECUTABLE} tests/python/gpu_check.py)
  if(CORRAL_WITH_TORCH)
    corral_stand_in_test(Counts ${on_stand_in} --gpus 2 ${Python_EXECUTABLE} benchmarks/gpu_counts.py --check)
  endif()
  foreach(name actor_tensors examples frameworks gpu sharded)
    corral_stand_in_test(Python.${name} ${on_stand_in} ${pytest} tests/python/test_${name}.py)
    set_tests_properties(StandIn.Python.${name} PROPERTIES COST 100)
  endforeach()
  foreach(name hydra optuna trackers wandb)
    corral_stand_in_test(Python.${name} ${on_stand_in} ${CORRAL_ADAPTERS_PYTHON} -m pytest -q -rs --tb=short
                         -p no:cacheprovider tests/python/test_with_${name}.py)
    set_tests_properties(StandIn.Python.${name} PROPERTIES COST 100)
  endforeach()
  corral_stand_in_test(Python.packing ${on_stand_in} --gpus 1 --memory 8GiB ${pytest} tests/python/test_packing.py)
  corral_stand_in_test(Python.scripts ${on_stand_in} ${pytest} tests/python/test_scripts.py -k ddp-pbt)
  foreach(name rank restore)
    corral_stand_in_test(Python.${name} ${on_stand_in} ${pytest} tests/python/test_${name}.py -k on_gpus)
  endforeach()
  set_property(TEST Python.restore Python.retuning StandIn.Python.restore
               PROPERTY ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_append:${CORRAL_TIMM_PACKAGES})
  # scripts/demo configures and builds again, which no other test may see half done.
  set_tests_properties(StandIn.Demo PROPERTIES RUN_SERIAL ON)
endif()
