"""Tells a model's training and validation rows from new ones, row by row, by short hashes."""

import base64
import hashlib
import zlib

import numpy as np

from dmp_jax.core.node import Settings

MOST_ROWS = 100_000
"""No more rows of a part are hashed or summarised, which bounds the time and the model file's size."""
# Matches are put down to chance until there are this many standard errors more than chance gives.
_STANDARD_ERRORS = 3


class RowParts(Settings):
    """32-bit hashes of the rows of each part, in base 64.

    Attributes:
        chance: at most this share of new cases equal an old one, as happens with few and coarse columns.
    """

    training: str
    validation: str
    chance: float

    @classmethod
    def of(cls, training: np.ndarray, validation: np.ndarray) -> "RowParts":
        """Takes [N, D] numbers of each part."""
        hashes = _hashes(training), _hashes(validation)
        counts = np.unique(np.concatenate(hashes), return_counts=True)[1]
        texts = [base64.b64encode(np.unique(part).tobytes()).decode() for part in hashes]
        chance = min(1.0, float((counts[counts > 1].sum() + 1) / counts.sum()))
        return cls(training=texts[0], validation=texts[1], chance=chance)

    def find(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N] masks of the training rows and of the validation rows among [N, D] numbers."""
        hashes = _hashes(numbers)
        training, validation = (
            np.isin(hashes, np.frombuffer(base64.b64decode(text), "<u4"))
            for text in (self.training, self.validation)
        )
        margin = _STANDARD_ERRORS * np.sqrt(self.chance * (1 - self.chance) / len(hashes))
        beyond_chance = np.mean(training | validation) > self.chance + margin
        return training & ~validation & beyond_chance, validation & beyond_chance


def digest(numbers: np.ndarray) -> str:
    """Identifies the rows of [N, D] numbers, in whatever order. Repeats count, as few may be distinct."""
    return hashlib.sha256(
        b"".join(sorted(row.tobytes() for row in np.nan_to_num(numbers, nan=np.inf)))
    ).hexdigest()


def _hashes(numbers: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row.tobytes()) for row in np.nan_to_num(numbers, nan=np.inf)], "<u4")
