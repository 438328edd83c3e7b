"""Optimizers: immutable descriptions, each with a rule for one array, written against `xp`."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from mlpcore.backends.dispatch import Array, Namespace
from mlpcore.backends.locks import cached_property
from mlpcore.names import positive_number, real_number, whole_number
from mlpcore.schedules import Schedule

Values = Mapping[str, Array]


@dataclass(frozen=True)
class Optimizer:
    """`lr` is a number or a function of the step.

    `clip` bounds the norm of all gradients together. With `average`, the model's weights are a
    moving average, of that decay, of the ones that are trained.
    """

    lr: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    clip: float | None = None
    average: float | None = None

    def __post_init__(self) -> None:
        self.settings  # noqa: B018 - checks them now

    @cached_property
    def settings(self) -> dict[str, float]:
        """The numbers that the rule reads. They are run-time arguments; one left out is off."""
        numbers = {"lr": 0.0 if callable(self.lr) else real_number("lr", self.lr)}
        if real_number("weight_decay", self.weight_decay):
            numbers["weight_decay"] = self.weight_decay
        if self.clip is not None:
            numbers["clip"] = positive_number("clip", self.clip)
        if self.average is not None:
            numbers["average_rate"] = 1 - real_number("average", self.average, 0, 1)
        return numbers | self._own_settings()

    @cached_property
    def structure(self) -> tuple[object, ...]:
        """Equal for optimizers that compile to the same code."""
        return type(self), tuple(self.settings), self.variant

    @property
    def variant(self) -> object:
        """What the rule branches on, apart from which `settings` it has. Checkpoints record it."""
        return None

    def _own_settings(self) -> dict[str, float]:
        return {}

    def slots(self, hidden: bool) -> dict[str, bool]:
        """A weight's state, which starts at zero: True for an array like it, False for a number."""
        raise NotImplementedError

    def update(
        self, xp: Namespace, w: Array, g: Array, state: Values, s: Values, hidden: bool
    ) -> tuple[Array, Values]:
        """The new weight and state. `hidden` marks a Linear matrix other than a network's last."""
        raise NotImplementedError


def _penalized(w: Array, g: Array, s: Values) -> Array:
    return g + s["weight_decay"] * w if "weight_decay" in s else g


def _decayed(w: Array, s: Values) -> Array:
    return w * (1 - s["lr"] * s["weight_decay"]) if "weight_decay" in s else w


def _toward(old: Array, new: Array, rate: Array) -> Array:
    return old + rate * (new - old)


@dataclass(frozen=True)
class SGD(Optimizer):
    """v ← momentum · v + g, then w ← w − lr · v. `weight_decay` is added to the gradient."""

    lr: float | Schedule = 1e-2
    momentum: float = 0.0
    nesterov: bool = False

    @property
    def variant(self) -> bool:
        return self.nesterov

    def _own_settings(self) -> dict[str, float]:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        return {"momentum": self.momentum} if real_number("momentum", self.momentum, 0, 1) else {}

    def slots(self, hidden: bool) -> dict[str, bool]:
        return {"velocity": True} if self.momentum else {}

    def update(
        self, xp: Namespace, w: Array, g: Array, state: Values, s: Values, hidden: bool
    ) -> tuple[Array, Values]:
        g = _penalized(w, g, s)
        if not self.momentum:
            return w - s["lr"] * g, {}
        velocity = s["momentum"] * state["velocity"] + g
        direction = g + s["momentum"] * velocity if self.nesterov else velocity
        return w - s["lr"] * direction, {"velocity": velocity}


