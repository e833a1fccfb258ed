corral_layer(study
  SOURCES
    command_line.cpp commands.cpp doctor.cpp dry_run.cpp interrupt.cpp json.cpp live_attempt.cpp
    runner.cpp validation.cpp warnings.cpp
    file/setting.cpp file/setting_yaml.cpp file/study_file.cpp
    store/checkpoint_writer.cpp store/database.cpp store/store.cpp
    view/node_view.cpp view/progress.cpp view/study_view.cpp view/table.cpp
  ON corral_trainers
  USES PkgConfig::corral_sqlite PkgConfig::corral_xxhash PkgConfig::corral_yaml)

set_source_files_properties(command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS CORRAL_VERSION="${PROJECT_VERSION}")
if(CORRAL_TORCH_CUDA)
  set_source_files_properties(doctor.cpp PROPERTIES
    COMPILE_DEFINITIONS CORRAL_NCCL_PATH="${CORRAL_NCCL}")
endif()
