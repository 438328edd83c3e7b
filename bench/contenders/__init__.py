"""Everything that is timed: the engine, its peers and the hardware's limits.

Each module here has `prepare(problem, hardware, **options) -> Job`, and is imported only in its
own process.
"""

from dataclasses import dataclass, field
from importlib.util import find_spec

from mlpcore.bench.objectives.workloads import MODE as OBJECTIVES
from mlpcore.bench.workloads import MODES


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    packages: tuple[str, ...] = ()  # Import names; the first one's version is reported.
    options: dict[str, bool] = field(default_factory=dict)
    modes: tuple[str, ...] = (*MODES, OBJECTIVES)
    is_limit: bool = False

    @property
    def missing(self) -> list[str]:
        return [package for package in self.packages if find_spec(package) is None]


_ONNX = ("onnxruntime", "onnx")

ENGINE = Contender("mlpcore", "engine", ("mlpcore",))
CPU_LIMITS = (Contender("arithmetic", "cpu_limit", ("llvmlite",), is_limit=True),)
GPU_LIMITS = (
    Contender("arithmetic", "gpu_limit", ("cupy",), is_limit=True),
    Contender("tensor cores", "gpu_limit", ("cupy",), {"tensor_cores": True}, is_limit=True),
    Contender("memory", "gpu_limit", ("cupy",), {"memory": True}, is_limit=True),
)
PEERS = {
    "onnxruntime": (
        Contender("onnxruntime", "onnx_peer", _ONNX, modes=("inference",)),
        Contender("onnxruntime-1", "onnx_peer", _ONNX, {"one_thread": True}, ("inference",)),
    ),
    "jax": (Contender("jax", "jax_peer", ("jax",)),),
    "torch": (Contender("torch", "torch_peer", ("torch",)),),
    "torch.compile": (Contender("torch.compile", "torch_peer", ("torch",), {"compiled": True}),),
    "sklearn": (Contender("sklearn", "sklearn_peer", ("sklearn",), modes=MODES),),
    "eager": (Contender("eager", "engine", ("numpy",), {"eager": True}),),
}
GPU_PEERS = ("jax", "torch", "torch.compile", "eager")
