#pragma once

#include <driver_types.h>

#include <vector>

#include "model/context_table.h"
#include "model/machine.h"

/// The GPUs as one process sees them: which are visible, which is current, and where the process
/// has a context. The runtime and the driver library share this state, as the real ones do.

namespace stand_in {

/// What the model throws, and the libraries return as a status. For the errors that are played,
/// the runtime's numbers and the driver's are the same.
struct CudaError {
  cudaError_t code;
};

inline void require(bool holds, cudaError_t otherwise) {
  if (!holds) throw CudaError{otherwise};
}

/// The real runtime's words for the error, if it is one that is played.
const char* describe(cudaError_t error);

cudaComputeMode compute_mode_of(const Gpu& gpu);

/// Starts CUDA, which reads the machine and CUDA_VISIBLE_DEVICES once for the process's life.
/// Gives the GPUs by ordinal. Throws if there are none, or if the start came before a fork.
const std::vector<Gpu>& visible_gpus();

/// Whether CUDA has been started in this very process, and has found a GPU.
bool has_started();

const Gpu& gpu_at(int ordinal);

/// The calling thread's ordinal. Every thread begins at 0.
int& current_ordinal();

/// This process's context on the GPU, which is opened on first use. Throws if the GPU is lost.
ContextRow& context_on(int ordinal);
bool has_context_on(int ordinal);

/// If LibTorch is loaded, gives its CUDA operators their CPU twins. Only the first call acts.
void load_operators();

/// While it is set, launches, copies and fills by the calling thread do nothing. See operators/.
bool& is_dry_pass();

}  // namespace stand_in
