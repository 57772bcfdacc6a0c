"""The rows of a sheet that are no cases: units under the header, subtotals, totals and notes."""

import itertools
import re
import statistics
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dmp_jax.tables import numerals
from dmp_jax.tables.header import Cell
from dmp_jax.tables.names import clean, fold, quoted
from dmp_jax.tables.words import MISSING_NUMBER, category, spreadsheet_error

Row = tuple[int, Sequence[Cell]]
"""A row's number in the file, and its cells."""

# Margins are looked for in this many rows at the head and at the foot.
_HEAD_ROWS, _FOOT_ROWS = 2, 20
# Past a sheet's first rows, so many are held at once. With more, Python's garbage collector doubles the time.
_BATCH_ROWS = 100
# With fewer cases above it, a row may equal their sum by chance.
_ENOUGH_CASES = 5
_TOTAL = re.compile(
    r"(?:(?:grand|overall|column|sub)[ -]?)?(?:totals?|sum|mean|average|avg|median|count)(?: .*)?"
    r"|.* total|(?:gesamt|summe|mittelwert|moyenne|somme|suma|totale|totaal)\w*|合计|合計|总计"
)
# These are also names and codes, so they count only in a row with gaps.
_STATISTIC = re.compile(r"n|all|overall|min|max|minimum|maximum|sd|std|stdev|std dev|standard deviation")
_ROW_COUNT = re.compile(r"\(?[0-9,]+ (?:rows?|row\(s\)|records?|results?)\b.*")
_NOTE = re.compile(r"[*#†‡§©`=_].*|---.*|[^:]*[^\W\d_]:(?: .*)?", re.DOTALL)
# A unit's digits follow a letter or a sign, as in kg/m2, or are a power of ten.
_UNIT = re.compile(r"(?:[^0-9]|10[\^*Ee³⁶⁹¹]|1/).{0,24}")


