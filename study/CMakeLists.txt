# The report's page and the starter study go into the program as text.
set(page_scripts report/study.js report/plot.js report/charts.js report/tables.js)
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
configure_file(assets.cpp.in assets.cpp @ONLY)

corral_layer(study
  SOURCES
    doctor.cpp dry_run.cpp folder_claim.cpp json.cpp python_program.cpp study.cpp validation.cpp
    warnings.cpp
    check/check.cpp check/check_view.cpp check/comparison.cpp check/explanations.cpp
    check/mutations.cpp check/trial_runs.cpp
    cli/command_line.cpp cli/commands.cpp cli/file_commands.cpp cli/live_commands.cpp
    command/command_host.cpp command/command_process.cpp command/invocation.cpp
    command/placeholders.cpp command/port.cpp command/report_reader.cpp
    export/optuna.cpp export/rows.cpp export/tensorboard.cpp
    file/algorithm_settings.cpp file/setting.cpp file/setting_yaml.cpp file/space_settings.cpp
    file/study_file.cpp file/study_settings.cpp
    report/report.cpp ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp
    run/diagnosis.cpp run/interrupt.cpp run/live_attempt.cpp run/runner.cpp
    store/checkpoint_files.cpp store/checkpoint_vault.cpp store/database.cpp store/driver_lock.cpp
    store/history.cpp store/reading.cpp store/rows.cpp store/setup.cpp store/stop_requests.cpp
    store/store.cpp store/timeline.cpp
    view/board.cpp view/board_view.cpp view/display.cpp view/node_view.cpp view/progress.cpp
    view/study_view.cpp view/table.cpp view/terminal.cpp
  ON corral_trainers
  USES PkgConfig::corral_re2 PkgConfig::corral_sqlite PkgConfig::corral_xxhash PkgConfig::corral_yaml)

set_source_files_properties(cli/command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS CORRAL_VERSION="${PROJECT_VERSION}")
set_source_files_properties(doctor.cpp PROPERTIES COMPILE_DEFINITIONS CORRAL_NCCL_PATH="${CORRAL_NCCL}")
