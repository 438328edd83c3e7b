"""PyTorch with fused Adam: eager, or through `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.job import Job, Run, repeated_calls, single_steps
from mlpcore.bench.problem import LEARNING_RATE, Array, Layer, Problem, Weights


class _Sin(nn.Module):  # type: ignore[misc]
    def forward(self, z: Any) -> Any:
        return torch.sin(z)


_MODULES: dict[str, Callable[[Layer], Any]] = {
    "linear": lambda layer: nn.Linear(layer.n_in, layer.n_out),
    "batch": lambda layer: nn.BatchNorm1d(layer.n_out, layer.epsilon),
    "layer": lambda layer: nn.LayerNorm(layer.n_out, layer.epsilon),
    "rms": lambda layer: nn.RMSNorm(layer.n_out, layer.epsilon),
    "identity": lambda _: nn.Identity(),
    "relu": lambda _: nn.ReLU(inplace=True),
    "leaky_relu": lambda _: nn.LeakyReLU(inplace=True),
    "elu": lambda _: nn.ELU(),
    "selu": lambda _: nn.SELU(),
    "gelu": lambda _: nn.GELU(),
    "gelu_tanh": lambda _: nn.GELU("tanh"),
    "silu": lambda _: nn.SiLU(),
    "mish": lambda _: nn.Mish(),
    "softplus": lambda _: nn.Softplus(),
    "sigmoid": lambda _: nn.Sigmoid(),
    "tanh": lambda _: nn.Tanh(),
    "sin": lambda _: _Sin(),
    "softmax": lambda _: nn.Softmax(1),
    "log_softmax": lambda _: nn.LogSoftmax(1),
}


def prepare(problem: Problem, hardware: Hardware, compiled: bool = False) -> Job:
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which can be slow.
    torch.set_float32_matmul_precision("highest" if hardware.precision == "full" else "high")
    if hardware.is_gpu:
        torch.cuda.set_device(hardware.card)
    else:
        torch.set_num_threads(hardware.threads)
    if compiled:
        torch.compiler.reset()  # Or earlier cases would use up the allowance of recompilations.
    network = _Network(problem, hardware, compiled)
    run = {"inference": network.inference, "training": network.training, "steps": network.steps}
    return Job(run[problem.case.mode](), network.weights, _to_numpy, problem.case.steps)


def _to_numpy(output: Any) -> Array:
    array: Array = output.detach().cpu().numpy() if torch.is_tensor(output) else output
    return array


class _Network:
    def __init__(self, problem: Problem, hardware: Hardware, compiled: bool) -> None:
        self.problem, self.hardware, self.compiled = problem, hardware, compiled
        self.model = nn.Sequential(*(_MODULES[layer.kind](layer) for layer in problem.layers))
        self.model.to(getattr(torch, problem.workload.dtype))
        given = {key: torch.from_numpy(value) for key, value in problem.weights.items()}
        self.model.load_state_dict(self.model.state_dict() | given)
        self.model.to(hardware.name)

    def weights(self) -> Weights:
        return {key: _to_numpy(value) for key, value in self.model.state_dict().items()}

    def inference(self) -> Run:
        self.model.eval()
        call = self._forward(freezing=True)
        run: Run = torch.inference_mode()(
            repeated_calls(call, self._put(self.problem.x), self._wait)
        )
        return run

    def training(self) -> Run:
        step, device = self._step(), self.hardware.name
        x = torch.from_numpy(self.problem.x).to(device)
        labels = torch.from_numpy(self.problem.labels).to(device)

        def run(epochs: int) -> None:
            for _ in range(epochs):
                for rows in torch.randperm(len(x), device=device).split(self.problem.case.rows):
                    step(x.index_select(0, rows), labels.index_select(0, rows))
            self._wait(None)

        return run

    def steps(self) -> Run:
        step, forward = self._step(), self._forward(freezing=False)
        # Only BatchNorm has modes, and switching the whole model would cost more.
        norms = [module for module in self.model if isinstance(module, nn.BatchNorm1d)]

        def call(row: Any) -> Any:
            for norm in norms:
                norm.eval()
            with torch.inference_mode():
                output = forward(row)
            for norm in norms:
                norm.train()
            return output

        batches = [[self._put(array) for array in batch] for batch in self.problem.batches]
        return single_steps(
            lambda x, labels: step(torch.as_tensor(x), torch.as_tensor(labels)),
            call,
            batches,
            self._wait,
        )

    def _forward(self, freezing: bool) -> Callable[[Any], Any]:
        """Arrays as the user holds them: NumPy on the host, tensors on a card."""
        model = self._compile(self._at_precision(freezing), freezing)
        if self.hardware.is_gpu:
            return model
        return lambda x: model(torch.from_numpy(x)).numpy()

    def _step(self) -> Callable[[Any, Any], None]:
        adam = torch.optim.Adam(self.model.parameters(), LEARNING_RATE, fused=True)
        model = self._at_precision(freezing=False)
        loss = self._compile(lambda x, labels: nn.functional.cross_entropy(model(x), labels))

        def step(x: Any, labels: Any) -> None:
            adam.zero_grad()
            loss(x, labels).backward()
            adam.step()

        return step

    def _at_precision(self, freezing: bool) -> Callable[[Any], Any]:
        """With "bf16", weights that learn stay in float32, and frozen ones are converted once."""
        model: Callable[[Any], Any] = self.model
        if self.hardware.precision != "bf16":
            return model
        if freezing:
            self.model.bfloat16()
            return lambda x: model(x.bfloat16()).float()
        kind = self.hardware.name.partition(":")[0]

        def mixed(x: Any) -> Any:
            with torch.autocast(kind, torch.bfloat16):
                return model(x).float()

        return mixed

    def _compile(self, function: Callable[..., Any], freezing: bool = False) -> Callable[..., Any]:
        """Freezing treats the weights as constants, to be packed and folded."""
        if self.compiled:
            options = {"freezing": freezing, "triton.cudagraphs": self.hardware.is_gpu}
            function = torch.compile(function, dynamic=False, options=options)
        return function

    def _put(self, array: Array) -> Any:
        return torch.from_numpy(array).to(self.hardware.name) if self.hardware.is_gpu else array

    def _wait(self, output: Any) -> None:
        if self.hardware.is_gpu:
            torch.cuda.synchronize()
