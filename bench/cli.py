"""The `mlpcore` command."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import mlpcore
from mlpcore.bench import hardware, options


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except (mlpcore.DeviceError, ValueError, TypeError, OSError) as error:
        print(f"mlpcore {arguments.command}: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"mlpcore {arguments.command}: interrupted", file=sys.stderr)
        return 130
    return status


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="mlpcore", description="A fast engine for multilayer perceptrons.")
    parser.add_argument("--version", action="version", version=f"mlpcore {mlpcore.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="train a small network, and draw what it learned")
    demo.add_argument("--out", type=Path, default="mlpcore-demo", help="default: ./%(default)s")
    demo.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    demo.set_defaults(run=_demo)

    devices = commands.add_parser("devices", help="list what can run, and why the rest cannot")
    devices.add_argument("--require", metavar="DEVICE", help="fail unless this device works")
    devices.add_argument("--check", action="store_true", help="test each, for a bug report")
    devices.set_defaults(run=_devices)

    bench = commands.add_parser("bench", help="time mlpcore beside its peers and the hardware")
    options.declare(bench)
    bench.set_defaults(run=_bench)
    return parser


def _demo(arguments: Namespace) -> int:
    from mlpcore.bench import demo

    demo.run(arguments.out, arguments.device)
    return 0


def _devices(arguments: Namespace) -> int:
    for device in mlpcore.devices():
        state = "ready" if device.available else "unavailable"
        print(f"{device.name:<8}{state:<13}{device.description}")
        if device.fix:
            print(f"{'':<8}{'fix':<13}{device.fix}")
    if arguments.require:
        sys.stdout.flush()  # Keeps the list ahead of the error in a shared log.
        hardware.find(arguments.require)
    if arguments.check:
        from mlpcore.bench import self_test

        return 0 if self_test.run() else 1
    return 0


def _bench(arguments: Namespace) -> int:
    from rich.console import Console

    from mlpcore.bench import benchmark, ensembles
    from mlpcore.bench.sweep import command, report

    options.refuse_unused(arguments)
    # In a file there is no edge of the screen to fold the tables at.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)
    progress = Console(highlight=False, stderr=True)
    if arguments.sweep:
        results = benchmark.run(command.settings(arguments), console, progress, report.show)
    elif arguments.tables:
        if not all(map(find_spec, ("pandas", "sklearn", "narwhals"))):
            raise ValueError('--tables needs more packages: pip install ".[estimators]" pandas')
        from mlpcore.bench.accuracy import comparison

        return comparison.run(arguments, console, progress)
    elif arguments.ensembles:
        results = ensembles.run(ensembles.settings(arguments), console, progress)
    else:
        results = benchmark.run(options.settings(arguments), console, progress)
    return 1 if results.engine_failed else 0
