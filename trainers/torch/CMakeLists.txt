# File formats need no LibTorch, and are kept from its headers, which bring another version of fmt.
corral_layer(tensor_files SOURCES idx.cpp safetensors.cpp ON corral_runtime USES PkgConfig::corral_zlib)

# A file that includes LibTorch takes 10 to 30 seconds to compile and longer to lint. So there are
# few, and they include single operators rather than torch/torch.h.
corral_layer(torch
  SOURCES
    cpu_collective.cpp data_parallel.cpp loader.cpp optimizer_state.cpp tensors.cpp torch_trial.cpp
  ON corral_trainers corral::libtorch
  USES corral_tensor_files)

if(CORRAL_TORCH_CUDA)
  target_sources(corral_torch PRIVATE nccl_collective.cpp)
  target_include_directories(corral_torch SYSTEM PRIVATE ${CORRAL_CUDA_INCLUDE_DIRS})
  target_compile_definitions(corral_torch PRIVATE CORRAL_WITH_NCCL)
endif()
