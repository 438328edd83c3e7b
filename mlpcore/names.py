"""Choosing by name, and checking plain settings."""

import difflib
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TypeVar

T = TypeVar("T")


def choose(kind: str, name: object, choices: Mapping[str, T]) -> T:
    if isinstance(name, str) and name in choices:
        return choices[name]
    nearest = difflib.get_close_matches(str(name).lower(), list(choices), 1, cutoff=0.55)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"unknown {kind} {name!r}.{hint} The choices are: {', '.join(choices)}")


def dtype_name(dtype: object) -> str:
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    return choose(
        "dtype", "float64" if dtype is float else name, {n: n for n in ("float32", "float64")}
    )


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be {limits}, not {value}")
    return int(value)


def real_number(name: str, value: object, least: float = 0, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not least <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be at least {least} and {limit}, not {value}")
    return float(value)


def positive_number(name: str, value: object) -> float:
    if not (number := real_number(name, value)):
        raise ValueError(f"{name} must be above 0")
    return number
