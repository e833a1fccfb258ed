"""Writes a changed config's hyperparameters into restored state, without knowing who holds them.

Each plain value is seen three times: as the donor built it, as the donor saved it, and as this
trial built it. Where the two built ones are equal, the config has no say, and the saved one stays.
"""

import itertools
import math
import numbers
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict

from .codec import SCALARS
from .libraries import is_dense_tensor
from .parts import Address, Context, Part, label_of

MOST_ITEMS = 1000
"""A longer list or a larger tensor holds data, not hyperparameters."""

Path = tuple[Any, ...]
Change = tuple[Path, Any]


class Built(TypedDict):
    """What a trial's set-up built. It holds only built-in types, since checkpoints keep it."""

    config: dict[str, Any]
    """By dotted keys."""
    identity: list[int]
    """The trial's id and seed, which differ between trials without being parameters."""
    settings: dict[Address, Any]
    """A snapshot for each part."""


def snapshots(parts: Iterable[Part]) -> dict[Address, Any]:
    """Leaves out the parts in a long container, and those with nothing plain."""
    parts = list(parts)
    siblings = Counter(part.address[:-1] for part in parts)
    crowded = {address for address, count in siblings.items() if count > MOST_ITEMS}
    found = {
        part.address: _snapshot(part)
        for part in parts
        if part.holds_settings
        or not any(part.address[:end] in crowded for end in range(len(part.address)))
    }
    return {address: value for address, value in found.items() if value is not None}


def _snapshot(part: Part) -> Any:
    """The part's plain values, in dicts and lists.

    A tensor becomes a tuple of its one element or of its checksum, and anything else Ellipsis.
    """

    def plain(value: Any, is_root: bool = False) -> Any:
        if type(value) in SCALARS:
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if part.context.part_of(value) is not None and not is_root:
            return ...
        if is_dense_tensor(value) and 0 < value.numel() <= MOST_ITEMS:
            return _summary(value)
        if isinstance(value, dict) and (len(value) <= MOST_ITEMS or part.holds_settings):
            return {key: plain(item) for key, item in value.items() if type(key) in SCALARS}
        if isinstance(value, list | tuple | deque) and len(value) <= MOST_ITEMS:
            return [plain(item) for item in value]
        return ...

    try:
        return plain(part.settings(), is_root=True)
    except RecursionError:
        return ...


def _summary(tensor: Any) -> Any:
    try:
        values = tensor.detach().flatten().tolist()
    except RuntimeError:  # A dtype that PyTorch can only store.
        return ...
    return (values[0] if len(values) == 1 else str(zlib.crc32(repr(values).encode())),)


def retune(context: Context, parts: Sequence[Part], donor: Built, own: Built) -> None:
    """Call it when the donor's state has been loaded into `parts`."""
    mutation = _Mutation(donor, own)
    if not mutation.keys:
        return
    plans = []
    for part in parts:
        if part.address in donor["settings"] and part.address in own["settings"]:
            built, fresh = donor["settings"][part.address], own["settings"][part.address]
            planner = _Planner(mutation, part.holds_settings)
            plans.append((part, list(planner.changes((), built, _snapshot(part), fresh))))
            if planner.kept:
                labels = ", ".join(label_of(part.address + path) for path in planner.kept[:3])
                context.warn(
                    f"a change of {', '.join(mutation.keys)} may not have taken: the saved value "
                    f"of {labels} was kept, as corral cannot tell what it should be now; set it "
                    "from trial.config after track()"
                )
    updaters = [part.rate_updater() for part in parts if hasattr(part, "rate_updater")]
    for part, changes in plans:
        if changes:
            settings = part.settings()
            for path, value in changes:
                settings = _with(settings, path, value)
            part.adopt(settings)
    for update in updaters:
        update()


def _with(holder: Any, path: Path, value: Any) -> Any:
    """`holder`, changed in place where it can be."""
    if not path:
        if is_dense_tensor(holder):
            holder.detach().fill_(value)
            return holder
        keeps_type = isinstance(value, dict | list) and isinstance(holder, dict | list | tuple)
        return type(holder)(value) if keeps_type else value
    step, item = path[0], _with(holder[path[0]], path[1:], value)
    if isinstance(holder, tuple):
        items = [*holder[:step], item, *holder[step + 1 :]]
        return getattr(holder, "_make", type(holder))(items)
    holder[step] = item
    return holder


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _same(a: Any, b: Any) -> bool:
    """A number in a float32 tensor has lost digits."""
    if _is_number(a) and _is_number(b) and float in (type(a), type(b)):
        return math.isclose(a, b, rel_tol=1e-6) or (math.isnan(a) and math.isnan(b))
    return bool(a == b)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in SCALARS


def _unboxed(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) else value


