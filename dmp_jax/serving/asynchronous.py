"""Runs a live case against coroutines, a round at a time. The rules are those of `ask` and `tell`."""

import asyncio
import inspect
import math
import numbers
import warnings
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from typing import Any

from dmp_jax.inference.model import Model
from dmp_jax.serving.live import next_round, tell
from dmp_jax.serving.state import State, in_rounds, still_for_sale
from dmp_jax.tables.names import listed, quoted

Source = Callable[[], Awaitable[Any]]


async def pursue_async(
    model: Model,
    state: State,
    sources: Mapping[str, Source],
    *,
    timeout: float | Mapping[str, float] | None = None,
    deadline: float | None = None,
    billed: bool | Iterable[str] = False,
) -> State:
    """Takes a live case to its end. The calls of each round are made side by side.

    A call that times out is declined and left running, and its late answer is taken if it comes while the
    case goes on. One that raises, or returns what `tell` refuses, is declined with a warning. Calls that are
    still running at the end are cancelled.

    Args:
        model: the one that started the case.
        state: from `start`, `tell` or `resume`.
        sources: by modality, an `async` function of no arguments that returns the values for `tell`. It is
            called only if the case orders the modality.
        timeout: the seconds to wait for each call, or a dict of them by modality.
        deadline: the seconds that the whole run may take. If they pass, the case is returned still open.
        billed: the modalities that are paid for even if their call times out or fails, or True for all.

    Returns:
        The case, for `decide`. It still takes a late answer through `tell`.
    """
    names = next_round(model, state)
    run = _Run(model, state, sources, timeout, billed)
    clock = asyncio.get_running_loop().time
    end = clock() + _seconds("deadline", deadline)
    try:
        while names and clock() < end:
            await run.round(names, end)
            names = next_round(model, run.state)
    finally:
        await run.cancel_calls()
    return run.state


class _Run:
    """A case, and its calls that have not ended."""

    def __init__(self, model: Model, state: State, sources: Any, timeout: Any, billed: Any) -> None:
        self.state, self._model, names = state, model, model.modalities.names

        def exact(name: str) -> str:
            return names[model.modalities.index(name)]

        if not isinstance(sources, Mapping):
            raise ValueError(f"sources must be a dict of async functions, not a {type(sources).__name__}")
        self._sources = {exact(name): source for name, source in sources.items()}
        if wrong := [name for name, source in self._sources.items() if not callable(source)]:
            raise ValueError(
                f"the source for {listed(wrong)} is not a function; pass one that starts the call when it is "
                "needed, such as lambda: look_up(order)"
            )
        if absent := [names[m] for m in still_for_sale(state) if names[m] not in self._sources]:
            raise ValueError(f"there is no source for {listed(absent)}; add one, or use Stop(forbid=...)")
        timeouts = timeout if isinstance(timeout, Mapping) else dict.fromkeys(names, timeout)
        self._timeouts = {exact(name): _seconds("timeout", seconds) for name, seconds in timeouts.items()}
        if not isinstance(billed, Iterable):
            billed = names if billed else ()
        self._billed = set(map(exact, [billed] if isinstance(billed, str) else billed))
        self._calls: dict[str, asyncio.Task[Any]] = {}

    async def round(self, names: list[str], end: float) -> None:
        """Starts these calls, and returns once each has ended or timed out."""
        clock = asyncio.get_running_loop().time
        self._calls |= {name: asyncio.create_task(_call(self._sources[name])) for name in names}
        due = {name: min(clock() + self._timeouts.get(name, math.inf), end) for name in names}
        while due:
            wait = min(due.values()) - clock()
            await asyncio.wait(
                [self._calls[name] for name in due],
                timeout=None if wait == math.inf else wait,
                return_when=asyncio.FIRST_COMPLETED,
            )
            # A round's last answer fixes the next round, so late answers go first. Outside rounds they go
            # last, since no money is set aside for the call that is under way.
            if in_rounds(self.state):
                self._take_ended(self._calls.keys() - due.keys(), late=True)
            for name in self._take_ended(due, late=False):
                del due[name]
            for name in [name for name, time in due.items() if time <= clock()]:
                del due[name]
                self._decline(name)
        self._take_ended(self._calls, late=True)

    async def cancel_calls(self) -> None:
        for call in self._calls.values():
            call.cancel()
        await asyncio.gather(*self._calls.values(), return_exceptions=True)

    def _take_ended(self, names: Container[str], *, late: bool) -> list[str]:
        ended = [name for name, call in self._calls.items() if name in names and call.done()]
        for name in ended:
            self._take(name, self._calls.pop(name), late=late)
        return ended

    def _take(self, name: str, call: asyncio.Task[Any], *, late: bool) -> None:
        try:
            values = call.result()
            if values is not None or not late:
                self.state = tell(self._model, self.state, name, values)
        except (Exception, asyncio.CancelledError) as error:
            if not late:
                self._decline(name)
            if not isinstance(error, TimeoutError):
                warnings.warn(f"the call for {name!r} gave no answer: {error!r}", stacklevel=2)

    def _decline(self, name: str) -> None:
        self.state = tell(self._model, self.state, name, None, billed=name in self._billed)


async def _call(source: Source) -> Any:
    """Inside a task, an error in starting a call is one more way for it to fail."""
    result = source()
    return await result if inspect.isawaitable(result) else result


def _seconds(name: str, value: Any) -> float:
    if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
        raise ValueError(f"{name} is {quoted(value)}; it must be a number of seconds, 0 or more")
    return math.inf if value is None else float(value)
