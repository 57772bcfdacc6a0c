"""One result file for each data set, method and repeat: how they are named, shared out, written and read."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from dmp_jax.datasets import Dataset, Split
from dmp_jax.tables.atomic import replacing
from experiments.papers.contenders import Contender
from experiments.papers.operating_points import OperatingPoints

Record = dict[str, Any]

# Compiled programs are reused from repeat to repeat, but a process may only map so many.
_RUNS_BETWEEN_CLEARING = 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a fitted model is measured.

    Attributes:
        name: the folder of its results.
        version: raise it when `measure` changes its meaning, so that older results are not reused.
        measure: gives the figures of one run.
    """

    name: str
    version: int
    measure: Callable[[Dataset, Split, OperatingPoints], Record]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    protocol: Protocol
    data: Dataset
    contender: Contender
    repeat: int
    quick: bool

    def path(self, output_dir: Path) -> Path:
        """A change of settings, of the protocol, of the rows or of timed prices gives another file."""
        timed_prices = self.data.costs.tolist() if self.data.seconds else []
        identity = self.protocol.version, self.contender, self.data.sizes, len(self.data.y), *timed_prices
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
        method = "_".join(re.findall("[a-z0-9]+", self.contender.label.lower()))[:60]
        folder = output_dir / ("quick_runs" if self.quick else "runs") / self.protocol.name
        return folder / self.data.name / f"{method}-{key}" / f"{self.repeat}.json"

    def perform(self) -> Record:
        started, split = time.process_time(), self.data.split(self.repeat)
        try:
            points, chosen = self.contender.fit(self.data, split, self.repeat)
        except ValueError as refusal:
            outcome: Record = {"refused": " ".join(str(refusal).split())}
        else:
            outcome = {"chosen": chosen, **self.protocol.measure(self.data, split, points)}
        return {
            "dataset": self.data.name,
            "method": self.contender.label,
            "repeat": self.repeat,
            "quick": self.quick,
            "settings": repr(self.contender),
            "sizes": self.data.sizes,
            "comparable": self.data.comparable,
            "note": self.data.note,
            "backend": f"JAX {jax.__version__}, {jax.default_backend()}",
            "cpu_seconds": round(time.process_time() - started, 1),
            **outcome,
        }


class Results:
    """Records, looked up by data set and method."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = sorted(records, key=lambda record: record["repeat"])

    @classmethod
    def read(cls, output_dir: Path, protocol: Protocol) -> "Results":
        """Every full-length result of a protocol. Results made under different settings are never pooled."""
        records = []
        folders: dict[tuple[str, str], Path] = {}
        for path in sorted((output_dir / "runs" / protocol.name).glob("*/*/[0-9]*.json")):
            record = _read(path)
            if record["quick"]:
                raise ValueError(f"{path} was made with --quick; delete it")
            first = folders.setdefault((record["dataset"], record["method"]), path.parent)
            if first != path.parent:
                raise ValueError(f"{first} and {path.parent} hold one method under two settings; delete one")
            records.append(record)
        return cls(records)

    def of(self, dataset: str, method: str | None = None) -> list[Record]:
        """The runs that gave figures, by repeat."""
        return [record for record in self._matching(dataset, method) if "refused" not in record]

    def refusal(self, dataset: str, method: str) -> str | None:
        return next((r["refused"] for r in self._matching(dataset, method) if "refused" in r), None)

    def _matching(self, dataset: str, method: str | None) -> list[Record]:
        return [r for r in self.records if r["dataset"] == dataset and method in (None, r["method"])]


def complete(runs: Sequence[Run], output_dir: Path) -> Results:
    """Performs the runs that have no result yet, in order. Other processes may work on the same folder."""
    paths = [run.path(output_dir) for run in runs]
    waiting = [(run, path) for run, path in zip(runs, paths, strict=True) if not _is_done(path)]
    with tqdm(total=len(runs), initial=len(runs) - len(waiting), unit="run") as bar:
        # The second pass waits for what other processes held, and takes it over if they were killed.
        for wait in (False, True):
            mine, waiting = waiting, []
            for run, path in mine:
                bar.set_description(f"{run.data.name}, {run.contender.label}, repeat {run.repeat + 1}")
                with _claim(path, wait=wait) as claimed:
                    if not claimed:
                        waiting.append((run, path))
                        continue
                    if not _is_done(path):
                        _perform(run, path)
                bar.update()
                if bar.n % _RUNS_BETWEEN_CLEARING == 0:
                    jax.clear_caches()
    return Results(map(_read, paths))


def _perform(run: Run, path: Path) -> None:
    record = run.perform()
    # Six digits are more than any figure needs, and keep the files small.
    record = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.6g}"))
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in record.items())
    with replacing(path) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    outcome = f"refused: {record['refused']}" if "refused" in record else f"{record['cpu_seconds']} CPU s"
    tqdm.write(f"{run.data.name}, {run.contender.label}, repeat {run.repeat + 1}: {outcome}", sys.stderr)


def _is_done(path: Path) -> bool:
    """A refusal takes no time, so it is asked again in case the method has changed."""
    return path.exists() and "refused" not in _read(path)


def _read(path: Path) -> Record:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to have that run made again") from None


@contextlib.contextmanager
def _claim(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether this process may make the result. The system drops the lock of a process that is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_suffix(".lock")
    with lock.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            claimed = False
        else:
            claimed = True
        yield claimed
        if claimed:
            lock.unlink(missing_ok=True)
