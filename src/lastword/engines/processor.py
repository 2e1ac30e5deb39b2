"""What this machine's processor offers."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import psutil

_FEW_CORES = 4
"""With at most this many logical processors, all are used: small virtual machines report cores as hyperthreads."""
_LEAST_CAPACITY = 0.6
"""A core that Linux rates below this share of the best one is an efficiency core."""


@cache
def default_threads() -> int:
    """One thread for each fast physical core. A pass waits for its slowest thread, and hyperthreads slow it down."""
    if sys.platform == "linux":
        return fast_cores(os.sched_getaffinity(0), Path("/sys/devices"))
    if sys.platform == "darwin":
        answer = subprocess.run(["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True, text=True)
        if answer.stdout.strip().isdecimal():
            return int(answer.stdout)
    return psutil.cpu_count(logical=False) or 1


def fast_cores(allowed: set[int], devices: Path) -> int:
    """How many fast physical cores the `allowed` logical processors have, by the sysfs folder `devices`."""
    if len(allowed) <= _FEW_CORES:
        return len(allowed)

    def fact(cpu: int, name: str) -> str:
        return _read(devices / "system" / "cpu" / f"cpu{cpu}" / name)

    capacities = {cpu: int(fact(cpu, "cpu_capacity") or 1) for cpu in allowed}
    fast = {cpu for cpu in allowed if capacities[cpu] >= _LEAST_CAPACITY * max(capacities.values())}
    fast = fast - _numbers(_read(devices / "cpu_atom" / "cpus")) or fast
    cores = len({fact(cpu, "topology/thread_siblings_list") or str(cpu) for cpu in fast})
    return max(cores, min(len(fast), _FEW_CORES))


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


def _numbers(ranges: str) -> set[int]:
    """Parse a CPU list such as `0-3,8`."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return {number for ends in bounds for number in range(int(ends[0]), int(ends[-1]) + 1)}


def has_avx2() -> bool:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return not {"AVX2", "X86_V3"}.isdisjoint([*extensions.get("baseline", ()), *extensions.get("found", ())])
