"""Colour and texture features for the DMP paper's Scene task: 60 columns in 28 groups.

The paper gives the size of each family but neither the formulas nor the groups; docs/datasets.md sets out
this reading. No group reuses another's work, so each has a price of its own. Only decoding is shared.
"""

from __future__ import annotations

import functools
import io
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from dmp_jax.datasets.grouping import consecutive
from dmp_jax.tables.modalities import Modalities

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["extractors", "measure", "modalities"]

Item = bytes | str | os.PathLike[str]
DECODE = "decode"
_SMALLEST_SIDE = 65  # Coarseness compares two neighbouring windows of 32 pixels.
_GREY_LEVELS = 16  # Of Haralick's co-occurrence matrix.
_IMAGES_PER_BATCH = 10  # Decoded and timed together.


def decode(items: Sequence[Item]) -> list[Image]:
    """Decodes image files, given as paths or as their bytes, to RGB."""
    import PIL.Image

    images = []
    for item in items:
        with PIL.Image.open(io.BytesIO(item) if isinstance(item, bytes) else item) as file:
            images.append(file.convert("RGB"))
        if min(file.size) < _SMALLEST_SIDE:
            raise ValueError(
                f"An image is {file.width}×{file.height} pixels, too small for the texture features. "
                f"Enlarge it to at least {_SMALLEST_SIDE} pixels a side."
            )
    return images


def _grey(image: Image) -> np.ndarray:
    return np.asarray(image.convert("L"), np.float32) / 255


