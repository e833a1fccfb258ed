corral_layer(study
  SOURCES
    doctor.cpp dry_run.cpp json.cpp python_program.cpp study.cpp validation.cpp warnings.cpp
    cli/command_line.cpp cli/commands.cpp
    command/command_host.cpp command/command_process.cpp command/invocation.cpp
    command/placeholders.cpp command/port.cpp command/report_reader.cpp
    file/algorithm_settings.cpp file/setting.cpp file/setting_yaml.cpp file/space_settings.cpp
    file/study_file.cpp file/study_settings.cpp
    run/diagnosis.cpp run/interrupt.cpp run/live_attempt.cpp run/runner.cpp
    store/checkpoint_files.cpp store/checkpoint_vault.cpp store/database.cpp store/driver_lock.cpp
    store/reading.cpp store/rows.cpp store/setup.cpp store/store.cpp
    view/node_view.cpp view/progress.cpp view/study_view.cpp view/table.cpp
  ON corral_trainers
  USES PkgConfig::corral_re2 PkgConfig::corral_sqlite PkgConfig::corral_xxhash PkgConfig::corral_yaml)

set_source_files_properties(cli/command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS CORRAL_VERSION="${PROJECT_VERSION}")
if(CORRAL_TORCH_CUDA)
  set_source_files_properties(doctor.cpp PROPERTIES
    COMPILE_DEFINITIONS CORRAL_NCCL_PATH="${CORRAL_NCCL}")
endif()
