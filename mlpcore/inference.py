"""Running a recorded network on users' arrays."""

from collections.abc import Callable, Iterator

import numpy as np

from mlpcore import card_shortcuts
from mlpcore.architecture import ROWS, Architecture
from mlpcore.backends import dispatch, programs
from mlpcore.backends.cpu import results
from mlpcore.backends.cpu.program import MOST_ROWS
from mlpcore.backends.dispatch import CPU, Array, Place
from mlpcore.backends.graph import primitives as prim
from mlpcore.backends.graph.gradients import gradients, tangent
from mlpcore.backends.graph.nodes import Graph
from mlpcore.ids import check_ids
from mlpcore.inputs import converted
from mlpcore.native import NativeForward
from mlpcore.placement import GPU_CALL_WORK, Placement
from mlpcore.store import Store

# Rows go through in pieces of about this many values a layer, so memory does not grow with them.
_HOST_PIECE, _CARD_PIECE = 1 << 20, 1 << 26
# On up to this many values, choosing a device and pieces takes longer than converting them.
_SMALL_CALL = 1 << 14


def pieces(
    rows: int, architecture: Architecture, place: Place, most: int = MOST_ROWS
) -> Iterator[slice]:
    size = min(most, _piece_rows(architecture, place))
    return (slice(start, min(rows, start + size)) for start in range(0, rows, size))


def _piece_rows(architecture: Architecture, place: Place) -> int:
    if place is CPU:
        return max(256, _HOST_PIECE // architecture.widest)
    # A card's pieces are large, so values inside a layer count too: all of an ensemble is one.
    return max(256, _CARD_PIECE // architecture.widest_inside)


def forward(architecture: Architecture, store: Store, placement: Placement, x: Array) -> Array:
    """The output for a matrix `x`: on its card if it has one, else on the host."""
    rows, dtype, card = x.shape[0], architecture.dtype, dispatch.card_of(x)
    if card is None and rows * architecture.n_in <= _SMALL_CALL:
        x = converted(x, CPU, dtype)
        if (y := store.shortcut(x)) is not None:
            return y
    card_rows = GPU_CALL_WORK // architecture.row_work
    place = placement.choose(x, large=rows > card_rows)
    embeds = architecture.parts[0].kind == "Embedding"
    most = MOST_ROWS
    where = place if card == place.name else CPU
    given = x
    if where is not CPU:
        x = place.put(x)  # JAX would copy a slice
    with store.lock:
        weights = store.at(place)
        if is_native := place is CPU and placement.compiled:
            limit = card_rows if placement.place is None else MOST_ROWS
            native = weights.bound(
                "forward",
                lambda: NativeForward(architecture, placement.precision, weights.arrays, limit),
                architecture,
            )
            ready = native.ready(rows, store.version)
            most, run = ready.most_rows, ready.call
            if not embeds:
                native.install(store, is_home=weights is store.home)
        else:
            run = _row_function(architecture, store, place, placement.compiled)
            # Under "auto", the size of each host array chooses its device.
            is_settled = where is not CPU or (type(x) is np.ndarray and place is placement.place)
            if place.is_card and is_settled and x.dtype == dtype and not embeds:
                card_shortcuts.install(store, place, run, given, _piece_rows(architecture, place))

    def checked(piece: slice) -> Array:
        part = converted(x[piece, :], place, dtype)
        if embeds:
            check_ids(architecture, part, piece.start)
        return part

    parts = list(pieces(rows, architecture, place, most))
    if len(parts) == 1:
        return run(checked(parts[0]))
    with where.current():
        empty = results.empty if where is CPU else where.xp.empty
        result = empty((rows, architecture.n_out), dtype=dtype)
        for piece in parts:
            if is_native:
                ready.fill(result[piece, :], checked(piece))
            else:
                result[piece, :] = where.put(run(checked(piece)))
    return result


def _row_function(
    architecture: Architecture, store: Store, place: Place, compiled: programs.Compiled
) -> Callable[[Array], Array]:
    """For the weights as they are now."""
    weights, version = store.at(place), store.version

    def make() -> Callable[[Array, int], Array]:
        return programs.row_function(architecture.forward, place, compiled, weights.arrays, ROWS)

    run = weights.bound(("rows", compiled), make, architecture)
    return lambda x: run(x, version)


def _in_own_library(architecture: Architecture, x: Array) -> tuple[Place, Array]:
    place = dispatch.place_of(x)
    if place is CPU:
        x = converted(x, CPU, architecture.dtype)
    else:
        with place.current():
            x = place.xp.astype(x, getattr(place.xp, architecture.dtype), copy=False)
    check_ids(architecture, x)
    return place, x


def eager(architecture: Architecture, store: Store, x: Array) -> Array:
    place, x = _in_own_library(architecture, x)
    with store.lock:
        run = _row_function(architecture, store, place, compiled=False)
    return run(x)


def activations(architecture: Architecture, store: Store, x: Array, key: int | None) -> list[Array]:
    """Each layer's output; with a `key`, as a training step would see it."""
    place, x = _in_own_library(architecture, x)
    key_node = None if key is None else prim.constant(key, "uint32")
    outputs = architecture.apply(architecture.input(), key_node).outputs
    graph = Graph({f"output {position}": output for position, output in enumerate(outputs)})
    arrays = store.at(place).arrays | {"x": x}
    frame = programs.Interpreted(graph, place).bind(arrays, {ROWS: x.shape[0]})
    frame.run()
    return [frame.arrays[name] for name in graph]


def jacobian(architecture: Architecture, store: Store, placement: Placement, x: Array) -> Array:
    """(rows, out, in), by one pass for each output or for each input, whichever are fewer."""
    n_in, n_out, dtype = architecture.n_in, architecture.n_out, architecture.dtype
    rows, passes = x.shape[0], min(n_in, n_out)
    place = placement.choose(x, large=rows * passes * architecture.row_work > GPU_CALL_WORK)

    def build() -> programs.Program:
        source, y = architecture.input(), architecture.forward["y"]
        direction = prim.input_("direction", (1, passes), dtype)
        if n_out <= n_in:
            (slope,) = gradients(y, [source], direction)
        else:
            slope = tangent(y, source, direction)
        return programs.build(
            Graph(slope=slope), place, placement.compiled, frozenset(weights.arrays)
        )

    with store.lock:
        weights = store.at(place)
        program = weights.bound("jacobian", build, architecture)
    xp, directions = place.xp, place.put(np.eye(passes, dtype=dtype)[:, None, :])
    with place.current():
        result = xp.empty((rows, n_out, n_in), dtype=dtype)
        for piece in pieces(rows, architecture, place, max(64, _HOST_PIECE // (n_in * n_out))):
            part = converted(x[piece, :], place, dtype)
            check_ids(architecture, part, piece.start)
            slopes = xp.empty((passes, part.shape[0], max(n_in, n_out)), dtype=dtype)
            arrays = {"x": part, "direction": directions, "slope": slopes}
            program.bind(weights.arrays | arrays, {ROWS: part.shape[0]}).run(passes)
            result[piece] = xp.permute_dims(slopes, (1, 0, 2) if n_out <= n_in else (1, 2, 0))
    return result
