#!/usr/bin/env python3
"""Set up and run mlpcore from a checkout, with nothing installed but Python.

python run.py demo | bench | devices [options]   the mlpcore command
python run.py test [pytest options]              the tests
python run.py gpu-wheels                         download what an offline GPU machine lacks
python run.py gpu --out DIR                      test and benchmark on such a machine

The first two lines make a virtual environment in .venv, or in $MLPCORE_VENV.
"""

import argparse
import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
WHEELS = ROOT / ".wheels"
# Small and pure Python, and rarely part of an image made for machine learning.
GPU_WHEELS = ["array-api-compat", "array-api-strict", "execnet", "platformdirs", "pytest-xdist"]
GPU_SECONDS = 465

MLPCORE = ["-m", "mlpcore.bench"]


def environment_with(extra):
    """Make or update the virtual environment, and return its interpreter."""
    folder = Path(os.environ.get("MLPCORE_VENV") or ROOT / ".venv").absolute()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (python.exists() and python.with_stem("pip").exists()):
        set_up(f"Making {folder}", [sys.executable, "-m", "venv", folder])
    # The install is editable, so only a move or new requirements can make it stale.
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = folder / f"mlpcore-{extra}.stamp"
    if not stamp.exists() or stamp.read_text() != wanted:
        install = [python, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[{extra}]"]
        set_up(f"Installing mlpcore[{extra}]", install)
        for other in folder.glob("mlpcore-*.stamp"):
            if other.read_text() != wanted:
                other.unlink()
        stamp.write_text(wanted)
    return python


def set_up(doing, command):
    print(f"{doing} ...", file=sys.stderr, flush=True)
    if subprocess.call(command, stdout=sys.stderr):
        sys.exit(f"{doing} failed; the cause is above.")


def hand_over(command, folder=None):
    """Run a command to its end. Ctrl-C reaches it too, and is left to it."""
    process = subprocess.Popen(command, cwd=folder)
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            return process.wait()


def download_wheels(arguments):
    parser = argparse.ArgumentParser(prog="run.py gpu-wheels")
    parser.add_argument("more", nargs="*", metavar="PACKAGE", help="other packages that it lacks")
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's")
    options = parser.parse_args(arguments)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", "--python-version", options.python_version]
    for tag in ("manylinux_2_28", "manylinux_2_27", "manylinux2014"):
        command += ["--platform", f"{tag}_x86_64"]
    shutil.rmtree(WHEELS, ignore_errors=True)  # Two versions of one package would be mixed.
    set_up("Downloading wheels", [*command, "--dest", WHEELS, *GPU_WHEELS, *options.more])
    for wheel in sorted(WHEELS.glob("*.whl")):
        print(f"{wheel.relative_to(ROOT)}  {wheel.stat().st_size / 1024:,.0f} KiB")
    return 0


def gpu_steps(out):
    """Name, time limit, log file and interpreter arguments. The last step gets what is left."""

    def bench(name, *options):
        return [*MLPCORE, "bench", "--device", "cuda", "--json", out / f"{name}.json", *options]

    tests = ["-m", "pytest", "-m", "gpu", "-v", "--continue-on-collection-errors"]
    if find_spec("xdist") or any(WHEELS.glob("pytest_xdist-*.whl")):
        # Most of it is compiling.
        tests += ["--numprocesses", str(min(12, os.cpu_count() or 1)), "--dist", "worksteal"]
    # JAX takes up to 20 s to compile a case, so there is no time for every workload.
    narrow = ["--workloads", "default", "field"]
    peers = ["--peers", "jax", "torch"]
    reduced = ["--precision", "bf16", "--workloads", "wide", "--mode", "inference"]
    ensembles = [*MLPCORE, "bench", "--device", "cuda", "--ensembles"]
    return [
        ("devices", 50, "tests.log", [*MLPCORE, "devices", "--require", "cuda", "--check"]),
        ("tests", 130, "tests.log", tests),
        ("inference", 100, "bench.log", bench("inference", "--mode", "inference", *narrow, "wide")),
        ("training", 130, "bench.log", bench("training", "--mode", "training", *narrow, *peers)),
        ("ensembles", 80, "bench.log", ensembles),
        ("bf16", GPU_SECONDS, "bench.log", bench("bf16", *reduced, *peers)),
    ]


def check_gpu(arguments):
    parser = argparse.ArgumentParser(prog="run.py gpu")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    out = parser.parse_args(arguments).out.absolute()
    deadline = time.monotonic() + GPU_SECONDS
    steps = gpu_steps(out)
    out.mkdir(parents=True, exist_ok=True)
    earlier = [out / log for _, _, log, _ in steps] + [out / "summary.txt"]
    earlier += [word for *_, words in steps for word in words if isinstance(word, Path)]
    for path in earlier:
        path.unlink(missing_ok=True)

    passed = True
    with tempfile.TemporaryDirectory() as unpacked:
        wheels = sorted(WHEELS.glob("*.whl"))
        if not wheels:
            print("No wheels from `python run.py gpu-wheels`: using installed packages alone.")
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(unpacked)
        paths = filter(None, [str(ROOT), unpacked, os.environ.get("PYTHONPATH")])
        environment = dict(os.environ, PYTHONPATH=os.pathsep.join(paths), PYTHONUNBUFFERED="1")
        for name, limit, log, words in steps:
            start = time.monotonic()
            limit = min(limit, deadline - start)
            problem = run_step([sys.executable, *words], limit, out / log, environment)
            # pytest is content when every test skips, as they do without a card.
            if name == "tests" and not problem and " passed" not in last_line(out / log):
                problem = f"no test ran: {last_line(out / log)}"
            passed &= not problem
            outcome = f"FAILED, {problem} (see {log})" if problem else "ok"
            line = f"{name:<14}{time.monotonic() - start:4.0f} s  {outcome}"
            print(line, flush=True)
            with open(out / "summary.txt", "a", encoding="utf-8") as summary:
                print(line, file=summary)
    return 0 if passed else 1


def run_step(command, limit, log, environment):
    """Run a command for at most `limit` seconds. Return what went wrong, or ""."""
    if limit <= 0:
        return "no time left"
    with open(log, "a", encoding="utf-8") as file:
        print("$", *command, file=file, flush=True)
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        status = process.wait(limit)
        return f"exit status {status}: {last_line(log)}" if status else ""
    except subprocess.TimeoutExpired:
        return f"stopped at its limit of {limit:.0f} s"
    finally:
        stop(process)


def stop(process):
    """End a step and all that it started. Interrupted first, it can print what it has so far."""
    if os.name == "nt":
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(3)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def last_line(log):
    return log.read_text("utf-8", "replace").strip().rpartition("\n")[2].strip("= ")


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"mlpcore needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    command, *rest = arguments or [""]
    if command in ("demo", "bench", "devices"):
        return hand_over([environment_with("plot"), "-P", *MLPCORE, *arguments])
    if command == "test":
        return hand_over([environment_with("test"), "-m", "pytest", *rest], ROOT)
    if command == "gpu-wheels":
        return download_wheels(rest)
    if command == "gpu":
        return check_gpu(rest)
    print(__doc__)
    return 0 if command in ("-h", "--help") else 2


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
