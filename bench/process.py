"""The parent's end of a worker process. A crash or a hang there is an error here, no more."""

import contextlib
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, cast


class WorkerError(Exception):
    """A request failed; the message says why."""


def how_it_ended(status: int, errors: bytes) -> str:
    """For a process that failed: its status, and the last line of its error output."""
    last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return f"its process ended with status {status}. {last_words}".strip()


class WorkerProcess:
    def __init__(self, environment: dict[str, str], patience: float = 300.0) -> None:
        self._patience = patience
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mlpcore.bench.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            text=True,
        )
        self._requests = cast(IO[str], self._process.stdin)
        self._replies = cast(IO[str], self._process.stdout)
        self._reader = ThreadPoolExecutor(1)  # A pipe has no portable read with a time limit.

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker, with the cause.
            print(json.dumps([method, arguments]), file=self._requests, flush=True)

    def receive(self) -> Any:
        try:
            line = self._reader.submit(self._replies.readline).result(self._patience)
        except TimeoutError:
            self._kill()
            raise WorkerError(f"no answer within {self._patience:g} s") from None
        if not line:
            status = self._process.wait()
            self._log.seek(0)
            raise WorkerError(how_it_ended(status, self._log.read()))
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["result"]

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self) -> None:
        self._kill()
        self._reader.shutdown()
        for file in (self._requests, self._replies, self._log):
            with contextlib.suppress(OSError):
                file.close()

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
