"""The base of every record: a frozen, keyword-only dataclass that is a pytree and can be saved."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

# Fields hold tracers inside `jit` and NumPy arrays outside it.
Array = Any

_CLASSES: dict[str, list[type["Node"]]] = {}


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declares a field that is part of the structure: hashable, never traced, and compiled in."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static,))
class Node:
    """Subclass this and list the fields; no decorator is needed.

    Fields are arrays, or containers and nodes of arrays, unless declared with `static`. Defining a
    subclass registers it under its name, which is how a model file finds it without importing anything.
    """

    _all_static: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, kw_only=True)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if cls._all_static or field.metadata.get("static")]
        jax.tree_util.register_dataclass(cls, [f.name for f in fields if f.name not in fixed], fixed)
        _CLASSES.setdefault(cls.__name__, []).append(cls)

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with these fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


class Settings(Node):
    """A node whose every field is static."""

    _all_static = True


def defined_as(name: str) -> list[type[Node]]:
    """The nodes defined so far under this class name, the latest last."""
    return _CLASSES.get(name, [])


def take(tree: Any, rows: Any) -> Any:
    """Indexes the leading axis of every array in a tree."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def put(tree: Any, rows: Any, parts: Any) -> None:
    """Writes into these rows of a tree of NumPy arrays."""
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(parts), strict=True):
        whole[rows] = part


def sampled(count: int, most: int) -> np.ndarray:
    """At most `most` rising positions, the same each time. A stride would miss a periodic pattern."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def concatenate(trees: list[Any]) -> Any:
    """Joins like trees along their leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def is_traced(tree: Any) -> bool:
    """Whether any leaf belongs to a JAX transformation, and so has no value yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if anything here is traced, and otherwise NumPy, which compiles nothing."""
    return jnp if is_traced(trees) else np


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """One of two like trees. Both are computed, as they would be under `vmap`."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), chosen, otherwise)


def only_if(needed: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """Like `select`, but a batch in which no case needs `compute` skips it, which a `cond` would not."""
    return jax.lax.while_loop(lambda loop: loop[0], lambda _: (False, compute()), (needed, otherwise))[1]
