"""How far a model's training has come."""

from dataclasses import dataclass, field


@dataclass
class Clock:
    seed: int
    step: int = 0
    """With the seed, it fixes the dropout masks."""
    epoch: int = 0
    """With the seed, it fixes the order of the batches."""
    schedules: dict[str, int] = field(default_factory=dict)
    """The steps taken under each learning-rate schedule."""
