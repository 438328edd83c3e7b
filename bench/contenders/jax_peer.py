"""JAX: `jit` for a call or a step, `lax.scan` for an epoch, with donated buffers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Run, repeated_calls, single_steps
from mlpcore.bench.problem import LEARNING_RATE, Array, Layer, Problem, Weights

Tree = dict[str, Any]

# We wait for every result, so handing the work to another thread would only add latency.
jax.config.update("jax_cpu_enable_async_dispatch", False)

_PRODUCTS = {"full": "highest", "tf32": "tensorfloat32", "bf16": "BF16_BF16_F32"}
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda z: z,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    # jax.nn.gelu's exact form goes through erfc, which is slower.
    "gelu": lambda z: 0.5 * z * (1 + jax.lax.erf(z * 0.5**0.5)),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
    "softplus": jax.nn.softplus,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "sin": jnp.sin,
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
}


class _State(NamedTuple):
    parameters: Tree
    statistics: Tree
    means: Tree
    squares: Tree
    step: Any


def configure(hardware: Hardware) -> None:
    is_default = hardware.precision == "full" and not hardware.is_gpu
    products = None if is_default else _PRODUCTS[hardware.precision]
    jax.config.update("jax_default_matmul_precision", products)
    device = jax.devices("gpu")[hardware.card] if hardware.is_gpu else jax.devices("cpu")[0]
    jax.config.update("jax_default_device", device)


def prepare(problem: Problem, hardware: Hardware) -> Job:
    configure(hardware)
    jax.config.update("jax_enable_x64", problem.workload.dtype == "float64")
    network = Network(problem, hardware.is_gpu)
    run = {"inference": network.inference, "training": network.training, "steps": network.steps}
    return Job(run[problem.case.mode](), network.weights, units=problem.case.steps)


def shuffler(rows: int, on_gpu: bool, count: int = 1) -> Callable[[], Any]:
    """Gives `count` new orders of the rows. On the CPU, NumPy shuffles much faster than JAX."""
    rng = np.random.default_rng(0)
    if not on_gpu:
        return lambda: np.array([rng.permutation(rows) for _ in range(count)], np.int32)
    each = jax.vmap(lambda key: jax.random.permutation(key, rows))
    orders = jax.jit(lambda seed: each(jax.random.split(jax.random.key(seed), count)))
    return lambda: orders(int(rng.integers(2**31)))


class Network:
    def __init__(self, problem: Problem, on_gpu: bool) -> None:
        self.problem, self.on_gpu = problem, on_gpu
        # Matrices are kept as (in, out), as JAX's own libraries keep them.
        given = {key: jnp.array(value.T) for key, value in problem.weights.items()}
        statistics = {key: given.pop(key) for key in list(given) if "running" in key}
        means, squares = (jax.tree.map(jnp.zeros_like, given) for _ in range(2))
        self.state = _State(given, statistics, means, squares, jnp.zeros((), jnp.float32))

    def weights(self) -> Weights:
        state = self.state.parameters | self.state.statistics
        return {key: np.array(value).T for key, value in state.items()}

    def inference(self) -> Run:
        # Captured weights are constants: XLA folds them, and a call has one argument to check.
        weights = self.state.parameters | self.state.statistics
        forward = jax.jit(lambda x: _forward(self.problem.layers, weights, x, False)[0])
        call = forward if self.on_gpu else lambda x: np.asarray(forward(x))
        return repeated_calls(call, self._put(self.problem.x), jax.block_until_ready)

    def epoch(self, state: _State, x: Any, labels: Any, order: Any) -> Any:
        layers = self.problem.layers
        return jax.lax.scan(lambda s, rows: _step(layers, s, x[rows], labels[rows]), state, order)

    def training(self) -> Run:
        case = self.problem.case
        compiled = jax.jit(self.epoch, donate_argnums=0)
        x, labels = jnp.asarray(self.problem.x), jnp.asarray(self.problem.labels)
        shuffle = shuffler(len(x), self.on_gpu)

        def run(epochs: int) -> None:
            for _ in range(epochs):
                self.state, _ = compiled(self.state, x, labels, shuffle().reshape(-1, case.rows))
            jax.block_until_ready(self.state)

        return run

    def steps(self) -> Run:
        layers = self.problem.layers
        update = jax.jit(partial(_step, layers), donate_argnums=0)
        forward = jax.jit(lambda p, statistics, x: _forward(layers, p | statistics, x, False)[0])

        def step(x: Any, labels: Any) -> None:
            self.state, _ = update(self.state, x, labels)

        def call(row: Any) -> Any:
            output = forward(self.state.parameters, self.state.statistics, row)
            return output if self.on_gpu else np.asarray(output)

        batches = [[self._put(array) for array in batch] for batch in self.problem.batches]
        return single_steps(step, call, batches, jax.block_until_ready)

    def _put(self, array: Array) -> Any:
        return jnp.asarray(array) if self.on_gpu else array


def _forward(layers: Sequence[Layer], weights: Tree, h: Any, training: bool) -> tuple[Any, Tree]:
    """The output, and in training the batch's statistics."""
    seen: Tree = {}
    for layer in layers:
        if layer.kind in _ACTIVATIONS:
            h = _ACTIVATIONS[layer.kind](h)
            continue
        weight, bias = weights[layer.key("weight")], weights.get(layer.key("bias"))
        if layer.kind == "linear":
            h = h @ weight + bias
        elif layer.kind == "rms":
            h = h * jax.lax.rsqrt(jnp.mean(h * h, axis=1, keepdims=True) + layer.epsilon) * weight
        elif layer.kind == "layer":
            h = jax.nn.standardize(h, axis=1, epsilon=layer.epsilon) * weight + bias
        else:
            keys = layer.key("running_mean"), layer.key("running_var")
            if training:
                seen |= dict(zip(keys, (h.mean(axis=0), h.var(axis=0)), strict=True))
            mean, variance = (seen[key] if training else weights[key] for key in keys)
            h = (h - mean) * (jax.lax.rsqrt(variance + layer.epsilon) * weight) + bias
    return h, seen


def _step(layers: Sequence[Layer], state: _State, x: Any, labels: Any) -> tuple[_State, Any]:
    def loss_of(parameters: Tree) -> tuple[Any, Tree]:
        logits, seen = _forward(layers, parameters, x, True)
        chosen = jax.nn.one_hot(labels, logits.shape[1]) * jax.nn.log_softmax(logits)
        return -chosen.sum() / len(labels), seen

    (loss, seen), gradients = jax.value_and_grad(loss_of, has_aux=True)(state.parameters)
    count = state.step + 1
    parameters, means, squares = adam(
        state.parameters, state.means, state.squares, gradients, count
    )
    statistics = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, state.statistics, seen)
    return _State(parameters, statistics, means, squares, count), loss


def adam(
    parameters: Tree, means: Tree, squares: Tree, gradients: Tree, count: Any
) -> tuple[Tree, Tree, Tree]:
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
    rate, unbias = LEARNING_RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
    parameters = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v * unbias) + 1e-8),
        parameters,
        means,
        squares,
    )
    return parameters, means, squares
