"""The types in a file's JSON header, checked once so that no later code meets a wrong one."""

from dataclasses import dataclass
from typing import Any

# Each Residual layer takes two levels.
_DEEPEST = 100
_WORDS = {
    int: "a whole number from 0 to 2⁶⁴ − 1",
    float: "a number",
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


@dataclass(frozen=True)
class _Each:
    """An object with any keys, whose values have one form."""

    form: Any


# A form is a type, [the form of each item], {key: form}, or a tuple of choices.
# A key that ends in "?" may be absent. Keys that are not listed are for their readers to check.
_NULL = type(None)
_LAYER: dict[str, Any] = {
    "layer": str,
    "bias?": bool,
    "columns?": (_NULL, [int]),
    "settings?": dict,
}
_LAYER["layers?"] = [_LAYER]
_NETWORK = {"kind": str, "dtype": str, "n_in": int, "layers": [_LAYER]}
_MODELS = {
    "Group": {"networks": _Each(_NETWORK), "parameters": [str]},
    "MLP": _NETWORK,
    "Sequential": _NETWORK,
}
_COUNTERS = {
    "seed": int,
    "step": int,
    "epoch": int,
    "schedules": _Each(int),
    "optimizers": _Each(str),
}
_FIT = {
    "identity": {"facts": dict, "origin": dict},
    "history": {
        "loss": [float],
        "validation_loss": [float],
        "best_epoch": (_NULL, int),
        "device": str,
        "seconds": float,
    },
    "position": {"batches": int, "loss": float, "weight": float},
    "best": (_NULL, _COUNTERS),
}
_NUMBER = {
    "source": int,
    "part?": str,
    "center?": float,
    "scale?": float,
    "fill?": float,
    "has_gaps?": bool,
    "knots?": [float],
    "common?": [float],
}
_RECORD = {
    "first_rate": float,
    "rate": float,
    "loss_curve": [float],
    "validation_scores": [float],
    "rows_seen": int,
    "stalled": int,
}
_ESTIMATOR = {
    "classifies": bool,
    "parameters": dict,
    "preparation": {
        "names": (_NULL, [str]),
        "kinds": [str],
        "numbers": [_NUMBER],
        "categories": [[(int, [(_NULL, str)])]],
    },
    "record": (_NULL, _RECORD),
    "design": dict,
    "epochs": int,
}
_CLASSIFICATION = {"classes": [{"values": list, "dtype": str}], "temperature": float}
_REGRESSION = {
    "center": [float],
    "scale": [float],
    "quantiles": [float],
    "poisson": bool,
    "shifts?": (_NULL, [float]),
}


def check(header: Any) -> None:
    _check_depth(header)
    _require(header, {"model": {"kind": str}, "fit?": _FIT, "estimator?": _ESTIMATOR}, "header")
    if header["model"]["kind"] == "Ensemble":
        member = {"model": _NETWORK, "training": _COUNTERS, "precision": str}
        _require(header, {"members": [member]}, "header")
    else:
        model = _MODELS.get(header["model"]["kind"], dict)
        _require(header, {"model": model, "training": _COUNTERS, "precision": str}, "header")
    history = header.get("fit", {}).get("history")
    if history and history["best_epoch"] not in (None, *range(len(history["validation_loss"]))):
        raise ValueError("its best epoch is not among its epochs")
    if estimator := header.get("estimator"):
        task = _CLASSIFICATION if estimator["classifies"] else _REGRESSION
        _require(estimator, {"task": task}, "header.estimator")


def _check_depth(header: Any) -> None:
    level = [header]
    for _ in range(_DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise ValueError("its header is nested too deep")


def _require(value: Any, form: Any, place: str) -> None:
    choices = form if isinstance(form, tuple) else (form,)
    form = next((each for each in choices if _is(value, _type_of(each))), None)
    if form is None:
        wanted = " or ".join(_WORDS[_type_of(each)] for each in choices)
        found = _WORDS[type(value)] if isinstance(value, list | dict) else f"{value!r:.40}"
        raise TypeError(f"{place} must be {wanted}, not {found}")
    if isinstance(form, list):
        for position, item in enumerate(value):
            _require(item, form[0], f"{place}[{position}]")
    elif isinstance(form, _Each):
        for key, item in value.items():
            _require(item, form.form, f"{place}[{key!r:.40}]")
    elif isinstance(form, dict):
        for listed, inner in form.items():
            if (key := listed.removesuffix("?")) in value or key == listed:
                _require(value[key], inner, f"{place}.{key}")


def _type_of(form: Any) -> type:
    return form if isinstance(form, type) else list if isinstance(form, list) else dict


def _is(value: Any, kind: type) -> bool:
    if type(value) is int:
        return (kind is int and 0 <= value < 2**64) or (kind is float and abs(value) < 2**64)
    return type(value) is kind
