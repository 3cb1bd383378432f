"""Starts a real server on its CPU rig. The tests and the benchmarks share it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPLATE = str(Path(__file__).with_name("thinking.jinja"))
LOGS: dict[str, Path] = {}  # by the server's URL, while it runs
_START_SECONDS = 400


class Refused(Exception):
    """The server ended before it was ready. The text is its log."""


def _read(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return str(response.read().decode())


def metric(url: str, name: str) -> float:
    lines = _read(f"{url}/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name}{{"))


@contextmanager
def launch(rig: Path, *flags: str, **variables: str) -> Iterator[str]:
    """Gives the server's URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [str(rig / "serve.sh"), sys.prefix, str(port), *flags]
    with tempfile.NamedTemporaryFile("w+", prefix="server-", suffix=".log", errors="replace") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | variables, start_new_session=True
        )
        try:
            for _ in range(_START_SECONDS):
                with suppress(OSError):
                    _read(f"{url}/health")
                    break
                if process.poll() is not None:
                    raise Refused(Path(log.name).read_text(errors="replace"))
                time.sleep(1)
            else:
                raise TimeoutError(Path(log.name).read_text(errors="replace"))
            LOGS[url] = Path(log.name)
            yield url
            if process.poll() is not None:
                raise ChildProcessError(Path(log.name).read_text(errors="replace")[-8000:])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
