"""The speed targets, and whether a measurement meets them."""

from dataclasses import dataclass
from statistics import median

from mlpcore.bench.hardware import Hardware
from mlpcore.bench.results import Measurement, Results
from mlpcore.bench.workloads import Case

IMPORT_SECONDS = 0.25
FIRST_CALL_SECONDS = {"inference": 0.3, "training": 1.5}
DISK_CACHE_SHARE = 0.1
TIE = 1.05


@dataclass(frozen=True)
class Verdict:
    """Times are in seconds. A field is None when the run lacks what it needs."""

    seconds: float | None
    best_peer: str | None
    best_peer_seconds: float | None
    speedup: float | None
    limit: float | None  # Operations a second.
    share_of_limit: float | None
    target: float | None
    met: bool | None
    peers_needed: list[str]  # The target counts only when this is empty.


def judge(results: Results) -> list[Verdict]:
    """A verdict for each measurement."""
    highest_seen = max(
        (
            row.case.operations / seconds
            for row in results.measurements
            for seconds in row.medians.values()
        ),
        default=0.0,
    )
    return [_verdict(row, highest_seen, results.hardware) for row in results.measurements]


def cpu_target(case: Case, best_peer: float, limit: float) -> float:
    """Half the best peer's time, unless the hardware forbids; and never slower than that peer."""
    share = 0.9 if case.mode == "inference" else 0.8
    return min(max(best_peer / 2, case.operations / (share * limit)), TIE * best_peer)


def gpu_target(
    case: Case, best_peer: float, limit: float, bandwidth: float | None, precision: str
) -> float:
    narrow_on_many_rows = max(case.workload.widths) <= 128 and case.rows >= 2**16
    if not narrow_on_many_rows:
        wide = 1.5 if precision == "full" else 1
        return best_peer / (2 if case.rows <= 256 else wide)
    if bandwidth is None or case.mode != "inference":
        return best_peer / 3
    return min(best_peer / 3, 2 * max(case.operations / limit, case.traffic / bandwidth))


def _verdict(row: Measurement, highest_seen: float, hardware: Hardware) -> Verdict:
    case, peers, gpu = row.case, row.medians, hardware.is_gpu
    seconds = peers.pop("mlpcore", None)
    if gpu:
        peers.pop("eager", None)  # The targets there are against PyTorch and JAX.
    best_peer = min(peers, key=peers.__getitem__, default=None)
    best = peers[best_peer] if best_peer else None
    limits = {name: median(rates) for name, rates in row.limits.items()}
    bandwidth = limits.pop("memory", None)
    limit = max(highest_seen, *limits.values()) if limits else None
    if limit and case.workload.dtype == "float64":
        limit /= 2  # A vector holds half as many.

    required = ["jax", "torch"]
    if case.mode == "inference" and not gpu:
        required += ["onnxruntime", "onnxruntime-1"]
    needed = [name for name in required if name not in peers]
    target = None
    if best and limit and not needed:
        if gpu:
            target = gpu_target(case, best, limit, bandwidth, hardware.precision)
        else:
            target = cpu_target(case, best, limit)
    return Verdict(
        seconds=seconds,
        best_peer=best_peer,
        best_peer_seconds=best,
        speedup=best / seconds if best and seconds else None,
        limit=limit,
        share_of_limit=case.operations / seconds / limit if limit and seconds else None,
        target=target,
        met=seconds <= target if seconds and target else None,
        peers_needed=needed,
    )
