"""Runs a command under a time limit."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    status: int | None  # negative: a signal; None: out of time
    stdout: str
    stderr: str


def execute(command: Sequence[str], env: Mapping[str, str], folder: Path, seconds: float) -> Outcome:
    """Runs a command. If it times out, it is killed with its children."""
    with subprocess.Popen(
        command,
        env=env,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return Outcome(None, *process.communicate())
        return Outcome(process.returncode, stdout, stderr)