def _cell(image: Image, row: int, column: int, cells: int) -> Image:
    width, height = image.size
    left, right = width * column // cells, width * (column + 1) // cells
    return image.crop((left, height * row // cells, right, height * (row + 1) // cells))


def _quadrant_colours(image: Image) -> np.ndarray:
    quadrants = [_cell(image, row, column, 2) for row in range(2) for column in range(2)]
    counts = np.array([quadrant.histogram() for quadrant in quadrants]).reshape(12, 256)
    return counts @ np.linspace(0, 1, 256) / counts.sum(1)


def _mean_hue(image: Image, row: int, column: int) -> float:
    return np.asarray(_cell(image, row, column, 3).convert("HSV"))[..., 0].mean() / 255


def _colour_histogram(image: Image) -> np.ndarray:
    hue, saturation, value = (np.asarray(band) for band in image.convert("HSV").split())
    # Shifted by half a bin so that the reds, which lie at both ends of the scale, stay together.
    bins = (hue + np.uint8(32)) // 64 * 4 + saturation // 128 * 2 + value // 128
    return np.bincount(bins.ravel(), minlength=16) / bins.size


def _contrast(image: Image) -> float:
    """Tamura's contrast: the standard deviation over the fourth root of the kurtosis."""
    grey = _grey(image)
    squares = (grey - grey.mean(dtype=np.float64)) ** 2
    fourth_moment = (squares**2).mean()
    return squares.mean() / fourth_moment**0.25 if fourth_moment > 0 else 0.0


def _directionality(image: Image) -> np.ndarray:
    """The share of pixels on an edge whose gradient points at 0, 45, 90 and 135 degrees."""
    down, across = np.gradient(_grey(image))
    edge = np.hypot(down, across) > 0.02
    direction = np.rint(np.arctan2(down[edge], across[edge]) / (np.pi / 4)).astype(int) % 4
    return np.bincount(direction, minlength=4) / edge.size


def _coarseness(image: Image, axis: int) -> float:
    """Tamura's coarseness along one axis: the mean size of the windows that differ most across a pixel."""
    from scipy import ndimage

    grey = _grey(image)
    strongest, best_size = np.zeros_like(grey), np.ones_like(grey)
    for size in (2, 4, 8, 16, 32):
        means = ndimage.uniform_filter(grey, size)
        position, last = np.arange(grey.shape[axis]), grey.shape[axis] - 1
        ahead = means.take(np.minimum(position + size // 2, last), axis)
        behind = means.take(np.maximum(position - size // 2, 0), axis)
        difference = np.abs(ahead - behind)
        best_size[difference > strongest + 1e-6] = size
        strongest = np.maximum(strongest, difference)
    return best_size.mean()


@functools.cache
def _gabor_kernel(wavelength: int, degrees: int) -> np.ndarray:
    sigma = 0.56 * wavelength  # A bandwidth of one octave.
    radius = int(np.ceil(3 * sigma))
    down, across = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    along = across * np.cos(np.radians(degrees)) + down * np.sin(np.radians(degrees))
    envelope = np.exp(-(across**2 + down**2) / (2 * sigma**2))
    envelope /= envelope.sum()
    wave = np.exp(2j * np.pi * along / wavelength)
    # Without its mean, the filter answers to texture and not to brightness.
    return (envelope * (wave - (envelope * wave).sum())).astype(np.complex64)


def _gabor(image: Image, wavelength: int, degrees: int) -> float:
    from scipy import signal

    return np.abs(signal.fftconvolve(_grey(image), _gabor_kernel(wavelength, degrees), "valid")).mean()


def _haralick(image: Image) -> np.ndarray:
    """Energy, contrast, homogeneity and entropy of the co-occurrence of grey levels in adjacent pixels."""
    level = np.asarray(image.convert("L")) // (256 // _GREY_LEVELS)
    pairs = [(level[:, :-1], level[:, 1:]), (level[:-1], level[1:])]
    counts = sum(np.bincount((a * _GREY_LEVELS + b).ravel(), minlength=_GREY_LEVELS**2) for a, b in pairs)
    matrix = np.reshape(counts, (_GREY_LEVELS, _GREY_LEVELS))
    share = (matrix + matrix.T) / (2 * matrix.sum())
    gap = np.subtract.outer(np.arange(_GREY_LEVELS), np.arange(_GREY_LEVELS)) ** 2
    seen = share[share > 0]
    return np.array([(share**2).sum(), (share * gap).sum(), (share / (1 + gap)).sum(), -seen @ np.log2(seen)])


class _Group(NamedTuple):
    width: int
    describe: Callable[[Image], Any]


GROUPS: dict[str, _Group] = {
    "rgb": _Group(12, _quadrant_colours),
    **{
        f"hue_{row}{column}": _Group(1, functools.partial(_mean_hue, row=row, column=column))
        for row in range(3)
        for column in range(3)
    },
    "histogram": _Group(16, _colour_histogram),
    "contrast": _Group(1, _contrast),
    "directionality": _Group(4, _directionality),
    "coarseness_across": _Group(1, functools.partial(_coarseness, axis=1)),
    "coarseness_down": _Group(1, functools.partial(_coarseness, axis=0)),
    **{
        f"gabor_{length}_{angle}": _Group(1, functools.partial(_gabor, wavelength=length, degrees=angle))
        for length in (4, 8, 16)
        for angle in (0, 45, 90, 135)
    },
    "haralick": _Group(4, _haralick),
}
COLUMNS = consecutive({name: group.width for name, group in GROUPS.items()})


def _extract(
    group: _Group, items: Sequence[Item], shared: Mapping[str, Sequence[Image]] | None = None
) -> np.ndarray:
    images = shared[DECODE] if shared else decode(items)
    return np.array([group.describe(image) for image in images], np.float32).reshape(len(items), group.width)


def extractors() -> dict[str, Callable[..., Any]]:
    """The extractor of each of the 28 groups, in column order, and of the fee "decode" that they require.

    A group's extractor maps a list of n image files (paths or bytes) to [n, columns]. Its second argument,
    `{"decode": images}`, saves decoding them again, and may be left out.
    """
    return {DECODE: decode} | {name: functools.partial(_extract, group) for name, group in GROUPS.items()}


def measure(items: Sequence[Item]) -> tuple[np.ndarray, dict[str, float]]:
    """Computes every feature of the images and times each extractor.

    Returns:
        The features [n, 60], and the CPU seconds per image of "decode" and of each group.
    """
    if not len(items):
        raise ValueError("There are no images to measure. Pass at least one.")
    for group in GROUPS.values():  # Imports and kernels are paid for once, not per image.
        _extract(group, items[:1])
    seconds = dict.fromkeys([DECODE, *GROUPS], 0.0)

    def timed(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        seconds[name] += (time.thread_time() - start) / len(items)
        return result

    blocks = []
    for start in tqdm(range(0, len(items), _IMAGES_PER_BATCH), "Scene features", disable=None, leave=False):
        batch = items[start : start + _IMAGES_PER_BATCH]
        shared = {DECODE: timed(DECODE, decode, batch)}
        blocks.append(
            np.hstack([timed(name, _extract, group, batch, shared) for name, group in GROUPS.items()])
        )
    return np.vstack(blocks), seconds


def modalities(seconds: Mapping[str, float]) -> Modalities:
    """The price list for `extractors`, in whole microseconds. Every group requires the fee "decode".

    Args:
        seconds: The times from `measure`, or `load("scene").seconds`.
    """
    if absent := [name for name in (DECODE, *GROUPS) if name not in seconds]:
        raise ValueError(f"seconds has no time for {absent[0]!r}. Pass the times that measure returns.")
    rows = {name: {"name": name, "cost": max(round(seconds[name] * 1e6), 1)} for name in (DECODE, *GROUPS)}
    for name, columns in COLUMNS.items():
        rows[name] |= {"columns": columns, "requires": [DECODE]}
    return Modalities.from_rows(rows.values())
