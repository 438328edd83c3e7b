"""Where a network runs, and how."""

from dataclasses import dataclass, replace

from mlpcore.backends import dispatch, programs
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
        return replace(self, device=device, place=dispatch.resolve(device))

    @property
    def compiled(self) -> programs.Compiled:
        """What `programs.build` takes."""
        if not self.compile:
            return False
        return programs.Everywhere(self.precision, is_asked_for=self.compile != "auto")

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
