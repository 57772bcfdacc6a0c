"""Refuses work in a process that was forked after JAX started: JAX's threads are gone, so it would hang."""

import os

_started_before_fork = _stranded = False


def check_not_forked() -> None:
    if _stranded:
        raise RuntimeError(
            "this process was forked after JAX had started, as it does in load and fit, and JAX would hang "
            'here. Start workers with multiprocessing.get_context("spawn"), or load the model in each worker '
            "and not in their parent: with gunicorn, leave out --preload"
        )


def _before_fork() -> None:
    # JAX has no public way to ask. Imported here, the name cannot break `import dmp_jax` by moving.
    from jax._src.xla_bridge import backends_are_initialized

    global _started_before_fork
    _started_before_fork = _stranded or backends_are_initialized()


def _after_fork_in_child() -> None:
    global _stranded
    _stranded = _started_before_fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
