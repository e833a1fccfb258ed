#pragma once

#include <cuda_runtime_api.h>

#include "model/devices.h"

/// What the files of the stand-in CUDA runtime share.

namespace stand_in {

/// What cudaGetLastError gives to the calling thread.
cudaError_t& last_error();

/// Throws CudaError if the machine's driver is too old for this runtime, and then starts CUDA.
void start_runtime();

/// Runs the body of a runtime call, and turns a CudaError into its status.
template <class Body>
cudaError_t runtime_call(const Body& body) {
  try {
    start_runtime();
    body();
    return cudaSuccess;
  } catch (const CudaError& error) {
    return last_error() = error.code;
  }
}

/// For the calls that open a context on the current GPU if there is none, as most do.
template <class Body>
cudaError_t context_call(const Body& body) {
  return runtime_call([&] {
    context_on(current_ordinal());
    body();
  });
}

}  // namespace stand_in
