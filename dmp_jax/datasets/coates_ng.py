"""Single-layer k-means image features (Coates, Lee and Ng, AISTATS 2011).

Patches are normalised, whitened, compared with a dictionary of centroids, and pooled over the image's
four quadrants. 100 centroids give the 400 features that the DMP paper uses for CIFAR-10.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

__all__ = ["features", "learn_dictionary"]

# A patch's side in pixels, as Coates, Lee and Ng recommend.
PATCH = 6
# Keep flat patches and weak directions from being blown up into noise; the first is in 0..255 units.
_VARIANCE_FLOOR = 10.0
_EIGENVALUE_FLOOR = 0.1
# Every patch's distance to every centroid is held at once, so batches are small.
_IMAGES_PER_BATCH = 20


class Dictionary(NamedTuple):
    """What is learned from the training images. P is the number of values in a patch."""

    mean: jax.Array  # [P]
    whitening: jax.Array  # [P, P]
    centroids: jax.Array  # [K, P]


def learn_dictionary(
    key: jax.Array,
    images: np.ndarray,
    *,
    num_centroids: int = 100,
    num_patches: int = 100_000,
    iterations: int = 30,
) -> Dictionary:
    """Learns ZCA whitening and k-means centroids from random patches of `images` [N, H, W, C], in 0..255."""
    patch_key, centroid_key = jax.random.split(key)
    count, height, width, _ = images.shape
    limits = np.array([[count], [height - PATCH + 1], [width - PATCH + 1]])
    image, top, left = np.asarray(jax.random.randint(patch_key, (3, num_patches), 0, limits))
    windows = np.lib.stride_tricks.sliding_window_view(images, (PATCH, PATCH), axis=(1, 2))
    patches = windows[image, top, left].transpose(0, 2, 3, 1).reshape(num_patches, -1)
    return _learn(centroid_key, patches, num_centroids, iterations)


def features(dictionary: Dictionary, images: np.ndarray) -> np.ndarray:
    """Encodes `images` [N, H, W, C] as [N, 4 K]: each centroid's mean activation, quadrant by quadrant."""
    starts = tqdm(range(0, len(images), _IMAGES_PER_BATCH), "Image features", disable=None, leave=False)
    return np.concatenate(
        [np.asarray(_encode(dictionary, images[i : i + _IMAGES_PER_BATCH])) for i in starts]
    )


def _normalise(patches: jax.Array) -> jax.Array:
    centred = patches - patches.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + _VARIANCE_FLOOR)


def _squared_distances(points: jax.Array, centroids: jax.Array) -> jax.Array:
    return (points**2).sum(-1, keepdims=True) - 2 * points @ centroids.T + (centroids**2).sum(-1)[None]


@jax.jit(static_argnums=(2, 3))
def _learn(key: jax.Array, patches: jax.Array, num_centroids: int, iterations: int) -> Dictionary:
    patches = _normalise(patches.astype(jnp.float32))
    mean = patches.mean(0)
    centred = patches - mean[None]
    variances, axes = jnp.linalg.eigh(centred.T @ centred / len(centred))
    whitening = (axes * jax.lax.rsqrt(variances + _EIGENVALUE_FLOOR)[None]) @ axes.T
    white = centred @ whitening

    def move_centroids(_: int, centroids: jax.Array) -> jax.Array:
        nearest = _squared_distances(white, centroids).argmin(-1)
        sums = jax.ops.segment_sum(white, nearest, num_centroids)
        members = jnp.bincount(nearest, length=num_centroids)[:, None].astype(jnp.float32)
        return jnp.where(members > 0, sums / jnp.maximum(members, 1), centroids)

    # Starting near the origin leaves fewer centroids with a single patch than starting on patches does.
    start = 0.1 * jax.random.normal(key, (num_centroids, white.shape[1]))
    return Dictionary(mean, whitening, jax.lax.fori_loop(0, iterations, move_centroids, start))


@jax.jit
def _encode(dictionary: Dictionary, images: jax.Array) -> jax.Array:
    count, height, width, _ = images.shape
    rows, columns = height - PATCH + 1, width - PATCH + 1
    pixels = images.astype(jnp.float32)
    shifted = [pixels[:, i : i + rows, j : j + columns] for i in range(PATCH) for j in range(PATCH)]
    patches = jnp.concatenate(shifted, axis=-1).reshape(count * rows * columns, -1)
    white = (_normalise(patches) - dictionary.mean[None]) @ dictionary.whitening
    distances = jnp.sqrt(jnp.maximum(_squared_distances(white, dictionary.centroids), 0))
    # The "triangle" activation: how much nearer than average each centroid is.
    active = jnp.maximum(distances.mean(-1, keepdims=True) - distances, 0).reshape(count, rows, columns, -1)
    quadrants = [
        quadrant.mean((1, 2))
        for half in jnp.array_split(active, 2, axis=1)
        for quadrant in jnp.array_split(half, 2, axis=2)
    ]
    return jnp.concatenate(quadrants, axis=-1)
