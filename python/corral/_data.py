"""Copies a DataLoader, and gives the copy one rank's share of the data.

A loader refuses to have its sampler set once it is built, so parts are replaced through `vars`.
"""

import copy
import inspect
from collections.abc import Callable, Iterator, Sized
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    IterDataPipe,
    RandomSampler,
    SequentialSampler,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ._distributed import of_rank_0
from ._loader_seeds import SeededTasks
from ._shares import PassSeeds, SamplerShard, Shard, Share, StreamShard, chain_of, generators_of

_NOT_PASSED_ON = {"dataset", "shuffle", "batch_sampler", "pin_memory_device"}


def sharded(
    loader: Any, share: Share, trial_seed: int, number: int, iteration: Callable[[], int]
) -> Any:
    """Returns a copy of `loader` that yields one rank's share. `loader` is left as it is.

    `number` distinguishes this loader from the trial's others, so that each has its own order.
    """
    _check_kind(loader)
    result = copy.copy(loader)
    vars(result)["_iterator"] = None  # The original keeps its persistent workers.
    repeater = _repeater_of(result)
    if repeater is not None:
        vars(result)["batch_sampler"] = repeater.sampler
    _check_unsplit(result)

    seeds = PassSeeds(_seed_of(result, trial_seed, number), iteration, repeater is not None)
    _replace_parts(result, _shared_out(result, share, seeds))
    if any(map(_is_foreign_iterator, vars(result).values())):
        return _rebuilt(result)
    _seed_workers(result, share.rank, seeds)

    if repeater is not None:
        repeater.sampler = result.batch_sampler
        vars(result)["batch_sampler"] = repeater
    for name, value in list(vars(result).items()):
        if isinstance(value, _BaseDataLoaderIter):  # A subclass started this on all the data.
            vars(result)[name] = DataLoader.__iter__(result)
    return result


def _check_kind(loader: Any) -> None:
    name = type(loader).__name__
    if not isinstance(loader, DataLoader):
        raise TypeError(
            f"shard() takes a DataLoader, and was given a {name}; if that wraps one, shard the "
            "inner one, and otherwise split it by trial.rank and trial.world_size"
        )
    if any(isinstance(value, DataLoader) for value in vars(loader).values()):
        raise TypeError(
            f"shard() cannot split a {name}, which wraps another DataLoader; "
            "shard the inner one, and wrap that"
        )


def _check_unsplit(loader: Any) -> None:
    """Raises TypeError if the loader already splits its data among the ranks.

    A plain DistributedSampler passes, since `_shard_of` replaces it.
    """
    parts = chain_of(loader.batch_sampler) + chain_of(loader.sampler)
    if _batches_plainly(loader) and type(loader.sampler) is DistributedSampler:
        parts = []
    splitters = [x for x in parts if hasattr(x, "num_replicas") or type(x) in (Shard, SamplerShard)]
    if isinstance(loader.dataset, StreamShard | IterDataPipe):
        splitters = [loader.dataset]
    if splitters:
        raise TypeError(
            f"shard() was given a loader whose {type(splitters[0]).__name__} splits the data among "
            "the ranks by itself; use that loader as it is"
        )


def _batches_plainly(loader: Any) -> bool:
    """Whether the loader's `sampler` alone decides the order, with no batch sampler of its own."""
    batches = loader.batch_sampler
    return batches is None or (type(batches) is BatchSampler and batches.sampler is loader.sampler)


def _repeater_of(loader: Any) -> Any:
    """A copy of the wrapper by which a subclass repeats its batches for ever, if it has one.

    timm's MultiEpochsDataLoader does that, to keep its workers from one epoch to the next.
    """
    wrapper = loader.batch_sampler
    is_endless = hasattr(wrapper, "sampler") and not isinstance(wrapper, Sized)
    has_own_passes = type(loader).__iter__ is not DataLoader.__iter__
    return copy.copy(wrapper) if is_endless and has_own_passes else None


def _seed_of(loader: Any, trial_seed: int, number: int) -> str:
    generators = generators_of(loader.batch_sampler) + generators_of(loader)
    if not generators:
        return f"{trial_seed}/{number}"
    # Scripts often give each rank's generator its own seed, but all shares must use one order.
    return of_rank_0(f"loader {number}", f"generator {generators[0].initial_seed()}/{number}")


def _shared_out(loader: Any, share: Share, seeds: PassSeeds) -> dict[str, Any]:
    """The parts that give the loader its share, by the names of those that they replace."""
    if isinstance(loader.dataset, IterableDataset):
        if share.ranks == 1 and not loader.persistent_workers:
            return {}
        return {"dataset": StreamShard(loader.dataset, share, loader.batch_size or 1)}
    batches = loader.batch_sampler
    if not _batches_plainly(loader):
        return {"batch_sampler": SamplerShard(batches, share, seeds)}
    sampler = _shard_of(loader.sampler, share, seeds)
    if batches is None:
        return {"sampler": sampler}
    batches = BatchSampler(sampler, batches.batch_size, batches.drop_last)
    return {"sampler": sampler, "batch_sampler": batches}


def _shard_of(sampler: Any, share: Share, seeds: PassSeeds) -> Shard | SamplerShard:
    kind: Any = type(sampler)
    if kind is DistributedSampler:
        return Shard(len(sampler.dataset), sampler.shuffle, share, seeds)
    is_permutation = kind is RandomSampler and not sampler.replacement and not sampler._num_samples
    if is_permutation or kind is SequentialSampler:
        return Shard(len(sampler), is_permutation, share, seeds)
    return SamplerShard(sampler, share, seeds)


def _replace_parts(loader: Any, parts: dict[str, Any]) -> None:
    """Sets these attributes, and any others under which a subclass holds the same objects."""
    successors = {id(getattr(loader, name)): part for name, part in parts.items()}
    for name, value in list(vars(loader).items()):
        if name != "dataset":  # A plain list may serve as both data set and sampler.
            vars(loader)[name] = successors.get(id(value), value)
    vars(loader).update(parts)


def _seed_workers(loader: Any, rank: int, seeds: PassSeeds) -> None:
    """Seeds the workers for each pass, unless PyTorch's global generator already does."""
    keeps_workers = loader.persistent_workers or seeds.runs_ahead
    if keeps_workers or loader.generator is not None or isinstance(loader.dataset, StreamShard):
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        tasks = SeededTasks(getattr(loader, name), loader, rank, seeds)
        vars(loader).update({name: tasks, "generator": tasks.generator})


def _is_foreign_iterator(attribute: Any) -> bool:
    """Whether a subclass made this iterator itself, which only its constructor can redo."""
    return isinstance(attribute, Iterator) and not isinstance(attribute, _BaseDataLoaderIter)


def _rebuilt(loader: Any) -> Any:
    """Builds a new loader of the same class, with the same sampler, options and attributes."""
    names = inspect.signature(DataLoader.__init__).parameters.keys() - _NOT_PASSED_ON
    options = {name: getattr(loader, name) for name in names if hasattr(loader, name)}
    try:
        if not isinstance(loader.sampler, Shard | SamplerShard):
            raise TypeError("it has a batch sampler or an iterable data set")
        result = type(loader)(loader.dataset, **options)
    except TypeError as error:
        raise TypeError(
            f"shard() cannot copy a {type(loader).__name__}, which keeps an iterator, or build "
            f"another ({error}); make that iterator in its __iter__"
        ) from None
    for name in vars(loader).keys() - vars(DataLoader(range(0))).keys():
        if not isinstance(vars(loader)[name], Iterator):
            vars(result)[name] = vars(loader)[name]
    return result