class _Mutation:
    """How the config differs from the donor's."""

    def __init__(self, donor: Built, own: Built) -> None:
        old, new = donor["config"], own["config"]
        self.keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
        self._pairs: list[tuple[Any, Any]] = [(old.get(key), new.get(key)) for key in self.keys]
        for before, after in self._pairs[:]:
            if isinstance(before, list) and isinstance(after, list):
                self._pairs += zip(before, after, strict=False)
        self._identities = list(zip(donor["identity"], own["identity"], strict=True))

    def explains(self, built: Any, fresh: Any) -> bool:
        """Whether a value is a changed parameter, or in proportion to one or two of them."""
        if any(_same(built, old) and _same(fresh, new) for old, new in self._pairs):
            return True
        if not (_is_number(built) and _is_number(fresh) and built):
            return False
        pairs = [pair for pair in self._pairs if all(map(_is_number, pair)) and all(pair)]
        ratios = [ratio for old, new in pairs for ratio in (new / old, old / new)]
        ratios += [a * b for a, b in itertools.combinations(ratios, 2)]
        return any(_same(fresh / built, ratio) for ratio in ratios)

    def is_identity(self, built: Any, fresh: Any) -> bool:
        return type(built) is int and (built, fresh) in self._identities

    def successor(self, value: Any) -> Any:
        """The new value of the one changed parameter that had this value, or None."""
        found = {new for old, new in self._pairs if type(old) is float and _same(old, value)}
        return found.pop() if len(found) == 1 else None


class _Planner:
    """Compares the three snapshots of one part."""

    def __init__(self, mutation: _Mutation, holds_settings: bool) -> None:
        self._mutation = mutation
        self._holds_settings = holds_settings
        self.kept: list[Path] = []
        """The values that the config seems to have a say in, and that cannot be changed."""

    def changes(self, path: Path, built: Any, saved: Any, fresh: Any) -> Iterator[Change]:
        kinds = {type(built), type(saved), type(fresh)}
        if kinds == {dict} and (built.keys() == fresh.keys() or not _is_plain([built, fresh])):
            yield from self._in_dict(path, built, saved, fresh)
        elif kinds == {list} and len(built) == len(fresh):
            for index, values in enumerate(zip(built, saved, fresh, strict=False)):
                yield from self.changes((*path, index), *values)
        elif type(...) not in kinds:
            yield from self._in_value(path, built, saved, fresh)

    def _in_dict(self, path: Path, built: Any, saved: Any, fresh: Any) -> Iterator[Change]:
        for key in saved:
            if key in built and key in fresh:
                values = built[key], saved[key], fresh[key]
                if key == "param_groups" and all(map(_are_groups, values)):
                    defaults = built.get("defaults", {}), fresh.get("defaults", {})
                    yield from self._in_groups((*path, key), *values, defaults)
                else:
                    yield from self.changes((*path, key), *values)

    def _in_value(self, path: Path, *values: Any) -> Iterator[Change]:
        is_tensor = isinstance(values[1], tuple)
        built, saved, fresh = map(_unboxed, values)
        if _same(built, fresh) or _same(saved, fresh):
            return
        is_explained = self._mutation.explains(built, fresh)
        if not is_explained and self._mutation.is_identity(built, fresh):
            return
        # A tensor or a container may differ by chance, as weights and shuffled indexes do.
        is_setting = self._holds_settings and not is_tensor
        if _same(saved, built):
            if (is_setting or is_explained) and _is_plain(fresh):
                yield path, fresh
            else:
                self.kept.append(path)
        elif type(saved) is float and _is_number(built) and _is_number(fresh) and built:
            if is_explained or "_last_lr" in path:
                yield path, saved * fresh / built
            elif is_setting:
                self.kept.append(path)
        elif is_setting or is_explained:
            self.kept.append(path)

    def _in_groups(
        self, path: Path, built: Any, saved: Any, fresh: Any, defaults: tuple[Any, Any]
    ) -> Iterator[Change]:
        """An optimizer's parameter groups, whose rates a scheduler or the loop has changed."""
        for index, group in enumerate(saved):
            if index < min(len(built), len(fresh)):
                yield from self._in_group((*path, index), built[index], group, fresh[index])
            else:
                yield from self._in_late_group((*path, index), group, *defaults)

    def _in_group(self, path: Path, built: Any, saved: Any, fresh: Any) -> Iterator[Change]:
        # During a warm-up, only `initial_lr` has the rate that the trial asked for.
        base = "initial_lr" if "initial_lr" in built and "initial_lr" in fresh else "lr"
        old, new, rate = (_unboxed(x) for x in (built.get(base), fresh.get(base), saved.get("lr")))
        is_scaled = all(map(_is_number, (old, new, rate))) and old and not _same(old, new)
        for key, value in saved.items():
            is_rate = key == "lr" or (key == "initial_lr" and base == "lr")
            if is_rate and key in built and _same(_unboxed(value), _unboxed(built[key])):
                if not _same(_unboxed(built[key]), _unboxed(fresh[key])):
                    yield (*path, key), _unboxed(fresh[key])
            elif is_rate and is_scaled:
                yield (*path, key), _unboxed(value) * new / old
            elif is_rate and base == "lr" and _same(old, new):
                if key == "lr" and (successor := self._mutation.successor(rate)) is not None:
                    yield (*path, key), successor
            elif key in built and key in fresh and not (is_rate and _same(old, new)):
                yield from self.changes((*path, key), built[key], value, fresh[key])

    def _in_late_group(self, path: Path, saved: Any, built: Any, fresh: Any) -> Iterator[Change]:
        """Nobody has built it under the new config. `built` and `fresh` are the defaults."""
        for key, value in saved.items():
            default = "lr" if key == "initial_lr" else key
            is_changed = default in built and built[default] != fresh.get(default)
            if is_changed and value == built[default]:
                yield (*path, key), _unboxed(fresh[default])
            elif (successor := self._mutation.successor(_unboxed(value))) is not None:
                yield (*path, key), successor
            elif is_changed:
                self.kept.append((*path, key))


def _are_groups(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(group, dict) for group in value)
