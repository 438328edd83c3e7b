"""The options of `mlpcore bench`, and the settings that they stand for."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

from mlpcore.bench.checks import TOLERANCES
from mlpcore.bench.contenders import GPU_PEERS, PEERS
from mlpcore.bench.hardware import Hardware, find
from mlpcore.bench.objectives import workloads as objectives
from mlpcore.bench.reference import ACTIVATIONS
from mlpcore.bench.workloads import MODES, NORMS, STANDARD, Case, Workload, plan


@dataclass(frozen=True)
class Settings:
    hardware: Hardware
    cases: Sequence[Case]
    startup_cases: Sequence[Case]
    peers: Sequence[str]
    rounds: int
    sample_seconds: float
    json: Path | None
    plot: Path | None


@dataclass(frozen=True)
class Effort:
    modes: tuple[str, ...]
    rounds: int
    sample_seconds: float
    epoch_operations: float


QUICK = Effort(("inference", "training"), 3, 0.04, 5e9)
FULL = Effort((*MODES, objectives.MODE, "startup"), 9, 0.2, 1.6e11)

_RACE = {"peers", "precision", "rounds", "avx2"}
_NETWORKS = {"workloads", "widths", "activation", "norm", "batch_size", "device", "full"}
_READ_BY_DEFAULT = _RACE | _NETWORKS | {"rows", "mode", "startup", "json", "plot"}
# Each switch chooses another benchmark, which reads these options.
_READ_BY = {
    "sweep": _RACE | {"mode", "json", "seed", "count", "numbers"},
    "tables": {"only", "models", "splits", "results"},
    "ensembles": _RACE | _NETWORKS,
}


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--workloads", nargs="+", metavar="NAME", help=f"{', '.join(STANDARD)} (default: all)")
    add("--mode", nargs="+", help=f"{', '.join(FULL.modes)} (default: inference training)")
    add("--peers", nargs="+", metavar="NAME", help=f"{', '.join(PEERS)}, or none")
    add("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    add(
        "--precision",
        default="full",
        help="of the products: full (default), bf16, or tf32 on a GPU",
    )
    add("--rounds", type=int, help=f"samples of each contender (default: {QUICK.rounds})")
    add("--startup", action="store_true", help="also time the import and the first call")
    add("--full", action="store_true", help="all modes, torch.compile, more and longer rounds")
    add("--json", type=Path, metavar="FILE", help="write every result here as it comes")
    add("--plot", type=Path, metavar="FILE", help="draw a chart (.png, .svg or .pdf)")
    add("--ensembles", action="store_true", help="instead, train many members beside JAX's vmap")
    add("--avx2", action="store_true", help="on AVX-512, hold all that have a switch to AVX2")
    add = parser.add_argument_group("random workloads, instead of the standard ones").add_argument
    add("--sweep", action="store_true", help="time them, and list the worst ratios first")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--count", type=int, default=24, metavar="N", help="workloads (default: %(default)s)")
    add("--numbers", type=int, nargs="+", metavar="N", help="only these of the seed's workloads")
    add = parser.add_argument_group("accuracy on tables, instead of speed").add_argument
    add("--tables", type=Path, metavar="FOLDER", help="of CSV files, each with its target last")
    add("--only", nargs="+", metavar="NAME", help="some of its tables (default: all)")
    add("--models", nargs="+", metavar="NAME", help="mlpcore, realmlp, catboost (default: all)")
    add("--splits", type=int, default=3, metavar="N", help="80/20 splits (default: %(default)s)")
    kept = "where results are kept and reused (default: %(default)s)"
    add("--results", type=Path, default="mlpcore-tables.jsonl", metavar="FILE", help=kept)
    add = parser.add_argument_group("your own workload").add_argument
    add("--widths", nargs="+", metavar="N", help="input, hidden and output widths: 64 256 8")
    add("--activation", metavar="NAME", help="default: relu")
    add("--norm", metavar="NAME", help=f"{', '.join(NORMS)} or none (default)")
    add("--rows", type=int, metavar="N", help="rows per inference call (default: 1024)")
    add("--batch-size", type=int, metavar="N", help="rows per training step (default: 256)")


def refuse_unused(options: Namespace) -> None:
    """An option that the chosen benchmark does not read would be ignored without a word."""
    declare(parser := ArgumentParser())
    defaults = vars(parser.parse_args([]))
    given = [name for name, default in defaults.items() if getattr(options, name) != default]
    chosen = next((switch for switch in _READ_BY if switch in given), None)
    read = {chosen, *_READ_BY[chosen]} if chosen else _READ_BY_DEFAULT
    for name in given:
        if name in read:
            continue
        if chosen:
            raise ValueError(f"{_flag(name)} does not apply to {_flag(chosen)}: drop one of them")
        needed = next(switch for switch, names in _READ_BY.items() if name in names)
        raise ValueError(f"{_flag(name)} applies only to {_flag(needed)}: give that too")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def settings(options: Namespace) -> Settings:
    for name in ("rounds", "rows", "batch_size"):
        if (value := getattr(options, name)) is not None and value < 1:
            raise ValueError(f"{_flag(name)} must be at least 1, not {value}")
    effort = FULL if options.full else QUICK
    modes = known_names("mode", options.mode or effort.modes, FULL.modes)
    workloads = _workloads(options)
    precision = _name("precision", options.precision, TOLERANCES)
    device = replace(find(options.device), precision=precision)
    if precision == "tf32" and not device.is_gpu:
        raise ValueError(f"--precision {precision} is for GPUs: give --device cuda too")
    if options.avx2:
        if device.vector_bits != 512:
            raise ValueError("--avx2 is for a CPU that runs at 512 bits: see mlpcore devices")
        device = replace(device, vector_bits=256, held_to_avx2=True)

    timed = [mode for mode in modes if mode in MODES]
    cases = plan(workloads, timed, effort.epoch_operations, device.is_gpu)
    if objectives.MODE in modes and not device.is_gpu:
        # With --full, a choice of workloads leaves them out.
        if options.mode or not (options.workloads or options.widths):
            cases += objectives.plan()
    elif objectives.MODE in modes and options.mode:
        raise ValueError(f"--mode {objectives.MODE} is timed on the CPU only")
    startup_cases = []
    if options.startup or "startup" in modes:
        first_calls = [mode for mode in QUICK.modes if mode in timed] or QUICK.modes
        startup_cases = plan(workloads, first_calls, 0, gpu=False)
    if not cases and not startup_cases:
        raise ValueError("nothing to time: training needs two or more outputs and a --batch-size")
    peers = _peers(options, device)
    _check_outputs(options)
    rounds = options.rounds or effort.rounds
    return Settings(
        device,
        cases,
        startup_cases,
        peers,
        rounds,
        effort.sample_seconds,
        options.json,
        options.plot,
    )


def _workloads(options: Namespace) -> list[Workload]:
    default = () if options.widths else STANDARD
    workloads = [
        STANDARD[name] for name in known_names("workload", options.workloads or default, STANDARD)
    ]
    if options.widths:
        workloads.append(_own_workload(options))
    elif options.activation or options.norm:
        raise ValueError("--activation and --norm describe your own network: give its --widths too")
    workloads = [
        replace(w, rows=options.rows or w.rows, batch_size=options.batch_size or w.batch_size)
        for w in workloads
    ]
    # Cross-entropy over a single class is always zero.
    return [w if w.widths[-1] > 1 else replace(w, batch_size=None) for w in workloads]


def _own_workload(options: Namespace) -> Workload:
    words = _split(options.widths)
    if len(words) < 2 or not all(word.isdecimal() and int(word) > 0 for word in words):
        raise ValueError(
            f"--widths takes two or more positive integers, as in 64 256 8; got {' '.join(words)}"
        )
    activation = _name("activation", options.activation or "relu", ACTIVATIONS)
    norm = _name("norm", options.norm or "none", (*NORMS, "none"))
    widths = tuple(map(int, words))
    return Workload("custom", widths, activation, None if norm == "none" else norm, 1024, 256)


def _peers(options: Namespace, device: Hardware) -> list[str]:
    known = list(GPU_PEERS if device.is_gpu else PEERS)
    if options.peers is None:
        return [name for name in known if options.full or name != "torch.compile"]
    names = known_names(f"{device.name} peer", options.peers, [*known, "none"])
    return [name for name in names if name != "none"]


def _check_outputs(options: Namespace) -> None:
    """Refuse now what would otherwise fail after minutes of measuring."""
    if options.plot and options.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {options.plot}")
    if options.plot and find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib: pip install matplotlib")
    for path in filter(None, (options.json, options.plot)):
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)


def _split(words: Collection[str]) -> list[str]:
    """Lists may be written with spaces or with commas."""
    return [part for word in words for part in word.split(",") if part]


def known_names(what: str, words: Collection[str], known: Collection[str]) -> Sequence[str]:
    return [_name(what, word, known) for word in dict.fromkeys(_split(words))]


def _name(what: str, word: str, known: Collection[str]) -> str:
    if word in known:
        return word
    nearest = "".join(f" (did you mean {name!r}?)" for name in get_close_matches(word, known, 1))
    raise ValueError(f"unknown {what} {word!r}{nearest}; choose from {', '.join(known)}")
