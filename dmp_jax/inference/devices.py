"""Spreads a batch's rows over several devices, which may belong to several hosts."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Devices = Literal["all"] | int | Sequence[Any] | None


def mesh_of(devices: Devices, *, local: bool = False) -> Mesh | None:
    """The chosen devices in a row; None for the default device alone. `local` leaves other hosts out."""
    if devices is None:
        return None
    present = jax.local_devices() if local else jax.devices()
    if isinstance(devices, str) and devices == "all":
        chosen = present
    elif isinstance(devices, numbers.Integral) and not isinstance(devices, bool):
        if not 1 <= int(devices) <= len(present):
            raise ValueError(f"devices is {devices}, but JAX finds {len(present)}; give 1 or more, or 'all'")
        chosen = present[: int(devices)]
    elif isinstance(devices, list | tuple) and devices and all(device in present for device in devices):
        chosen = list(dict.fromkeys(devices))
    else:
        source = "jax.local_devices()" if local else "jax.devices()"
        raise ValueError(f"devices is {devices!r}; give 'all', a number, or a list from {source}")
    if not local and len({device.process_index for device in chosen}) < jax.process_count():
        raise ValueError("devices leaves out some hosts, and all must take part in a fit; give 'all'")
    return Mesh(np.array(chosen), ("rows",))


def on_each(tree: Any, mesh: Mesh | None) -> Any:
    """A whole copy on every device. Across hosts, JAX checks that they all hold the same values."""
    if mesh is None:
        return jax.device_put(tree)
    # The first transfer casts to JAX's types, without which the hosts' comparison would fail on float64.
    return jax.device_put(jax.device_get(jax.device_put(tree)), NamedSharding(mesh, PartitionSpec()))


def agreed(score: float, mesh: Mesh | None) -> np.float64:
    """Host 0's score, so that hosts which round differently still stop together."""
    if mesh is None or not mesh.is_multi_process:
        return np.float64(score)
    return np.float64(multihost_utils.broadcast_one_to_all(np.float32(score)))


def by_rows(tree: Any, mesh: Mesh | None) -> Any:
    """Inside `jit`, shares the leading axis out among the devices. It need not divide evenly."""
    return _laid_out(tree, mesh, PartitionSpec("rows"))


def whole(tree: Any, mesh: Mesh | None) -> Any:
    """Inside `jit`, asks for a whole copy on every device."""
    return _laid_out(tree, mesh, PartitionSpec())


def with_automatic_axes(function: Callable[..., Any], x: Any) -> Callable[..., Any]:
    """Lets the compiler lay out a function's work, where the mesh of `x` wants each layout spelled out.

    The results are shared out by rows, as `x` is.
    """
    sharding = jax.typeof(x).sharding if isinstance(x, jax.Array) else None
    if sharding is None or not sharding.mesh.explicit_axes:
        return function

    def laid_out(*arguments: Any) -> Any:
        with jax.sharding.use_abstract_mesh(sharding.mesh):
            return jax.sharding.auto_axes(function, out_sharding=PartitionSpec(sharding.spec[0]))(*arguments)

    return laid_out


def _laid_out(tree: Any, mesh: Mesh | None, layout: PartitionSpec) -> Any:
    return tree if mesh is None else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, layout))
