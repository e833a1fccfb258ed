# A file that includes LibTorch takes 10 to 30 seconds to compile and longer to lint. So they are
# compiled as one, and include single operators rather than torch/torch.h.
corral_layer(torch
  SOURCES
    augmenter.cpp batch_maker.cpp cpu_collective.cpp data_parallel.cpp generators.cpp hogwild.cpp loader.cpp
    optimizer_state.cpp optimizers.cpp staging.cpp tensors.cpp torch_trial.cpp transfer.cpp
  ON corral_trainers corral_data corral::libtorch)

if(CORRAL_TORCH_CUDA)
  target_sources(corral_torch PRIVATE gpu.cpp nccl_collective.cpp)
  target_include_directories(corral_torch SYSTEM PRIVATE ${CORRAL_CUDA_INCLUDE_DIRS})
endif()
target_compile_definitions(corral_torch PUBLIC CORRAL_WITH_CUDA=$<BOOL:${CORRAL_TORCH_CUDA}>)
set_target_properties(corral_torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
