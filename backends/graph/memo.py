"""Remembers what recording an operation gave, since a function is recorded again at each step.

Only pure functions of their arguments are remembered, so the user's own code still runs each time.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
K = TypeVar("K", bound="Keyed")
T = TypeVar("T")

_MOST_BYTES = 1 << 23
_BYTES_OF_RESULT = 1 << 10
# Not floats or booleans: 1 == 1.0 == True and 0.0 == -0.0, and each records something else.
_OWN_KEYS = frozenset({int, str, type(None), type(...)})

_results: dict[Hashable, Any] = {}
_charged = 0


class Keyed:
    """An immutable value. Two with equal keys can stand for each other."""

    memo_key: Hashable


class _NoKeyError(Exception):
    """An argument may change in place, as an array can."""


def remembered(function: F) -> F:
    """`function`, which must be pure and give an immutable result."""

    @functools.wraps(function)
    def recall(*args: Any, **options: Any) -> Any:
        try:
            key = _keys((*args, *options.values()), (function, *options))
        except _NoKeyError:
            key = None
        if key is None:  # out here, so that its own errors come alone
            return function(*args, **options)
        if (result := _results.get(key)) is None:
            charge(_BYTES_OF_RESULT)
            result = _results[key] = function(*args, **options)
        return result

    return cast(F, recall)


def remembered_operator(function: Callable[[K, Any], T]) -> Callable[[K, Any], T]:
    """As `remembered`, and quicker for the commonest operations: x * y and x * 2."""
    general = remembered(function)

    def recall(x: K, y: Any) -> T:
        kind = type(y)
        if kind is type(x):
            key: tuple[object, ...] = function, x.memo_key, y.memo_key
        elif (kind is float or kind is int) and y:
            key = function, x.memo_key, kind, y
        else:
            return general(x, y)
        result: T | None = _results.get(key)
        if result is None:
            charge(_BYTES_OF_RESULT)
            result = _results[key] = function(x, y)
        return result

    return recall


def charge(size: int) -> None:
    """Count bytes that results may keep alive, and forget all results once there are too many."""
    global _charged
    _charged += size
    if _charged > _MOST_BYTES:
        _results.clear()
        _charged = 0


def _keys(values: Iterable[Any], label: object) -> Hashable:
    keys = [label]
    for value in values:
        if isinstance(value, Keyed):
            keys.append(value.memo_key)
        elif (kind := type(value)) in _OWN_KEYS:
            keys.append(value)
        elif kind is float or kind is bool:
            keys.append((kind, value or repr(value)))
        elif kind is tuple or kind is list:
            keys.append(_keys(value, kind))
        elif kind is slice:
            keys.append(_keys((value.start, value.stop, value.step), kind))
        elif isinstance(value, np.dtype | np.number):
            keys.append((kind, value.str if isinstance(value, np.dtype) else value.tobytes()))
        else:
            raise _NoKeyError
    return tuple(keys)


class RememberingNamespace:
    """A namespace of pure functions, each of them `remembered`."""

    def __init__(self, namespace: ModuleType) -> None:
        self._namespace = namespace

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._namespace, name)
        value = remembered(value) if isinstance(value, FunctionType) else value
        setattr(self, name, value)
        return value
