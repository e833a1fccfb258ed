# The report's page and the starter study go into the program as text.
set(page_scripts report/study.js report/plot.js report/charts.js report/findings.js report/tables.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${page_scripts} report/page.html report/style.css cli/starter.yaml)
set(scripts "")
foreach(file IN LISTS page_scripts)
  file(READ ${file} script)
  string(APPEND scripts "${script}\n")
endforeach()
file(READ report/style.css style)
file(READ report/page.html page)
file(READ cli/starter.yaml starter)
string(CONFIGURE "${page}" page @ONLY)
configure_file(assets/assets.cpp.in assets.cpp @ONLY)

corral_layer(corral
  SOURCES
    registry.cpp run.cpp
    check/check.cpp check/check_view.cpp check/comparison.cpp check/explanations.cpp
    check/mutations.cpp check/trial_runs.cpp
    cli/command_line.cpp cli/commands.cpp cli/file_commands.cpp cli/live_commands.cpp
    cli/node_commands.cpp cli/result_commands.cpp
    doctor/doctor.cpp
    export/optuna.cpp export/rows.cpp export/tensorboard.cpp export/trackers.cpp
    import/wandb_parameters.cpp import/wandb_sweep.cpp
    report/report.cpp
    view/board.cpp view/board_view.cpp view/display.cpp view/node_view.cpp view/progress.cpp
    view/ranking_view.cpp view/study_view.cpp view/table.cpp view/terminal.cpp view/top_view.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp
  ON corral_study
  USES PkgConfig::corral_re2)
corral_check_includes(corral_corral include)

set_source_files_properties(cli/command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS CORRAL_VERSION="${PROJECT_VERSION}")
set_source_files_properties(doctor/doctor.cpp PROPERTIES COMPILE_DEFINITIONS CORRAL_NCCL_PATH="${CORRAL_NCCL}")

add_library(corral::corral ALIAS corral_corral)

if(CORRAL_WITH_TORCH)
  target_link_libraries(corral_torch INTERFACE corral_corral)
  add_library(corral::torch ALIAS corral_torch)
endif()

# It links no LibTorch, so it starts at once.
add_executable(corral_program main.cpp)
set_target_properties(corral_program PROPERTIES OUTPUT_NAME corral)
target_link_libraries(corral_program PRIVATE corral::corral)