@dataclass(frozen=True)
class Adam(Optimizer):
    """w ← w − lr · m̂ / (√v̂ + ε), for averages of g and g². `weight_decay` is added to g."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _own_settings(self) -> dict[str, float]:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be two numbers, not {self.betas!r}")
        first, second = (1 - real_number("each of betas", beta, 0, 1) for beta in self.betas)
        return {"mean_rate": first, "square_rate": second, "eps": real_number("eps", self.eps)}

    def slots(self, hidden: bool) -> dict[str, bool]:
        return {"mean": True, "square": True, "mean_weight": False, "square_weight": False}

    def update(
        self, xp: Namespace, w: Array, g: Array, state: Values, s: Values, hidden: bool
    ) -> tuple[Array, Values]:
        return _adam(xp, w, _penalized(w, g, s), state, s)


def _adam(xp: Namespace, w: Array, g: Array, state: Values, s: Values) -> tuple[Array, Values]:
    # The same averages of the constant 1 are 1 − βᵗ, which correct for the start at zero.
    new = {
        "mean": _toward(state["mean"], g, s["mean_rate"]),
        "square": _toward(state["square"], g * g, s["square_rate"]),
        "mean_weight": _toward(state["mean_weight"], 1, s["mean_rate"]),
        "square_weight": _toward(state["square_weight"], 1, s["square_rate"]),
    }
    root = xp.sqrt(new["square_weight"])
    # Below this floor squares underflow, and a gradient of zero would give 0 / 0.
    eps = xp.maximum(s["eps"] * root, math.sqrt(xp.finfo(w.dtype).smallest_normal))
    size = s["lr"] * root / new["mean_weight"]
    return w - size * (new["mean"] / (xp.sqrt(new["square"]) + eps)), new


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with the weights shrunk by lr · `weight_decay` at each step."""

    _: KW_ONLY
    weight_decay: float = 0.01

    def update(
        self, xp: Namespace, w: Array, g: Array, state: Values, s: Values, hidden: bool
    ) -> tuple[Array, Values]:
        return _adam(xp, _decayed(w, s), g, state, s)


@dataclass(frozen=True)
class Muon(AdamW):
    """Hidden matrices follow their orthogonalized momentum; all other weights follow AdamW.

    The step is scaled by 0.2 √max(rows, columns), to the size of Adam's, so one `lr` serves both.
    """

    _: KW_ONLY
    momentum: float = 0.95
    nesterov: bool = True

    @property
    def variant(self) -> bool:
        return self.nesterov

    def _own_settings(self) -> dict[str, float]:
        return super()._own_settings() | {"momentum": real_number("momentum", self.momentum, 0, 1)}

    def slots(self, hidden: bool) -> dict[str, bool]:
        return {"velocity": True} if hidden else super().slots(hidden)

    def update(
        self, xp: Namespace, w: Array, g: Array, state: Values, s: Values, hidden: bool
    ) -> tuple[Array, Values]:
        if not hidden:
            return super().update(xp, w, g, state, s, hidden)
        velocity = _toward(g, state["velocity"], s["momentum"])
        direction = _toward(g, velocity, s["momentum"]) if self.nesterov else velocity
        size = s["lr"] * (0.2 * math.sqrt(max(w.shape)))
        return _decayed(w, s) - size * orthogonalize(xp, direction), {"velocity": velocity}


def orthogonalize(xp: Namespace, x: Array) -> Array:
    """Bring a matrix's singular values near 1, by five Newton–Schulz steps of the fifth order."""
    x = x * (1 / xp.maximum(xp.sqrt(xp.sum(x * x)), 1e-7))
    wide = x.shape[0] <= x.shape[1]
    for _ in range(5):
        gram = x @ x.T if wide else x.T @ x
        change = -4.775 * gram + 2.0315 * (gram @ gram)
        x = 3.4445 * x + (change @ x if wide else x @ change)
    return x


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS on all rows at once, for `fit`. An epoch is one iteration.

    It keeps `history` pairs of vectors, and stops once no gradient exceeds `tolerance`.
    """

    history: int = 50
    tolerance: float = 1e-10

    def __post_init__(self) -> None:
        whole_number("history", self.history, 1, 1000)
        real_number("tolerance", self.tolerance)


def checked_optimizer(optimizer: Any) -> Optimizer | LBFGS:
    if optimizer is None:
        return _DEFAULT
    if not isinstance(optimizer, Optimizer | LBFGS):
        raise TypeError(
            "optimizer must be an instance of mlpcore's SGD, Adam, AdamW, Muon or LBFGS, "
            f"such as mlpcore.Adam(1e-3), not {optimizer!r:.80}"
        )
    return optimizer


_DEFAULT = Adam()
