"""Turns Python values into the core's payloads, and back.

A payload has a header, a pickle, the large buffers that the pickle leaves out, and the references
that it names. Buffers are copied once, into shared memory, and the receiver maps them.
"""

import io
import pickle
import sys
import threading
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._pickling import Pickler

Parts = tuple[str, bytes, list[memoryview], list[_core.Ref]]

PLAIN_TYPES = frozenset({int, float, bool, str, bytes, type(None)})


class _Current(threading.local):
    """What this thread is packing or unpacking. Reductions reach the payload through it."""

    refs: list[_core.Ref] | None = None
    buffers: list[memoryview] | None = None


_current = _Current()


def pack(
    cluster: _core.Cluster, value: Any, header: str = "", plain: bool = False
) -> _core.Payload:
    """`plain` promises that the value holds only built-in containers and PLAIN_TYPES."""
    if plain or type(value) in PLAIN_TYPES:
        return cluster.pack(header, pickle.dumps(value, 5), [], [])
    stream = io.BytesIO()
    arrays: list[pickle.PickleBuffer] = []
    pickler = _ValuePickler(stream, protocol=5, buffer_callback=arrays.append)
    pickler.storages = []
    outer, _current.refs = _current.refs, []
    try:
        pickler.dump(value)
        # The arrays' buffers are taken from the front, and the tensors' from the back.
        buffers = [*(array.raw() for array in arrays), *reversed(pickler.storages)]
        return cluster.pack(header, stream.getvalue(), buffers, _current.refs)
    finally:
        _current.refs = outer


def load(parts: Parts) -> Any:
    _, pickled, buffers, refs = parts
    if not buffers and not refs:
        return pickle.loads(pickled)
    outer = _current.refs, _current.buffers
    _current.refs, _current.buffers = refs, buffers
    try:
        return pickle.loads(pickled, buffers=_read_only(buffers))
    finally:
        _current.refs, _current.buffers = outer


def _read_only(buffers: list[memoryview]) -> Iterator[memoryview]:
    return (buffer.toreadonly() for buffer in buffers)


def _attach(ref: _core.Ref) -> int:
    """References travel beside the pickle, so that the head can count them."""
    assert _current.refs is not None
    _current.refs.append(ref)
    return len(_current.refs) - 1


def require_packing(what: str) -> None:
    if _current.refs is None:
        raise pickle.PicklingError(
            f"{what} can be sent only by corral: as an argument, as a result, or in corral.put()"
        )


def _attached_ref(number: int) -> _core.Ref:
    assert _current.refs is not None
    return _current.refs[number]


def _storage_buffer(number: int) -> memoryview:
    assert _current.buffers is not None
    return _current.buffers[-1 - number]


def new_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    return error


class _ValuePickler(Pickler):
    storages: list[Any]
    _tensors: Any = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _core.Ref:
            return _attached_ref, (_attach(value),)
        if kind is _core.Payload:
            return _core.Payload, value.contents()
        # Pickle would call the class with `args`, which an __init__ of its own need not accept.
        reduce: object = kind.__reduce__
        if isinstance(value, BaseException) and reduce is BaseException.__reduce__:
            if hasattr(kind.__init__, "__code__"):
                return new_exception, (kind, value.args), vars(value)
        elif kind.__module__ in ("torch", "torch.storage") and "torch" in sys.modules:
            reduction = self._tensor_reducer().reduce(value)
            if reduction is not NotImplemented:
                return reduction
        return super().reducer_override(value)

    def _tensor_reducer(self) -> Any:
        if self._tensors is None:
            from .tensors import TensorReducer

            storages = self.storages

            def add_buffer(buffer: Any) -> int:
                storages.append(buffer)
                return len(storages) - 1

            self._tensors = TensorReducer(add_buffer, _storage_buffer)
        return self._tensors
