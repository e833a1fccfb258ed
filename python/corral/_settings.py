"""Converts the value of a study's key to the text that a study file would have for it."""

import datetime
import enum
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from . import _core
from ._other_tools import remedy_for

_KEYS_WITH_CONFIG_VALUES = ("space", "initial", "policy", "add", "config")

# These characters are escaped, since YAML refuses some of them and reads others as line ends.
# Higher ones stay as they are, because JSON escapes them as surrogate pairs, which YAML does not
# have.
_ESCAPED = re.compile("[\x7f-\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Unstorable(Exception):
    """A value that a study cannot hold. `path` has the keys of the dicts that lead to it."""

    def __init__(self, path: tuple[str, ...], problem: str, value: Any = None) -> None:
        super().__init__(f"{'.'.join(path)}: {problem}" if path else problem)
        self.value = value


def to_yaml(key: str, value: Any) -> str:
    """The value as YAML text.

    Raises InvalidInput if it cannot be stored, or would reach a trial as something else.
    """
    for_config = key.partition(".")[0] in _KEYS_WITH_CONFIG_VALUES
    try:
        text = json.dumps(_plain(value, (), for_config), ensure_ascii=False)
    except RecursionError:
        raise _core.InvalidInput(f"{key}: it contains itself, or is nested too deep") from None
    except _Unstorable as error:
        raise _core.InvalidInput(f"{key}: {remedy_for(error.value, key) or error}") from None
    except (TypeError, ValueError) as error:
        raise _core.InvalidInput(f"{key}: {error}") from None
    return _ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _plain(value: Any, path: tuple[str, ...], for_config: bool) -> Any:
    """The value in JSON's types. The C++ study reader checks the range of integers."""
    if for_config and isinstance(value, enum.Enum):
        raise _Unstorable(
            path,
            f"{value!r} would not reach the trial as an enum; "
            "give its .name or .value, and look that up in the trial",
        )
    if isinstance(value, float) and not math.isfinite(value):
        raise _Unstorable(
            path,
            f"{value} is not finite, and a study holds only finite numbers; "
            + (
                f"give the text '{value}', and call float() on it" if for_config else "leave it out"
            ),
        )
    if isinstance(value, str) and _SURROGATE.search(value):
        raise _Unstorable(path, f"{value!r} is not valid Unicode; use a name for it")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {
            _key(key, path, for_config): _plain(item, (*path, str(key)), for_config)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [_plain(item, path, for_config) for item in value]
    return _plain(_converted(value, path), path, for_config)


def _key(key: Any, path: tuple[str, ...], for_config: bool) -> Any:
    if for_config and not isinstance(key, str):
        raise _Unstorable(
            path,
            f"the key {key!r} is not text, and a config's keys are; "
            f"write {str(key)!r}, or use a list of pairs",
        )
    return _plain(key, path, for_config)


def _converted(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    # NumPy gives its finest dates as bare counts of nanoseconds, and a long double as itself.
    is_date = getattr(getattr(value, "dtype", None), "kind", None) == "M"
    if hasattr(value, "tolist") and not isinstance(value, type) and not is_date:
        converted = value.tolist()
        if type(converted) is not type(value):
            return converted
    raise _Unstorable(
        path,
        f"{value!r} cannot be stored; a study holds numbers, text, lists and dicts, "
        "so use a name for it and look that up in the trial",
        value,
    )
