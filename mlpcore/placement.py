"""Where a network runs, and how."""

from dataclasses import dataclass, replace

from mlpcore.backends import dispatch
from mlpcore.backends.dispatch import CPU, Array, Place
from mlpcore.names import choose

# Under "auto", the multiply-adds from which host arrays repay a trip to a GPU.
GPU_CALL_WORK = 1 << 34
GPU_STEP_WORK = 1 << 31


@dataclass(frozen=True)
class Placement:
    device: str
    place: Place | None
    """None under "auto", which chooses for each call."""
    precision: str
    compile: bool | str

    @classmethod
    def of(cls, device: str, precision: str, compile: bool | str) -> "Placement":
        choose("precision", precision, dict.fromkeys(("full", "tf32", "bf16")))
        if compile not in ("auto", True, False):
            raise ValueError(f'compile must be "auto", True or False, not {compile!r}')
        return cls(device, None, precision, compile).to(device)

    def to(self, device: str) -> "Placement":
        place = dispatch.resolve(device)
        if self.compile is True and place not in (None, CPU):
            raise ValueError('there is no compiler for GPUs: use compile="auto" on a card')
        return replace(self, device=device, place=place)

    @property
    def compiled(self) -> bool:
        return bool(self.compile)

    @property
    def home(self) -> Place:
        return self.place or CPU

    def choose(self, x: Array, large: bool) -> Place:
        """The place for a job on `x`."""
        if self.place is not None:
            return self.place
        if card := dispatch.card_of(x):
            return dispatch.resolve(card) or CPU
        return dispatch.best_place() if large else CPU

    def __reduce__(self) -> tuple[object, ...]:
        return Placement.of, (self.device, self.precision, self.compile)
