"""DistributedDataParallel, with the settings that suit a trial."""

from typing import Any

from torch.nn.parallel import DistributedDataParallel


class _Alone(DistributedDataParallel):
    """For a trial's only rank. It exchanges nothing, unless a hook is to be run on the buckets."""

    def __init__(self, model: Any, **options: Any) -> None:
        # These change only what is exchanged, and a static graph's first pass must exchange.
        alone = {"init_sync": False, "broadcast_buffers": False, "static_graph": False}
        super().__init__(model, **options | alone)
        self.require_backward_grad_sync = bool(self._comm_hooks)

    def register_comm_hook(self, state: object, hook: Any) -> None:
        super().register_comm_hook(state, hook)
        self.require_backward_grad_sync = True


def wrap(model: Any, device: str, world_size: int, options: dict[str, Any]) -> Any:
    is_alone = world_size == 1 and not options.keys() & {"process_group", "device_mesh"}
    # With views, gradients lie in the buckets, and are not copied back after the exchange.
    options = {"gradient_as_bucket_view": not is_alone} | options
    wrapper = _Alone if is_alone else DistributedDataParallel
    wrapped = wrapper(model.to(device), device_ids=None if device == "cpu" else [device], **options)
    # Or it would wait for the GPU at every hundredth step, to time that for its log.
    wrapped._set_ddp_runtime_logging_sample_rate(2**31 - 1)
    return wrapped
