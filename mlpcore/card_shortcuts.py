"""Calls on a card that skip the full path, which takes longer than a small call does."""

from collections.abc import Callable
from typing import Any

from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import Array, Place
from mlpcore.store import Shortcut, Store


class _ByKind(dict[type, Shortcut]):
    def __call__(self, x: Any) -> Any:
        shortcut = self.get(type(x))
        return shortcut(x) if shortcut else None


def install(
    store: Store, place: Place, run: Callable[[Array], Array], example: Array, most_rows: int
) -> None:
    """For matrices like `example`, beside those for other libraries. Hold the store's lock."""
    form, card = (example.shape[1:], example.dtype), dispatch.card_of(example)
    library = dispatch.place_of(example)

    def through_the_host(x: Array) -> Array:
        with place.current():
            place.fill(copy := place.xp.empty(x.shape, dtype=x.dtype), x)
            return dispatch.to_host(run(copy))

    def through_dlpack(x: Array) -> Array:
        with place.current():
            return library.xp.from_dlpack(run(place.put(x)))

    call = run if library.is_card else through_dlpack if card else through_the_host

    def shortcut(x: Any) -> Any:
        if (x.shape[1:], x.dtype) != form or x.shape[0] > most_rows:
            return None
        is_plain = dispatch.card_of(x) == card and not getattr(x, "requires_grad", False)
        return call(x) if is_plain and x.shape[0] else None

    others = store.shortcut if isinstance(store.shortcut, _ByKind) else {}
    store.shortcut = _ByKind({**others, type(example): shortcut})
