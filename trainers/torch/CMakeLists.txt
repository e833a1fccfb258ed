# A file that includes LibTorch takes 10 to 30 seconds to compile and longer to lint. So there are
# few, they include single operators rather than torch/torch.h, and file formats stay out of them.
corral_layer(torch
  SOURCES
    idx.cpp safetensors.cpp
    cpu_collective.cpp data_parallel.cpp loader.cpp optimizer_state.cpp tensors.cpp torch_trial.cpp
  ON corral_trainers corral::libtorch
  USES PkgConfig::corral_zlib)


if(CORRAL_TORCH_CUDA)
  target_sources(corral_torch PRIVATE nccl_collective.cpp)
  target_include_directories(corral_torch SYSTEM PRIVATE ${CORRAL_CUDA_INCLUDE_DIRS})
  target_compile_definitions(corral_torch PRIVATE CORRAL_WITH_NCCL)
endif()
