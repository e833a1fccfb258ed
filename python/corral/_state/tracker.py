"""All that one rank of a trial tracks, from `track` to its checkpoints and back."""

import json
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .. import _core
from . import generators, legacy, retuning, tracking
from .codec import Decoder, Entry, encode
from .libraries import is_scheduler
from .parts import Part
from .registry import Registry
from .replicas import Replicas
from .retuning import Built
from .safetensors import Upload

_RECORD = "corral-generators"
"""Each rank's entry for its generators, and for what else is not under a tracked name."""

_LAYOUT = 2


def flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


class Tracker:
    """Seeds the rank's generators when it is made. `config` is the dict that the trial sees."""

    def __init__(self, native: _core.Trial, config: dict[str, Any]) -> None:
        self._native = native
        self._registry = Registry(self._warn)
        self._registry.add({"": config})  # Wherever it is kept, a restore leaves it as it is.
        self._built = self._built_of(())
        self._pickled_built: bytes | None = None
        self._calls = 1
        self._is_closing = False
        self.names: set[str] = set()
        self.replicas = Replicas()

        self._restored: dict[str, Any] | None = None
        """The record of the checkpoint that is being restored, until the first report."""
        native.track(self._save_record, self._load_record)
        record: dict[str, Any] = self._restored or {}
        # A clone's set-up draws what its donor's did, such as the same validation split.
        self._set_up_seed: int = record.get("seed", native.seed)
        self.data_seed: int = record.get("data", native.seed >> 33)
        self.loaders = 0
        """How many `shard` has made. Each is seeded by its number."""
        self._set_up_calls = generators.SetUpCalls()
        self._last_set_up_call: int | None = record.get("set_up_calls")
        generators.seed_all((self._set_up_seed + native.rank) % 2**63)

    def track(self, things: Mapping[str, Any], per_rank: bool) -> None:
        for name in self.names & things.keys():
            raise ValueError(f"{name} is tracked twice; give each thing a name of its own")
        parts = self._registry.add(things)
        self._calls += 1
        for name, thing in things.items():
            tracking.check_trackable(name, thing, self._registry)
            self.replicas.note(thing)
        for part in parts:
            part.check()
        built = self._built["settings"]
        built |= retuning.snapshots(parts)
        self._pickled_built = None
        final_settings = []
        for optimizer, scheduler in self._restored_by_schedulers():
            built[optimizer.address]["param_groups"] = built[scheduler.address]["param_groups"]
            final_settings.append((optimizer, optimizer.settings()))

        loaded: list[Part] = []
        for name, thing in things.items():
            self.names.add(name)
            self._native.track(
                self._saver(name, thing, per_rank), self._loader(name, thing, per_rank, loaded)
            )
        if loaded and self._restored is not None:
            donor = pickle.loads(self._restored["built"])
            retuning.retune(self._registry, list(dict.fromkeys(loaded)), donor, self._built)
        for optimizer, settings in final_settings:
            optimizer.adopt(settings)
        self.note_set_up_call()

    def built(self, things: Any) -> Built:
        """For things that a library saves by itself: a record of them, before it loads them."""
        return self._built_of(Registry(self._warn).add({"": things}))

    def retune(self, name: str, things: Any, donor: Built, own: Built) -> None:
        """For such things, after the library has loaded them."""

        def renamed(built: Built) -> Built:
            settings = {(name, *key[1:]): value for key, value in built["settings"].items()}
            return {**built, "settings": settings}

        registry = Registry(self._warn)
        retuning.retune(registry, registry.add({name: things}), renamed(donor), renamed(own))

    def note_set_up_call(self) -> None:
        """Call it at the end of `track` and `shard`."""
        self._set_up_calls.since_report += 1
        # Layout 1 does not say which call is the last.
        if self._last_set_up_call in (None, self._set_up_calls.since_report):
            self.resume_generators()

    def resume_generators(self) -> None:
        """Does nothing unless the trial is being restored."""
        if self._restored is not None:
            generators.set_states(self._restored, self._native.device is not None)
            self.loaders = self._restored.get("loaders", self.loaders)

    def note_report(self) -> None:
        """Call it before each report. What is tracked after one is not loaded."""
        self._set_up_calls.note_report()
        restored, self._restored = self._restored or {}, None
        if missing := sorted(set(restored.get("names", ())) - self.names):
            self._warn(
                f"the checkpoint has {', '.join(missing)}, which the restored trial has not "
                "tracked again; call track() before the loop, whatever trial.iteration is"
            )

    def close(self) -> None:
        """The next save is of the final state, which need not fit the set-up."""
        self._is_closing = True

    def _warn(self, text: str) -> None:
        if self._native.rank == 0 and not self._is_closing:
            self._native.warn(text)

    def _built_of(self, parts: Iterable[Part]) -> Built:
        return {
            "config": dict(flattened(json.loads(self._native.config))),
            "identity": [self._native.id, self._native.seed >> 33],
            "settings": retuning.snapshots(parts),
        }

    def _restored_by_schedulers(self) -> Iterator[tuple[Part, Part]]:
        """This call's optimizers whose rates an earlier call has restored with their scheduler."""
        for earlier in self._registry.parts() if self._restored is not None else ():
            if is_scheduler(earlier.thing) and earlier.call < self._calls:
                optimizer = self._registry.part_of(earlier.thing.optimizer)
                if optimizer is not None and optimizer.call == self._calls:
                    yield optimizer, earlier

    def _saver(self, name: str, thing: Any, per_rank: bool) -> Callable[[_core.Checkpoint], None]:
        call = self._calls

        def save(checkpoint: _core.Checkpoint) -> None:
            is_stored = per_rank or self._native.rank == 0
            _put(checkpoint, tracking.save(name, thing, per_rank, self._registry, call, is_stored))

        return save

    def _loader(
        self, name: str, thing: Any, per_rank: bool, loaded: list[Part]
    ) -> Callable[[_core.Checkpoint], None]:
        def load(checkpoint: _core.Checkpoint) -> None:
            if (self._restored or {}).get("layout", 1) == 1:
                self._load_layout_1(checkpoint, name, thing)
                return

            def read_ranks() -> list[Callable[[str], memoryview]]:
                return [each.get for each in checkpoint.of_all_ranks()]

            upload = self._uploader(checkpoint, name, thing, per_rank)
            loaded.extend(
                tracking.restore(
                    name, thing, self._registry, checkpoint.get, read_ranks, self._place, upload
                )
            )

        return load

    def _uploader(
        self, checkpoint: _core.Checkpoint, name: str, thing: Any, per_rank: bool
    ) -> Upload | None:
        if self._native.device is None or "torch" not in sys.modules:
            return None
        from .transfer import Restorer

        is_replicated = not per_rank and self.replicas.include(thing)
        return Restorer(is_replicated and _was_tracked_by_all(checkpoint, name)).fill

    def _load_layout_1(self, checkpoint: _core.Checkpoint, name: str, thing: Any) -> None:
        decoder = Decoder(name, checkpoint.get, place=self._place)
        decoder.left_on_host = legacy.copied_in_place(thing)
        state = decoder.load()
        if legacy.has_shards(state) and _is_shared(checkpoint, name):
            raise RuntimeError(
                f"{name} cannot be restored, since the version of corral that saved it kept only "
                "rank 0's shard; the trial must start over"
            )
        legacy.load_state(thing, state)

    def _place(self, saved: str) -> str:
        """Only a rank that has its trial's GPUs to itself may have used several."""
        if self._native.device is None:
            return "cpu"
        if self._native.world_size > 1:
            return f"cuda:{self._native.device}"
        import torch

        return f"cuda:{(torch.device(saved).index or 0) % torch.cuda.device_count()}"

    def _save_record(self, checkpoint: _core.Checkpoint) -> None:
        if not self.names:
            return  # A trial that tracks nothing must be seen to have no state.
        self._pickled_built = self._pickled_built or pickle.dumps(self._built)
        record = generators.get_states(self._native.device is not None) | {
            "layout": _LAYOUT,
            "seed": self._set_up_seed,
            "data": self.data_seed,
            "loaders": self.loaders,
            "set_up_calls": self._set_up_calls.before_loop(self._last_set_up_call),
            "names": sorted(self.names),
            "built": self._pickled_built,
        }
        _put(checkpoint, encode(_RECORD, record, per_rank=True))

    def _load_record(self, checkpoint: _core.Checkpoint) -> None:
        if checkpoint.contains(_RECORD):
            self._restored = record = Decoder(_RECORD, checkpoint.get).load()
            if record.get("layout", 1) > _LAYOUT:
                raise RuntimeError("the checkpoint is from a newer corral; upgrade to restore it")


def _was_tracked_by_all(checkpoint: _core.Checkpoint, name: str) -> bool:
    """What only some ranks track cannot be restored by all together. One rank does not tell."""
    ranks = checkpoint.of_all_ranks()
    return len(ranks) > 1 and all(
        each.contains(_RECORD) and name in Decoder(_RECORD, each.get).load()["names"]
        for each in ranks
    )


def _is_shared(checkpoint: _core.Checkpoint, name: str) -> bool:
    pickles = {bytes(each.get(f"{name}.pickle")) for each in checkpoint.of_all_ranks()}
    return len(pickles) == 1


def _put(checkpoint: _core.Checkpoint, entries: Iterable[Entry]) -> None:
    for entry in entries:
        checkpoint.put(*entry)
