"""Bounds what compiled code costs: the time to make it, and its share of Linux's limit on memory mappings."""

import functools
import gc
from pathlib import Path
from typing import Any

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_SAFE_SHARE = 0.6


@functools.cache
def optimised_to(level: int) -> dict[str, Any]:
    """`compiler_options` for a CPU. Level 1 compiles in half the usual time, and 0 in a quarter of that.

    Code of level 0 runs about three times slower, so it suits only a few rows.
    """
    if jax.default_backend() != "cpu":
        return {}
    wanted = {"xla_backend_optimization_level": level, "xla_cpu_use_fusion_emitters": False}
    # XLA does not promise to keep its options: JAX 0.11 lacks the second.
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


def _is_known(option: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def make_room() -> None:
    """Drops JAX's compiled code if the process is running out of mappings.

    On a CPU each new shape of model maps thousands of small pieces of code, and JAX keeps them all. Past the
    limit, 65,530 by default, the compiler crashes the process.
    """
    try:
        crowded = _MAPPINGS.read_bytes().count(b"\n") > _SAFE_SHARE * int(_LIMIT.read_text())
    except OSError:
        return
    if crowded:
        jax.clear_caches()
        gc.collect()
