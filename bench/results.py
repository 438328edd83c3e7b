"""What a run has measured so far."""

from dataclasses import dataclass, field
from statistics import median

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.workloads import Case


@dataclass
class Measurement:
    """One case. Everything is keyed by contender."""

    case: Case
    samples: dict[str, list[float]] = field(default_factory=dict)  # Seconds per call or step.
    limits: dict[str, list[float]] = field(default_factory=dict)  # Operations or bytes a second.
    first_call: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def medians(self) -> dict[str, float]:
        return {name: median(samples) for name, samples in self.samples.items()}


@dataclass
class Startup:
    """Seconds in fresh processes for one case, or the reason that there are none."""

    case: Case
    imported: float | None = None
    built: float | None = None
    empty_cache: float | None = None
    disk_cache: float | None = None
    error: str = ""


@dataclass
class Results:
    hardware: Hardware
    versions: dict[str, str] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # Contender -> why it takes no part.
    measurements: list[Measurement] = field(default_factory=list)
    startups: list[Startup] = field(default_factory=list)

    @property
    def engine_failed(self) -> bool:
        return any("mlpcore" not in row.samples for row in self.measurements) or any(
            startup.error for startup in self.startups
        )
