"""From a data set's name to its prepared TFDS builder. TFDS is imported only when one is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dmp_jax.datasets import cache, catalog
from dmp_jax.datasets.cache import Folder
from dmp_jax.datasets.loading import source_files

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder


def builder(
    name: str, *, seed: int = 0, data_dir: Folder | None = None, cache_dir: Folder | None = None
) -> DatasetBuilder:
    """The prepared TFDS builder of `load(name).split(seed)`, ready for `as_data_source`.

    Its splits are "train", "validation" and "test". Its examples hold "features" and "label", and its
    `info.metadata` holds "group", "costs", "names", "class_names", "subset", "comparable" and "note".
    """
    from dmp_jax.datasets import builders

    entry = catalog.find(name)
    prepared = builders.BUILDERS[entry.name](
        config=builders.repeat(seed),
        data_dir=cache.cache_folder(cache_dir)
        / "tfds"
        / cache.fingerprint(source_files(entry, data_dir, cache_dir)),
        source_dir=data_dir,
        cache_dir=cache_dir,
    )
    prepared.download_and_prepare()
    return prepared
