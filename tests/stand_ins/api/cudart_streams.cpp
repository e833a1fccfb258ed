// The CUDA runtime: streams and events.

#include "api/cudart.h"
#include "model/timeline.h"

using namespace stand_in;

namespace {

/// Unfinished work is no error, so it is not left for cudaGetLastError.
cudaError_t status_of_query(cudaError_t status, bool has_ended) {
  return status == cudaSuccess && !has_ended ? cudaErrorNotReady : status;
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return context_call([&] {
    *least = 0;
    *greatest = -5;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int priority) {
  return context_call([&] { *stream = new CUstream_st{current_ordinal(), priority}; });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithPriority(stream, 0, 0);
}

/// The stream is kept, since its accesses may still race with later ones.
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = is_default(stream) ? 0 : stream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return context_call([&] {
    if (!is_dry_pass()) Timeline::get().synchronize(stream);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return context_call([] { Timeline::get().synchronize_device(current_ordinal()); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  bool has_ended = false;
  const cudaError_t status = context_call([&] { has_ended = Timeline::get().query(stream); });
  return status_of_query(status, has_ended);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return context_call([&] {
    require(event != nullptr, cudaErrorInvalidResourceHandle);
    Timeline::get().wait_for(*event, stream);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return context_call([&] {
    Timeline::get().begin(stream);
    function(argument);
  });
}

// No stream is ever capturing, since beginning a capture is a gap.

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return context_call([&] { *status = cudaStreamCaptureStatusNone; });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, std::size_t*) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return context_call([&] {
    *event = new CUevent_st{current_ordinal(), (flags & unsigned{cudaEventDisableTiming}) == 0};
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

// Races between processes are not modelled, so another process's event has always ended.

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return context_call([&] {
    require(event != nullptr && !event->timed, cudaErrorInvalidResourceHandle);
    *handle = {};
  });
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t) {
  return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return context_call([&] {
    require(event != nullptr && event->ordinal == ordinal_of(stream),
            cudaErrorInvalidResourceHandle);
    Timeline::get().record(*event, stream);
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool has_ended = false;
  const cudaError_t status = runtime_call([&] {
    context_on(event->ordinal);
    has_ended = Timeline::get().query(*event);
  });
  return status_of_query(status, has_ended);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&] {
    context_on(event->ordinal);
    Timeline::get().synchronize(*event);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call([&] {
    require(start->timed && end->timed, cudaErrorInvalidResourceHandle);
    *milliseconds = static_cast<float>(1000 * (end->recorded_at_s - start->recorded_at_s));
  });
}
