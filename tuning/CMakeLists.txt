corral_layer(tuning
  SOURCES
    packing/crowd_search.cpp packing/packing.cpp packing/size_model.cpp
    plan/attempt_state.cpp plan/checkpoint_ledger.cpp plan/early_failures.cpp plan/extension.cpp
    plan/from_study.cpp plan/objective.cpp plan/permit.cpp plan/ranking.cpp
    plan/gpu_suspects.cpp plan/plan.cpp plan/steering.cpp plan/stop_rules.cpp plan/time_limits.cpp
    plan/trial_queue.cpp plan/trial_record.cpp
    policy/asha.cpp policy/median.cpp policy/mutation.cpp policy/pbt.cpp policy/policy.cpp
    policy/replay.cpp policy/scored_only.cpp
    search/acquisition.cpp search/axes.cpp search/config_source.cpp search/domain.cpp search/gaussian_process.cpp
    search/gp.cpp search/gp_space.cpp search/grid.cpp search/importance.cpp search/parego.cpp
    search/parzen.cpp search/score_warp.cpp
    search/search.cpp search/sobol.cpp search/tpe.cpp
  ON corral_actors)

# Eigen is very slow unless it is optimised.
set_source_files_properties(search/gaussian_process.cpp PROPERTIES COMPILE_OPTIONS -O2)

# TPE spends its time in these loops, which -O2 leaves scalar.
set_source_files_properties(search/parzen.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
