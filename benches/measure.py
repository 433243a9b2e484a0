"""Runs a program and measures it from outside, the same way for every contender."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from setting import BenchError

Message = dict[str, Any]


@dataclass(frozen=True)
class Run:
    messages: list[Message]
    cpu_seconds: float
    peak_mib: float


def peak_mib(pid: int) -> float:
    """Read from /proc, because the figure from wait4 includes the parent's memory."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0.0


def cpu_seconds(pid: int) -> float:
    """User and system time so far."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run(command: list[str]) -> Run:
    # Idle BLAS threads spin, which would count against the Python baselines.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=log, env=environment)
        peak = 0.0
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peak = max(peak, peak_mib(process.pid))
                time.sleep(0.05)
        except BaseException:
            process.kill()
            raise
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise BenchError(f"{shlex.join(command)} ended with status {process.returncode}:\n{log.read()[-2000:]}")
        messages = [json.loads(line) for line in output if line.startswith("{")]
    return Run(messages, usage.ru_utime + usage.ru_stime, peak)


def run_together(jobs: list[Callable[[], Run]]) -> list[Run]:
    """All take turns on one core, so that a drift in the machine's speed touches each of them alike."""
    core = max(os.sched_getaffinity(0))

    def run_on_core(job: Callable[[], Run]) -> Run:
        # On Linux this binds the calling thread alone, and the program that it starts.
        os.sched_setaffinity(0, {core})
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run_on_core, jobs))
