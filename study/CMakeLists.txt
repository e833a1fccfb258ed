# The module that caps a command's GPU memory goes into the program as text.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kinds/command/sitecustomize.py)
file(READ kinds/command/sitecustomize.py module)
file(CONFIGURE OUTPUT generated_sitecustomize.cpp @ONLY CONTENT [[
#include "study/kinds/command/memory_cap.h"
const std::string_view corral::detail::kSiteCustomize = R"python(@module@)python";
]])

corral_layer(study
  SOURCES
    interrupt.cpp
    kinds/command_kind.cpp kinds/native_kind.cpp kinds/python_kind.cpp kinds/trial_kind.cpp
    kinds/command/command_host.cpp kinds/command/command_process.cpp kinds/command/config_file.cpp
    kinds/command/event_files.cpp kinds/command/file_copy.cpp kinds/command/invocation.cpp
    kinds/command/memory_cap.cpp ${CMAKE_CURRENT_BINARY_DIR}/generated_sitecustomize.cpp
    kinds/command/placeholders.cpp kinds/command/port.cpp kinds/command/report_reader.cpp
    kinds/command/reporter.cpp kinds/command/save_finder.cpp kinds/command/save_path.cpp
    kinds/command/save_watcher.cpp kinds/command/words.cpp
    run/cluster_executor.cpp run/diagnosis.cpp run/dry_run.cpp run/folder_claim.cpp
    run/live_attempt.cpp run/machine_checks.cpp run/run_study.cpp run/runner.cpp run/search_worker.cpp
    run/steering_check.cpp
    spec/algorithm_settings.cpp spec/keys.cpp spec/objective_keys.cpp spec/setting.cpp spec/setting_yaml.cpp spec/space_settings.cpp
    spec/study_file.cpp spec/study_keys.cpp spec/validation.cpp spec/warnings.cpp
    store/analysis.cpp store/atomic_folder.cpp store/checkpoint_files.cpp store/checkpoint_store.cpp store/database.cpp store/driver_lock.cpp
    store/history.cpp store/reading.cpp store/rows.cpp store/schema.cpp store/setup.cpp store/stop_requests.cpp
    store/steer_requests.cpp store/store.cpp store/study_folder.cpp store/timeline.cpp
  ON corral_trainers
  USES PkgConfig::corral_re2 PkgConfig::corral_sqlite PkgConfig::corral_xxhash PkgConfig::corral_yaml)
