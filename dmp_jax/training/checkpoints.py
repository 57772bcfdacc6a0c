"""Orbax checkpoints of a fit. Each run of the training loop is a stage, with a folder of its own."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dmp_jax.tables.atomic import replacing

_MARK = "fit.txt"
# Raise it when the loop's state changes its meaning, so that no fit resumes from an older one.
_VERSION = 2


class Stage:
    """The latest state of one run of the loop. Orbax commits a write by renaming, and then drops the last."""

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._folder, self._args = folder, ocp.args
        with self._explained("open", "check its permissions and the free space"):
            self._manager = ocp.CheckpointManager(folder, options=options)

    def restore(self, like: Any) -> Any:
        """The saved tree, or `like` itself if there is none."""
        if (step := self._manager.latest_step()) is None:
            return like
        with self._explained("read", "delete that folder to train its stage again"):
            saved = self._manager.restore(step, args=self._args.StandardRestore(_by_name(like)))

        def restored(path: Any, leaf: Any) -> Any:
            if _is_key(leaf):
                return jax.random.wrap_key_data(saved[_name(path)], impl=jax.random.key_impl(leaf))
            return saved.get(_name(path), leaf)

        return jax.tree.map_with_path(restored, like)

    def save(self, step: int, tree: Any) -> None:
        with self._explained("write", "the last whole one is kept, so free some space and fit again"):
            self._manager.save(step, args=self._args.StandardSave(_by_name(tree)))

    @contextlib.contextmanager
    def _explained(self, verb: str, remedy: str) -> Iterator[None]:
        try:
            yield
        # TensorStore, under Orbax, reports a full disk as a ValueError; Orbax wraps some in a bare Exception.
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise CheckpointError(
                f"cannot {verb} a checkpoint in {self._folder} ({cause}); {remedy}"
            ) from error


class CheckpointError(OSError):
    """A checkpoint could not be read or written."""


class Checkpoints:
    """The folder of one fit, which `identity` describes. A folder that holds anything else is refused."""

    def __init__(self, folder: str | os.PathLike[str], identity: Any) -> None:
        self.folder = Path(folder).expanduser().resolve()
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"checkpoint is {folder}, which is a file; name a folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        mark, text = self.folder / _MARK, f"dmp_jax checkpoints {_VERSION} {_digest(identity)}\n".encode()
        names = [path.name for path in self.folder.iterdir() if not path.name.startswith(".")]
        if names and _MARK not in names:
            raise ValueError(f"checkpoint is {folder}, which holds other files; name a new or empty folder")
        if not any(self.folder.glob("stage_*/*")):
            with replacing(mark) as draft:
                draft.write_bytes(text)
        elif mark.read_bytes() != text:
            raise ValueError(
                f"{folder} holds the checkpoints of a fit with other data, settings or key; "
                "name another folder, or delete that one"
            )

    def stage(self, number: int, name: str) -> Stage:
        """The name is for whoever looks in the folder; a stage that was begun under another goes on."""
        plain = re.sub(r"\W+", "_", name.lower())[:40]
        return Stage(next(self.folder.glob(f"stage_{number}_*"), self.folder / f"stage_{number}_{plain}"))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _by_name(tree: Any) -> dict[str, np.ndarray]:
    """Orbax refuses an array of no size."""
    plain = jax.tree.map(lambda leaf: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf), tree)
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(plain) if leaf.size}


def _is_key(leaf: Any) -> bool:
    """Some optimisers keep a random key in their state."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _digest(tree: Any) -> str:
    leaves, structure = jax.tree.flatten(tree)
    digest = hashlib.sha256(str(structure).encode())
    for leaf in map(np.ascontiguousarray, leaves):
        digest.update(f"{leaf.dtype} {leaf.shape}".encode())
        digest.update(repr(leaf.tolist()).encode() if leaf.dtype == object else leaf.data)
    return digest.hexdigest()
