"""Tensors between actors, and groups of ranks. On the stand-in node they are on its GPUs."""

import os

import pytest
import torch
import torch.distributed as dist
from support import ON_STAND_IN

import corral

ON_A_GPU = "cuda" if ON_STAND_IN else "cpu"


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with corral.init(**({"devices": range(4)} if ON_STAND_IN else {"simulate": 4})):
        yield


@corral.remote
class Probe:
    def call(self, function, *arguments):
        return function(*arguments)


def device():
    return corral.get_runtime_context().device


def test_tensors_keep_their_types_strides_and_sharing_and_are_mapped():
    whole = torch.arange(1 << 20, dtype=torch.float32)
    sent = {
        "whole": whole,
        "view": whole.view(1024, -1).T,
        "slice": whole[5:8],
        "half": torch.ones(3, dtype=torch.bfloat16),
        "empty": torch.empty(0, 2),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "sparse": torch.eye(3).to_sparse(),
    }
    ref = corral.put(sent)
    got = corral.get(Probe.remote().call.remote(dict, ref))
    for name, tensor in sent.items():
        torch.testing.assert_close(got[name], tensor, check_stride=name != "sparse")
        assert type(got[name]) is type(tensor) and got[name].requires_grad == tensor.requires_grad
    assert got["view"].data_ptr() == got["whole"].data_ptr()
    assert got["slice"].untyped_storage().nbytes() == 12

    mapped = corral.get(ref)["whole"]
    assert not mapped.untyped_storage().resizable(), "it is no copy of PyTorch's own"
    mapped += 1
    assert corral.get(ref)["whole"][0] == 0


def test_a_gpu_tensor_arrives_on_the_receivers_own_gpu_or_on_the_cpu():
    group = Probe.options(num_gpus=1, ranks=2).remote()
    single, without = Probe.options(num_gpus=1).remote(), Probe.remote()
    made = group[1].call.remote(
        lambda: {"w": torch.nn.Linear(3, 3, device=device()).weight.detach().fill_(2)}
    )

    def described(state):
        return str(state["w"].device), state["w"].sum().item()

    places = corral.get([each.call.remote(described, made) for each in (*group, single, without)])
    expected = ["cuda:0", "cuda:1", "cuda:0", "cpu"] if ON_STAND_IN else ["cpu"] * 4
    assert places == [(place, 18) for place in expected]
    assert described(corral.get(made)) == ("cpu", 18)


@corral.remote(num_gpus=1, ranks=4, max_restarts=1, max_task_retries=1)
class Trainer:
    def __init__(self):
        dist.init_process_group("nccl")  # As a script for torchrun would.
        torch.manual_seed(0)
        self.model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Linear(1, 1, bias=False).to(ON_A_GPU)
        )

    def gradient(self):
        self.model.zero_grad()
        self.model(torch.full([1], float(os.environ["RANK"]), device=ON_A_GPU)).backward()
        return self.model.module.weight.grad.item()

    def only_rank_1_fails(self):
        if dist.get_rank() == 1:
            raise KeyError("rank 1")
        dist.recv(torch.zeros(1), 1)


def test_a_group_trains_data_parallel_and_restarts_as_one():
    group = Trainer.remote()
    assert corral.get(group.gradient.remote()) == [1.5] * 4
    corral.kill(group, no_restart=False)
    assert corral.get(group.gradient.remote()) == [1.5] * 4
    with pytest.raises(KeyError, match="rank 1"):
        corral.get(group.only_rank_1_fails.remote())
    corral.kill(group)
