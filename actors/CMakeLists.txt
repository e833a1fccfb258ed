corral_layer(actors
  SOURCES
    cluster.cpp future.cpp handle.cpp protocol.cpp rank.cpp reference.cpp reply.cpp service.cpp
    this_actor.cpp worker.cpp
    slurm/agent.cpp slurm/allocation.cpp slurm/job.cpp
    head/agents.cpp head/buffer_pool.cpp head/buffers.cpp head/gpu_check.cpp head/gpu_lock.cpp
    head/gpu_watch.cpp head/head.cpp head/node.cpp head/ref_counts.cpp head/supervisor.cpp
    peer/endpoint.cpp peer/head_link.cpp peer/outbound.cpp peer/switchboard.cpp
  ON corral_scheduler)
