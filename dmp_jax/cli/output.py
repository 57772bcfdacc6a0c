"""What the commands write, and the checks that keep them from writing over something else."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dmp_jax.cli.flags import Options, UsageError
from dmp_jax.evaluation.result import Evaluation
from dmp_jax.serving.wording import shown_decimals
from dmp_jax.tables.modalities import Modalities

_FORMULA_STARTS = tuple("=+-@\t\r\uff1d\uff0b\uff0d\uff20")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")


def printable(text: object) -> str:
    """Text on one line, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in str(text))


def tell_user(message: str) -> None:
    """Progress, warnings and errors go to standard error, one line each."""
    print(printable(message), file=sys.stderr)


def as_text_cell(value: object) -> str:
    """A CSV cell that a spreadsheet shows, and does not run as a formula."""
    text = str(value)
    runs = text.lstrip(" ").startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if runs else text


def from_text_cell(cell: str) -> str:
    """Undoes `as_text_cell`."""
    return cell[1:] if cell == as_text_cell(cell[1:]) != cell[1:] else cell


def money(amount: float, modalities: Modalities) -> str:
    return f"{amount:.{shown_decimals(modalities)}f}"


def print_evaluation(evaluation: Evaluation) -> None:
    print_findings(evaluation.summary().splitlines(), evaluation.warnings)


def print_findings(lines: Iterable[str], cautions: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))
    for warning in cautions:
        warnings.warn(warning, stacklevel=2)


def check_outputs(options: Options, outputs: Sequence[str], inputs: Iterable[str] = ()) -> None:
    """Refuses, before any work is done, a path that cannot be written or that another flag names too."""
    seen = {flag: Path(getattr(options, flag)) for flag in inputs if getattr(options, flag)}
    for flag in outputs:
        if not getattr(options, flag):
            continue
        path, where = Path(getattr(options, flag)), f"--{flag}={getattr(options, flag)}"
        for other, taken in seen.items():
            if path.resolve() == taken.resolve() or (
                path.exists() and taken.exists() and path.samefile(taken)
            ):
                raise UsageError(f"{where} is also the file of --{other}, which would be lost; name another")
        seen[flag], folder = path, path.resolve().parent
        if path.is_dir():
            raise UsageError(f"{where} is a folder; name a file")
        if path.exists() and not path.is_file():
            continue
        if not folder.is_dir():
            raise UsageError(f"{where}: the folder {folder} does not exist; make it, or name another")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise UsageError(f"{where} cannot be written; change its permissions, or name another")


@contextlib.contextmanager
def about(source: str) -> Iterator[None]:
    """Puts a file's or a flag's name before the library's errors, which do not know it."""
    try:
        yield
    except ValueError as error:
        kind = UsageError if source.startswith("--") else ValueError
        raise kind(str(error) if str(error).startswith(source) else f"{source}: {error}") from None
