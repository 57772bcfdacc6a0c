"""Times rivals, which take turns so that a busy moment slows them all alike."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

OURS = "dmp_jax"


class Timing(NamedTuple):
    """Seconds for the first call, which includes any compilation, and for each later one."""

    first: float
    later: list[float]

    @property
    def median(self) -> float:
        return float(np.median(self.later))


class Race(NamedTuple):
    """Rivals' times for the same work, which is `units` of the kind `unit`."""

    work: str
    units: int
    unit: str
    timings: dict[str, Timing]
    note: str = ""


class Spent(float):
    """What a rival returns if another process did its work, and timed it."""


def cpu_time() -> float:
    """Of this process, and of those that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def now() -> float:
    """CPU time, unless an accelerator does the work."""
    return time.perf_counter() if on_accelerator() else cpu_time()


def seconds(work: Callable[[], Any]) -> float:
    started = now()
    result = work()
    return result if isinstance(result, Spent) else now() - started


def race(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Timing]:
    """Each rival must return only once its results are ready."""
    timings = {name: Timing(seconds(work), []) for name, work in rivals.items()}
    for _ in range(rounds):
        for name, work in rivals.items():
            timings[name].later.append(seconds(work))
    return timings


def ratios(theirs: Timing, ours: Timing) -> np.ndarray:
    """The quartiles, over the rounds, of their time over ours."""
    return np.quantile(np.divide(theirs.later, ours.later), [0.25, 0.5, 0.75])
