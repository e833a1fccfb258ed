# The headers in this folder are what the layers above may include. Each subfolder may include them,
# and the subfolders that are listed before it.
corral_layer(actors
  SOURCES
    protocol/messages.cpp
    peer/endpoint.cpp peer/head_link.cpp peer/outbound.cpp peer/outbox.cpp peer/socket_set.cpp
    node/buffer_pool.cpp node/claim_files.cpp node/gpu_check.cpp node/gpu_lock.cpp
    node/gpu_watch.cpp node/node.cpp node/peer_listener.cpp node/run_queue.cpp
    head/agents.cpp head/buffers.cpp head/head.cpp head/promises.cpp head/ref_counts.cpp
    head/reservations.cpp head/supervisor.cpp
    slurm/agent.cpp slurm/allocation.cpp slurm/job.cpp
    api/cluster.cpp api/future.cpp api/handle.cpp api/rank.cpp api/reference.cpp api/reply.cpp
    api/service.cpp api/sharing.cpp api/this_actor.cpp api/untyped.cpp api/worker.cpp
  ON corral_scheduler
  USES PkgConfig::corral_xxhash)
