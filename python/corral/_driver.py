"""Runs studies from a script or a notebook."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import _core, _script
from ._algorithms import is_algorithm, name_of
from ._callbacks import Callback, listening
from ._other_tools import refuse_foreign_keys
from ._package import PROGRAM, announce_environment
from ._result import Result, parse_result
from ._settings import to_yaml

AnyPath = str | os.PathLike[str]
Devices = str | int | Iterable[int] | None
Source = Callable[..., Any] | AnyPath | None
"""A function, class or other callable that takes the trial; or the path of a study file."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C has stopped the study. `resume(error.result.folder)` continues it."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"to carry on: corral.resume({str(result.folder)!r})")
        self.result = result


def run(
    study: Source = None,
    /,
    *,
    out: AnyPath | None = None,
    simulate: int | None = None,
    topology: AnyPath | None = None,
    devices: Devices = None,
    quiet: bool = False,
    keep_gpus: bool = False,
    min_stay: float | None = None,
    callbacks: Iterable[Callback] = (),
    **keys: Any,
) -> Result:
    """Runs a study, whose `keys` are those of a study file, and blocks until it ends.

    Failed trials are in the result. Raises InvalidInput or Infeasible if the study cannot run, and
    Interrupted after Ctrl-C. `keep_gpus`, and `min_stay` in seconds, are for a node that other runs
    share.
    """
    node = _node(simulate, topology, devices)
    node.share(keep_gpus, min_stay)
    with _described(study, keys, out) as described, listening(callbacks) as start:
        return _finished(_core.run(described, out, node, quiet, start))


def resume(
    folder: AnyPath,
    trainable: Callable[..., Any] | None = None,
    /,
    *,
    retry_failed: bool = False,
    extend: int = 0,
    simulate: int | None = None,
    topology: AnyPath | None = None,
    devices: Devices = None,
    quiet: bool = False,
    keep_gpus: bool = False,
    min_stay: float | None = None,
    callbacks: Iterable[Callback] = (),
    **keys: Any,
) -> Result:
    """Continues the study in `folder`, as `run` does.

    `trainable` and `keys` replace the stored ones. `trials` is the new total. `extend` carries that
    many of the best configs on from their checkpoints, although they have finished.
    """
    node = _node(simulate, topology, devices)
    node.share(keep_gpus, min_stay)
    with _described(trainable, keys, folder) as described, listening(callbacks) as start:
        return _finished(_core.resume(folder, described, retry_failed, extend, node, quiet, start))


def plan(
    study: Source = None,
    /,
    *,
    nodes: int | None = None,
    simulate: int | None = None,
    topology: AnyPath | None = None,
    devices: Devices = None,
    **keys: Any,
) -> dict[str, Any]:
    """Returns what `corral plan --json` prints. `resources` and `trials` alone need no study."""
    node = _node(simulate, topology, devices)
    is_study = study is not None or not keys.keys() <= {"resources", "trials"}
    with _described(study, keys) as described:
        return dict(json.loads(_core.plan(described, is_study, node, nodes)))


def steer(
    folder: AnyPath,
    /,
    *,
    devices: Devices = None,
    add: Mapping[str, Any] | Iterable[Mapping[str, Any]] = (),
    **keys: Any,
) -> list[str]:
    """Changes the study that is running in `folder`, and returns a line for each change.

    `add` is a config to try next, or several. `keys` are limits, such as `trials`; a dict changes
    only the entries that it has. Raises InvalidInput or Infeasible if the study refuses, and then
    nothing has changed.
    """
    configs = [to_yaml("add", config) for config in ([add] if isinstance(add, Mapping) else add)]
    limits: dict[str, Any] = {}
    for key, value in keys.items():
        parts = value if isinstance(value, Mapping) else {}
        limits |= {f"{key}.{part}": each for part, each in parts.items()} or {key: value}
    return _core.steer(folder, _device_list(devices), _overrides(limits), configs)


def load(folder: AnyPath) -> Result:
    """Reads a study's folder, while it runs or afterwards."""
    return parse_result(_core.status(folder))


def _node(simulate: int | None, topology: AnyPath | None, devices: Devices) -> _core.Node:
    announce_environment()
    _core.become_driver(PROGRAM)
    return _core.Node(simulate, topology, _device_list(devices))


def _device_list(devices: Devices) -> str | None:
    if devices is None:
        return None
    return str(devices) if isinstance(devices, str | int) else ",".join(map(str, devices))


def _finished(status: str) -> Result:
    result = parse_result(status)
    if result.state == "interrupted":
        raise Interrupted(result)
    return result


@contextlib.contextmanager
def _described(
    study: Source, keys: Mapping[str, Any], out: AnyPath | None = None
) -> Iterator[_core.Description]:
    """Yields the study as the C++ driver takes it."""
    refuse_foreign_keys(keys)
    own = {key: keys[key] for key in ("search", "policy") if is_algorithm(keys.get(key))}
    objects = {name_of(algorithm): algorithm for algorithm in own.values()}
    keys = {**keys, **{key: name_of(algorithm) for key, algorithm in own.items()}}
    if not callable(study):
        yield _core.Description(study, _overrides(keys), objects)
        return
    with tempfile.TemporaryDirectory(prefix=".corral-", dir=_seen_by_all_nodes(out)) as folder:
        file = Path(folder, "trial.pickle")
        _pickle(study, file)
        yield _core.Description(None, _overrides({"python": file, **keys}), objects)


def _seen_by_all_nodes(out: AnyPath | None) -> Path | None:
    """In a batch job, the nearest folder on the way to the study's. Elsewhere any will do."""
    if not _core.in_batch_job():
        return None
    path = Path(out or ".").absolute()
    nearest = next(folder for folder in (path, *path.parents) if folder.is_dir())
    return nearest if os.access(nearest, os.W_OK) else None


def _pickle(trainable: Callable[..., Any], file: Path) -> None:
    with file.open("wb") as stream:
        try:
            _script.dump(trainable, stream)
        except Exception as error:
            raise _core.InvalidInput(
                f"the trainable cannot be sent to its ranks ({error}); "
                "make such things as locks, open files and connections inside it"
            ) from error


def _overrides(keys: Mapping[str, Any]) -> list[str]:
    return [f"{key}={to_yaml(key, value)}" for key, value in keys.items()]
