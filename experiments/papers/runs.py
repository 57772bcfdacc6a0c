"""The runs of a study: how they are identified, shared among processes, and kept in its one result file."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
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

# The fields that tell one run from another, in the order by which the file is sorted.
_IDENTITY = "dataset", "method", "key", "repeat"
Identity = tuple[str, str, str, int]
# Compiled programs are reused from repeat to repeat, but a process may only map so many.
_RUNS_BETWEEN_CLEARING = 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a fitted model is measured.

    Attributes:
        version: raise it when `measure` changes its meaning, so that older results are not reused.
        measure: gives the figures of one run.
    """

    version: int
    measure: Callable[[Dataset, Split, OperatingPoints], Record]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    protocol: Protocol
    data: Dataset
    contender: Contender
    repeat: int
    quick: bool

    @property
    def identity(self) -> Identity:
        """A change of settings, of the protocol, of the rows or of timed prices gives another key."""
        timed_prices = self.data.costs.tolist() if self.data.seconds else []
        keyed = self.protocol.version, self.contender, self.data.sizes, len(self.data.y), *timed_prices
        return self.data.name, self.contender.label, _short_hash(keyed), self.repeat

    def perform(self) -> Record:
        started, split = time.process_time(), self.data.split(self.repeat)
        try:
            points, chosen = self.contender.fit(self.data, split, self.repeat)
        except ValueError as refusal:
            outcome: Record = {"refused": " ".join(str(refusal).split())}
        else:
            outcome = {"chosen": chosen, **self.protocol.measure(self.data, split, points)}
        return {
            **dict(zip(_IDENTITY, self.identity, strict=True)),
            **outcome,
            "quick": self.quick,
            "settings": repr(self.contender),
            "sizes": self.data.sizes,
            "comparable": self.data.comparable,
            "note": self.data.note,
            "backend": f"JAX {jax.__version__}, {jax.default_backend()}",
            "cpu_seconds": round(time.process_time() - started, 1),
        }


class Results:
    """Records, looked up by data set and method."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = sorted(records, key=lambda record: record["repeat"])

    @classmethod
    def read(cls, path: Path) -> "Results":
        """Every result in a study's file. Results made under different settings are never pooled."""
        records = _read(path)
        keys: dict[tuple[str, str], str] = {}
        for (dataset, method, key, _), record in records.items():
            if record["quick"]:
                raise ValueError(f"{path} holds runs made with --quick; delete their lines")
            if (first := keys.setdefault((dataset, method), key)) != key:
                raise ValueError(
                    f"{path} holds {method} on {dataset} under two settings; "
                    f"delete the lines with the key {first} or those with {key}"
                )
        return cls(records.values())

    def of(self, dataset: str, method: str | None = None) -> list[Record]:
        """The runs that gave figures, by repeat."""
        return [record for record in self._matching(dataset, method) if "refused" not in record]

    def refusal(self, dataset: str, method: str) -> str | None:
        return next((r["refused"] for r in self._matching(dataset, method) if "refused" in r), None)

    def _matching(self, dataset: str, method: str | None) -> list[Record]:
        return [r for r in self.records if r["dataset"] == dataset and method in (None, r["method"])]


def complete(runs: Sequence[Run], path: Path) -> Results:
    """Performs, in order, the runs that the file lacks. Other processes may work on the same file."""
    done = _done(path)
    waiting = [run for run in runs if run.identity not in done]
    with tqdm(total=len(runs), initial=len(runs) - len(waiting), unit="run") as bar:
        # The second pass waits for what other processes held, and takes it over if they were killed.
        for wait in (False, True):
            mine, waiting = waiting, []
            for run in mine:
                title = f"{run.data.name}, {run.contender.label}, repeat {run.repeat + 1}"
                bar.set_description(title)
                with _lock(path, _short_hash(run.identity), wait=wait) as claimed:
                    if not claimed:
                        waiting.append(run)
                        continue
                    if run.identity not in _done(path):
                        record = run.perform()
                        add(path, [record])
                        tqdm.write(f"{title}: {_summary(record)}", sys.stderr)
                bar.update()
                if bar.n % _RUNS_BETWEEN_CLEARING == 0:
                    jax.clear_caches()
    records = _read(path)
    return Results(records[run.identity] for run in runs)


def add(path: Path, records: Iterable[Record]) -> None:
    """Rewrites the file, whole or not at all, with one line for each run. Sorted lines keep a diff short."""
    # Six digits are more than any figure needs, and keep the file small.
    rounded = json.loads(json.dumps([*records]), parse_float=lambda text: float(f"{float(text):.6g}"))
    with _lock(path, "writing", wait=True), replacing(path) as draft:
        merged = _read(path) | {_identity(record): record for record in rounded}
        draft.write_text("".join(f"{json.dumps(merged[run])}\n" for run in sorted(merged)), encoding="utf-8")


def _read(path: Path) -> dict[Identity, Record]:
    records = {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            records[_identity(record)] = record
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{path}: line {number} is damaged; delete it to have that run made again"
            ) from None
    return records


def _identity(record: Record) -> Identity:
    return tuple(record[name] for name in _IDENTITY)


def _done(path: Path) -> set[Identity]:
    """A refusal takes no time, so it is asked again in case the method has changed."""
    return {identity for identity, record in _read(path).items() if "refused" not in record}


def _summary(record: Record) -> str:
    return f"refused: {record['refused']}" if "refused" in record else f"{record['cpu_seconds']} CPU s"


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


@contextlib.contextmanager
def _lock(path: Path, name: str, *, wait: bool) -> Iterator[bool]:
    """Whether this process got the lock. The system drops the locks of a process that is killed."""
    # The empty files stay: were one deleted, two processes could each lock a file of that name.
    folder = path.parent / ".locks"
    folder.mkdir(exist_ok=True)
    with (folder / f"{path.stem}-{name}").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            locked = False
        else:
            locked = True
        yield locked
