"""Draws the cases that buy more than the model wants, and the order in which they do."""

from typing import Any

import jax
import numpy as np

from dmp_jax.core.node import Array, is_traced, namespace
from dmp_jax.core.stop import Limits


def with_exploration(limits: Limits, explore: Any, key: Any) -> Limits:
    """The limits of B cases, each of which explores with the chance `explore`.

    A case with a key of its own draws as the first row of a table would, so a live case equals its replay.
    """
    if explore is None:
        return limits
    rows, count = limits.forbidden.shape
    chances = explore if is_traced(explore) else read_chances(explore, rows)
    words = key_words(key)
    if words.shape[:-1] not in ((), (rows,)):
        raise ValueError(f"key has the shape {words.shape[:-1]}; give one key, or one for each row")
    xp = namespace(chances, words)
    seeds = xp.arange(rows, dtype=np.uint32) * np.uint32(words.ndim == 1)
    for place in range(words.shape[-1]):
        seeds = _hash(_hash(seeds) ^ words[..., place])
    draws = _hash(_hash(seeds)[:, None] + xp.arange(count + 1, dtype=np.uint32))
    explores = (draws[:, 0] >> 8).astype(np.float32) / 2**24 < xp.asarray(chances, np.float32)
    ranks = xp.argsort(draws[:, 1:], axis=1, stable=True).astype(np.int32) + 1
    return limits.replace(extras=ranks * explores[:, None])


def read_chances(explore: Any, num_rows: int) -> np.ndarray:
    """[N] checked chances, from one for each row or one for all."""
    try:
        chances = np.asarray(explore, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"explore is {explore!r}, which is not a number") from None
    if chances.shape not in ((), (num_rows,)):
        raise ValueError(f"explore has the shape {chances.shape}; give one value, or one for each row")
    if (wrong := ~((chances >= 0) & (chances <= 1))).any():
        raise ValueError(f"explore is {chances[wrong].flat[0]:g}; it must be a share between 0 and 1")
    return np.broadcast_to(chances, num_rows)


def key_words(key: Any) -> Array:
    """[..., W] the 32-bit words of a seed, or of JAX keys of either kind."""
    if isinstance(key, int | np.integer) and 0 <= key < 2**64:
        return np.array(divmod(int(key), 2**32), np.uint32)
    if hasattr(key, "dtype") and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or not key.ndim:
        raise ValueError("explore needs key, a JAX key or a seed from 0 up, and a new one for each call")
    return key if is_traced(key) else np.asarray(key)


def _hash(words: Array) -> Array:
    """MurmurHash3's last step. JAX's own streams may change with its version, and a stored case must not."""
    words = words + np.uint32(0x9E3779B9)
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)