class Margins:
    """Skips the margins of one sheet, and says so.

    Args:
        path: The file, for messages.
        header: The names of its columns.
        label: The position of the label's column, which every case fills.
        categories: By position, the categories that a model knows. A cell with one of them is no heading.

    Attributes:
        units: By position, what a row of units has stated. It is filled before the first case is given.
    """

    def __init__(
        self,
        path: str,
        header: Sequence[str],
        *,
        label: int | None = None,
        categories: Mapping[int, Collection[str]] | None = None,
    ) -> None:
        self._path, self._header, self._label, self._categories = path, list(header), label, categories or {}
        self.units: dict[int, str] = {}

    def cases(self, rows: Iterator[Row], at_once: int) -> Iterator[Row]:
        """The other rows. The sums of a sheet are known if it has no more than `at_once`."""
        return itertools.chain.from_iterable(self._batches(rows, max(at_once, _BATCH_ROWS)))

    def are_all_cases(self, firsts: pa.ChunkedArray) -> bool:
        """Whether rows far from the head and the foot hold no margin, going by their first cells alone."""
        suspect = rf"(?i:total)|^\s*{re.escape(self._header[0])}\s*$"
        return not pc.any(pc.match_substring_regex(firsts, suspect)).as_py()

    def _batches(self, rows: Iterator[Row], first: int) -> Iterator[list[Row]]:
        held = list(itertools.islice(rows, first))
        for _ in range(_HEAD_ROWS):
            if len(held) > 1 and self._is_heading(held[0], held[1:]):
                self._warn([held.pop(0)], "units, a total or a rule")
        while len(batch := list(itertools.islice(rows, _BATCH_ROWS))) == _BATCH_ROWS:
            yield self._without_subtotals(held)
            held = batch
        held += batch
        end = len(held)
        while end > max(1, len(held) - _FOOT_ROWS) and self._is_footer(held[end - 1], held[: end - 1]):
            end -= 1
        self._warn(held[end:], "a total or a note")
        yield self._without_subtotals(held[:end])

    def _without_subtotals(self, rows: list[Row]) -> list[Row]:
        """Also without the header, which a report may repeat on each page."""
        firsts = {cells[0] for _, cells in rows}
        if self._header[0] not in firsts and "total" not in "".join(map(str, firsts)).lower():
            return rows

        def is_skipped(at: int) -> bool:
            cells = rows[at][1]
            if list(map(clean, cells)) == self._header:
                return len(cells) > 1
            # "Total" may be a category, and "Total protein" a case. Among ids, after its group, or with
            # the sums of the rows above, it is not.
            group = re.sub(r"\b(grand |sub-?)?total\b", "", fold(cells[0])).strip(" :")
            follows = group == fold(rows[at - 1][1][0]) if group else 2 * len(firsts) > len(rows)
            if group == fold(cells[0]) or list(_words(cells)) != [0]:
                return False
            return follows or _sums_up(rows[at], rows[max(skipped, default=-1) + 1 : at], is_apart=False)

        suspects = {cell for cell in firsts if cell == self._header[0] or "total" in fold(cell)}
        skipped: set[int] = set()
        for at, (_, cells) in enumerate(rows):
            if cells[0] in suspects and is_skipped(at):
                skipped.add(at)
        self._warn([rows[at] for at in sorted(skipped)], "a subtotal or a repeated header")
        return [row for at, row in enumerate(rows) if at not in skipped]

    def _warn(self, rows: list[Row], what: str) -> None:
        if rows:
            named = (
                f"{number} ({quoted(next(filter(None, map(clean, cells)), ''), 30)})"
                for number, cells in rows[:_FOOT_ROWS]
            )
            warnings.warn(
                f"{self._path}: skipped row{'s' * (len(rows) > 1)} "
                f"{', '.join(named)}{' and more' * (len(rows) > _FOOT_ROWS)}, taken for {what} and not for a "
                "case.",
                stacklevel=2,
            )

    def _is_heading(self, row: Row, below: list[Row]) -> bool:
        words = _words(row[1])
        if words and all(re.fullmatch("[-=_+: ]{3,}", text) for text in words.values()):
            return True
        # Dashes stand for "no unit".
        if self._is_total(row, below) or (self._label is not None and "-" in row[1] and not _filled(row[1])):
            return True
        if not words or len(words) < len(_filled(row[1])) or not all(map(_UNIT.fullmatch, words.values())):
            return False
        below = below[:_BATCH_ROWS]
        over_numbers = {j: text for j, text in words.items() if _holds_values(below, j)}
        if not over_numbers or not all(self._is_foreign(j, text, below) for j, text in words.items()):
            return False
        # Over a column of text, something like P1 is a case's id.
        if any(re.search("[0-9]", text) for j, text in words.items() if j not in over_numbers):
            return False
        self.units |= {j: re.sub(r"^[(\[](.*)[)\]]$", r"\1", text) for j, text in over_numbers.items()}
        return True

    def _is_footer(self, row: Row, above: list[Row]) -> bool:
        if len(above) > _ENOUGH_CASES and above[-1][1] == row[1] != above[-2][1]:
            return self._is_footer(above[-1], above[:-1])
        # A blank row near the foot may be where the table ends.
        numbers = [number for number, _ in above[-_FOOT_ROWS:]] + [row[0]]
        gaps = [at for at in range(1, len(numbers)) if numbers[at] - numbers[at - 1] > 1]
        is_apart = 0 < len(gaps) <= len(numbers) // 4
        cases = above[: len(above) - len(numbers) + 1 + gaps[0]] if is_apart else above
        filled = _filled(row[1])
        if is_apart and self._label is not None and self._label not in filled:
            return True
        is_alone = len(row[1]) > 2 and list(filled) == [0]
        if is_apart and is_alone and (_words(row[1]) or re.match(r"[0-9]+\. ", filled[0])):
            return self._is_foreign(0, filled[0], cases)
        # A row with gaps directly under a total holds another statistic.
        has_gaps = len(filled) < len(_filled(above[len(above) // 2][1]))
        if has_gaps and len(above) > _ENOUGH_CASES and self._is_total(above[-1], above[:-1]):
            return True
        return self._is_total(row, cases) or self._is_note(row, cases) or _sums_up(row, cases, is_apart)

    def _is_total(self, row: Row, cases: list[Row]) -> bool:
        """Whether its one word, among numbers, is such as "Total", and no value of that column."""
        if len(words := _words(row[1])) != 1:
            return False
        ((j, text),) = words.items()
        word, has_gaps = (
            fold(text).rstrip(":. "),
            len(_filled(row[1])) < len(_filled(cases[len(cases) // 2][1])),
        )
        is_heading = _TOTAL.fullmatch(word) or (has_gaps and _STATISTIC.fullmatch(word))
        return bool(is_heading) and self._is_foreign(j, text, cases)

    def _is_note(self, row: Row, cases: list[Row]) -> bool:
        """Whether it is nearly empty, and begins with a sentence where the cases have none."""
        filled, width = _filled(row[1]), len(row[1])
        if not filled or 2 * len(filled) > max(width, 4):
            return False
        j, text = next(iter(filled.items()))
        if _ROW_COUNT.fullmatch(fold(text)):
            return len(filled) == 1
        words = _words(row[1])
        if j not in words or not self._is_foreign(j, text, cases):
            return False
        column = [clean(cells[j]) for _, cells in cases[: -_FOOT_ROWS if len(cases) > 2 * _FOOT_ROWS else 1]]
        if _NOTE.fullmatch(text) and not any(map(_NOTE.fullmatch, column)):
            return True
        is_longer = len(text.split()) > max(1, *(len(cell.split()) for cell in column))
        return is_longer and words == filled and len(filled) < width

    def _is_foreign(self, j: int, text: str, cases: list[Row]) -> bool:
        key = category(text)
        return key not in self._categories.get(j, ()) and key not in map(
            category, {cells[j] for _, cells in cases}
        )


def _filled(cells: Sequence[Cell]) -> dict[int, str]:
    return {j: text for j, text in enumerate(map(clean, cells)) if text.lower() not in MISSING_NUMBER}


def _is_value(text: str) -> bool:
    """Whether it is a number, a date, or a formula that failed to give one."""
    text = numerals.to_ascii(text)
    return bool(
        spreadsheet_error(text) or re.fullmatch("[0-9][-0-9/.:TZ+ ]*", text) or numerals.split_amount(text)
    )


def _words(cells: Sequence[Cell]) -> dict[int, str]:
    return {
        j: text
        for j, text in _filled(cells).items()
        if not _is_value(text) or re.match(r"10[\^*]|1/\D", text)
    }


def _holds_values(cases: list[Row], j: int) -> bool:
    column = _filled([cells[j] for _, cells in cases]).values()
    return 2 * sum(map(_is_value, column)) > len(column)


def _number(cell: Cell) -> float | None:
    amount = numerals.split_amount(numerals.to_ascii(clean(cell)))
    return next(map(float, numerals.readings(amount.numeral).values()), None) if amount else None


def _decimals(text: str) -> int:
    return len(re.split("[.,]", text + ".")[1])


def _sums_up(row: Row, cases: list[Row], is_apart: bool) -> bool:
    """Whether each number is its column's sum or mean, and one of them could be no case's.

    A row with gaps that stands apart may hold other statistics too.
    """
    filled, words = _filled(row[1]), _words(row[1])
    if len(cases) < _ENOUGH_CASES or len(words) == len(filled):
        return False
    is_apart &= not words and len(filled) < len(_filled(cases[len(cases) // 2][1]))
    usual = (sum, statistics.fmean, *((statistics.median, min, max, len) if is_apart else ()))
    is_new = False
    for j in filled.keys() - words.keys():
        texts, value = [clean(cells[j]) for _, cells in cases], _number(filled[j])
        if value is None or not (column := [x for text in texts if (x := _number(text)) is not None]):
            return False
        rounding = 0.51 * 10 ** -_decimals(filled[j]) + 1e-9 * abs(value)
        if not any(abs(statistic(column) - value) <= rounding for statistic in usual):
            return False
        is_finer = _decimals(filled[j]) > max(map(_decimals, texts)) and len(filled) - len(words) > 1
        is_new |= len(set(column)) > 1 and (is_finer or not min(column) <= value <= max(column))
    return is_apart or is_new
