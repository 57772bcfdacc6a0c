"""Reading a column as numbers, which may carry a unit or be a limit of detection."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmp_jax.tables import numerals
from dmp_jax.tables.cells import SINCE_1970, Cells, as_text, matching
from dmp_jax.tables.names import fold, listed, quoted
from dmp_jax.tables.notation import LARGEST, Notation
from dmp_jax.tables.numerals import unit_key
from dmp_jax.tables.times import DURATION, read_durations
from dmp_jax.tables.words import MISSING, truth

# "<10" is read as 9.99: far enough from the limit to differ from it in float32, and no further.
_BEYOND_SHARE, _BEYOND_ZERO = 1e-3, 1e-6
# More different numbers than this are measurements, whatever words stand among them.
_MANY_LEVELS = 20
# Up to this many different values in words, such as "1 week" and "2 months", do well enough as categories.
_FEW_LEVELS, _WORD = 8, re.compile(r"(?i)day|[^\W\d_]{4}[\w ]*")
# More different endings than this are no units: the column holds addresses or ids.
_MOST_UNITS = 5
_LAB_FLAGS = {"H", "L", "HH", "LL"}


class Measurements:
    """Which of a column's T distinct texts are numbers, in what unit, and under which decimal mark.

    Args:
        cells: The column.
        expected: What is known of it. Without a kind, the cells decide its unit.

    Attributes:
        fits: By decimal mark, [T] the texts that are numbers under it.
        ambiguous: [T] those that are a different number under each.
        unit: The column's unit, if it has one.
    """

    kind = "number"

    def __init__(self, cells: Cells, expected: Notation) -> None:
        self.cells, self._expected, self._numerals = cells, expected, cells.plain
        self._units = np.full(len(cells.texts), "", object)
        self._beyond, self._is_limit = np.zeros(len(cells.texts)), np.zeros(len(cells.texts), bool)
        self._match_numerals()
        if (rest := cells.filled & ~self._valid).any():
            self._take_apart(rest)
            self._match_numerals()
        self._by_unit = self._group_by_unit()
        commonest = max(self._by_unit.values(), key=lambda texts: cells.counts[texts].sum(), default=None)
        found = cells.unit or (None if commonest is None else self._units[commonest.argmax()])
        self.unit = expected.unit if expected.kind else found

    def _match_numerals(self) -> None:
        self._plain = _plain_numbers(self._numerals, self.cells.filled)
        points = self._matching(".") if self._plain is None else np.isfinite(self._plain)
        commas = self._matching(",")
        self.fits, self._valid, self.ambiguous = {".": points, ",": commas}, points | commas, points & commas
        self.ambiguous[self.ambiguous] = matching(self._numerals.filter(self.ambiguous), "[.,]")

    def _matching(self, mark: str) -> np.ndarray:
        return matching(self._numerals, f"^{numerals.PATTERNS[mark]}$")

    def has_commas(self) -> bool:
        return self._plain is None and bool(matching(self._numerals.filter(self._valid), ",").any())

    def _take_apart(self, rest: np.ndarray) -> None:
        """Leaves only the numeral of each text that is more than one."""
        places, texts = np.flatnonzero(rest), self.cells.plain.filter(rest)
        found = texts.to_pylist()
        for index, text in enumerate(found):
            if amount := numerals.split_amount(text):
                place = places[index]
                found[index], self._units[place], self._beyond[place], self._is_limit[place] = amount
            elif self._takes_as_truth(text):
                found[index] = str(int(bool(truth(text))))
        timed = np.flatnonzero(matching(texts, DURATION)).tolist()
        for index, duration in zip(timed, read_durations([found[index] for index in timed]), strict=True):
            if not np.isnan(duration):
                # Written with no decimal mark, so that it is no evidence of the column's.
                found[index], self._units[places[index]] = f"{round(duration * 1e6)}e-6", "s"
        self._numerals = pc.replace_with_mask(self._numerals, pa.array(rest), as_text(found))

    def _takes_as_truth(self, text: str) -> bool:
        if self._expected.is_first_release:
            return text.lower() in ("true", "false")
        return self._expected.kind == "yes/no" and truth(text) is not None

    def _group_by_unit(self) -> dict[str, np.ndarray]:
        """By unit, [T] the texts that carry it. A text whose ending proves to be no unit is no number."""
        self._units[~self._valid] = ""
        endings = set(self._units.tolist()) - {""}
        if not endings:
            return {}
        has_bare = len(self.cells.numbers) or (self._valid & (self._units == "")).any()
        spaced = matching(self.cells.plain, " ")
        # With nothing else to go by, "2.8 L" may be litres.
        may_be_flags = has_bare or (self._expected.kind and endings != {"L"})
        if endings <= _LAB_FLAGS and may_be_flags and not self._expected.unit:
            self._valid &= (self._units == "") | spaced | (len(endings) > 1)
            self._units[:] = ""
        elif not self._expected.kind and len(set(map(unit_key, endings))) > _MOST_UNITS:
            self._valid &= self._units == ""
        elif not self._expected.kind and (has_bare or self._are_lettered(endings)):
            # Stage 2b, or a typing error such as 12O.
            letter = np.array([len(unit) == 1 and unit.isalpha() for unit in self._units])
            self._valid &= spaced | ~letter | matching(self.cells.plain, DURATION)
        self._units[~self._valid] = ""
        keys = np.array([unit and unit_key(unit) for unit in self._units], object)
        return {key: keys == key for key in dict.fromkeys(keys.tolist()) if key}

    def _are_lettered(self, endings: set[str]) -> bool:
        """Whether the texts are whole numbers that end in different single letters."""
        are_letters = len(endings) > 1 and max(map(len, endings)) == 1
        return are_letters and not matching(self._numerals.filter(self._valid), "[.,]").any()

    def are_all_bare(self) -> bool:
        """Whether every filled cell is a number and nothing more."""
        return self._numerals is self.cells.plain and not self.cells.unit

    def prevail(self) -> bool:
        """Whether the column is one of numbers, perhaps with mistakes, rather than one of categories."""
        cells, stray = self.cells, self.cells.filled & ~self._valid
        exact = self._valid & ~self._is_limit
        if not cells.filled.any():
            # "None" and "-" stand for a missing number only beside numbers.
            return bool(len(cells.numbers) or cells.among(MISSING).all())
        if self.are_all_bare():
            return True
        bare = cells.counts[exact & (self._units == "")].sum() + len(cells.numbers)
        stored_levels = len(np.unique(cells.numbers))
        levels, numeric_levels = (texts.sum() + stored_levels for texts in (cells.filled, self._valid))
        if 2 * bare >= cells.counts[cells.filled].sum() + len(cells.numbers):
            return True
        if numeric_levels > max(_MANY_LEVELS, levels / 2):
            return True
        if not stray.any() and (exact.any() or stored_levels):
            are_words = all(map(_WORD.fullmatch, self._units[self._units != ""]))
            if len(self._by_unit) < 2 or levels > _FEW_LEVELS or not are_words:
                return True
            self._warn_of_categories(levels, f"it has the units {self._listed_units()}")
        numeric_looking = stray & matching(cells.plain, "^[^A-Za-z]?[0-9]")
        if stray.any() and numeric_levels + numeric_looking.sum() > max(_FEW_LEVELS, levels / 2):
            self._warn_of_categories(levels, f"{quoted(cells.first(stray)[1])} is not one number")
        return False

    def _warn_of_categories(self, levels: int, reason: str) -> None:
        warnings.warn(
            f"column {quoted(self.cells.name)} is read as {levels:,} unordered categories, since {reason}. "
            "If it holds measurements, write each as one number, all in one unit.",
            stacklevel=2,
        )

    def _listed_units(self) -> str:
        return listed(self._units[texts.argmax()] for texts in self._by_unit.values())

    def check(self, other_remedy: str) -> None:
        """Refuses a cell that is no number, or is in another unit."""
        cells = self.cells
        cells.refuse(
            cells.filled & ~self._valid,
            "is not a number" + ", nor yes or no" * (self._expected.kind == "yes/no"),
            f"{cells.or_delete(cells.filled & ~self._valid)}"
            f"Write a finite number, a limit such as <0.01, or nothing if there is no result{other_remedy}.",
        )
        if cells.unit == SINCE_1970 and len(cells.numbers):
            raise ValueError(f"column {quoted(cells.name)} holds times, but held numbers in training.")
        if cells.unit and self.unit and unit_key(cells.unit) != unit_key(self.unit):
            raise ValueError(
                f"column {quoted(cells.name)} is in {quoted(cells.unit)}, but was in {quoted(self.unit)} in "
                "training. Convert it."
            )
        for key, texts in self._by_unit.items():
            unit = self._units[texts.argmax()]
            if self.unit and key != unit_key(self.unit):
                problem = f"is in {quoted(unit)}, but the column's unit is {quoted(self.unit)}"
                cells.refuse(texts, problem, f"Convert two different units to one{other_remedy}.")
            elif not self.unit and not re.search(
                rf"(?<![^\W_]){re.escape(fold(unit))}(?![^\W_])", fold(cells.name)
            ):
                problem = "has a unit, and the training rows had none to check it against"
                cells.refuse(texts, problem, "Write a finite number in their unit, and leave the unit out.")
        bare = self._valid & (self._units == "")
        if self._by_unit and not (self._expected.kind or cells.unit) and (bare.any() or len(cells.numbers)):
            warnings.warn(
                f"column {quoted(cells.name)} has numbers both with and without the unit "
                f"{quoted(self.unit)}. All are taken to be in it.",
                stacklevel=2,
            )

    def presumed(self, *, point: bool) -> str | None:
        """The decimal mark to take when nothing shows one. `point` is whether `1.234` may have a point."""
        if self.unit in ("$", "£") and not matching(self._numerals, r"\.").any():
            return "."
        return "." if point and not self.has_commas() else None

    def doubt(self) -> str:
        """The message for a column whose decimal mark stays open."""
        place, text = self.cells.first(self.ambiguous)
        numeral = self._numerals[int(self.cells.codes[np.argmax(self.ambiguous[self.cells.codes])])].as_py()
        return (
            f"{place}: {quoted(text)} {numerals.ambiguity(numerals.readings(numeral))}. Write it without a "
            "thousands mark, or give the command --decimal=point or --decimal=comma."
        )

    def values(self, mark: str) -> np.ndarray:
        """[N] the numbers, with NaN where there is none."""
        self.cells.refuse(
            self._valid & ~self.fits[mark],
            f"does not fit the decimal {numerals.MARK_NAMES[mark]} that the column is read with",
            "Write all its numbers in one way.",
        )
        if (values := self._plain) is None or mark == ",":
            texts = pc.if_else(self._valid, self._numerals, None)
            for character in numerals.GROUPING[mark]:
                texts = pc.replace_substring(texts, character, "")
            values = np.asarray(pc.ascii_ltrim(pc.replace_substring(texts, ",", "."), "+").cast(pa.float64()))
        self.cells.refuse(
            np.abs(values) > LARGEST, "is too large", f"Write a finite number below {LARGEST:g}."
        )
        if self._beyond.any():
            values = values + self._beyond * np.where(
                values == 0, _BEYOND_ZERO, np.abs(values) * _BEYOND_SHARE
            )
        values = values[self.cells.codes]
        return values if self.cells.stored is None else np.where(np.isnan(values), self.cells.stored, values)


def _plain_numbers(texts: pa.Array, filled: np.ndarray) -> np.ndarray | None:
    """The texts as Arrow reads them, if it can read all that are filled, as in most columns."""
    try:
        values = np.asarray(pc.if_else(filled, texts, None).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values[filled]).all() else None
