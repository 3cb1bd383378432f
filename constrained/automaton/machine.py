"""A request's automaton, with the place where its reply starts."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ..errors import SchemaError
from ..grammar.ir import Term
from ..grammar.text import LINE_START, FreeText, whitespace
from ..schema.request import Request
from .positions import start
from .residue import expected
from .states import Automaton, State
from .walk import Thread, state_of, threads_of, walk


class Machine(Automaton):
    """`prefilled` is the same reply with free content before a required call, for a prefix that has some."""

    def __init__(
        self, request: Request, reply: Term, prefilled: Callable[[], Term] | None, prefix: bytes
    ) -> None:
        super().__init__(request)
        self.on_resize: Callable[[Machine, int], None] | None = None  # told the bytes that it may now take
        self._prefilled = prefilled
        self._twins: dict[Hashable, Machine] = {}
        self.prefix = prefix
        self._plain = self._reply = reply
        self._is_prefilled = False
        self._start: State | None = None
        if prefix and prefilled and walk(threads_of(self.push(reply, self.end)), prefix)[1] < len(prefix):
            self._reply, self._is_prefilled = prefilled(), True
        self.start()

    def on_growth(self) -> None:
        if self.on_resize:
            parts = [self.allowance, 2 * len(self.prefix), *[schema.size for schema in self.request.schemas]]
            self.on_resize(self, sum(parts, sum([twin.allowance for twin in self._twins.values()])))

    def twin(self, key: Hashable) -> Machine:
        """The same grammar with states of its own, to keep other masks on."""
        twin = self._twins.get(key)
        if twin is None:
            twin = Machine(self.request, self._plain, self._prefilled, self.prefix)
            twin.on_resize = lambda twin, size: self.on_growth()
            self._twins = dict([*self._twins.items(), (key, twin)][-4:])
            self.on_growth()
        return twin

    def forget(self) -> None:
        self._start = None
        super().forget()

    def start(self) -> State:
        state = self._start
        if state is None:
            self._start = state = (
                state_of(self, self.start_threads()) if self.prefix else self.push(self._reply, self.end)
            )
        return state

    def start_threads(self, trail: Any = None) -> list[Thread]:
        threads, read = walk(threads_of(self.push(self._reply, self.end), trail), self.prefix)
        if self._is_prefilled:
            threads = [kept for thread in threads for kept in _end_content(*thread)]
        if read < len(self.prefix) or not threads:
            before = self.prefix[:read].decode(errors="ignore")[-40:]
            wanted = " or ".join(expected(threads)[:12])
            raise SchemaError(f"no reply can start with this prefix: after {before!r} must come {wanted}")
        return threads


def _end_content(position: Any, rest: State, trail: Any) -> list[Thread]:
    """Content that the prompt began goes no further, but for whitespace."""
    if rest.hosts or not isinstance(getattr(position, "language", None), FreeText):
        return [(position, rest, trail)]
    return [] if position.label is None else [(start(whitespace()), rest.after(LINE_START), trail)]
