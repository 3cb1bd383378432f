"""A request's automaton, with the place where its reply starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import SchemaError
from ..grammar.ids import Ids
from ..grammar.ir import Term
from ..grammar.text import LINE_START, FreeText, whitespace
from ..schema.request import Request
from .positions import start
from .residue import expected
from .states import STOP, Automaton, State
from .walk import Thread, threads_of, walk


class Machine:
    """`prefilled` gives the same reply with free content before a required call, for a prefix that has some.

    Whoever walks its states must hold on to it: they are forgotten when it is deleted.
    """

    def __init__(
        self,
        request: Request,
        reply: Term,
        ids: Ids | None = None,
        prefix: bytes = b"",
        prefilled: Callable[[], Term] | None = None,
    ) -> None:
        self.automaton = Automaton(request)
        self.request = request
        self.account = self.automaton.account
        self.ids = ids
        self.prefix = prefix
        self._reply = reply
        self._is_prefilled = False
        if prefix:
            self.account.add(2 * len(prefix))
            if prefilled and self._read_prefix(None)[1] < len(prefix):
                self._reply, self._is_prefilled = prefilled(), True
            self.start()  # A prefix that no reply can have is refused here.

    def __del__(self) -> None:
        self.automaton.forget()

    def start(self, trail: Any = None) -> Sequence[Thread]:
        """The threads after the prefix."""
        threads, read = self._read_prefix(trail)
        if self._is_prefilled:
            threads = [kept for thread in threads for kept in _end_content(*thread)]
        if read < len(self.prefix) or not threads:
            before = self.prefix[:read].decode(errors="ignore")[-40:]
            wanted = " or ".join(expected(threads)[:12]) or "a call"
            raise SchemaError(f"no reply can start with this prefix: after {before!r} must come {wanted}")
        return threads

    def _read_prefix(self, trail: Any) -> tuple[Sequence[Thread], int]:
        push = self.automaton.push
        return walk(threads_of(push(self._reply, push(STOP, None)), trail), self.prefix)


def _end_content(position: Any, rest: State, trail: Any) -> list[Thread]:
    """Content that the prompt began goes no further, but for whitespace."""
    if rest.hosts or not isinstance(getattr(position, "language", None), FreeText):
        return [(position, rest, trail)]
    return [] if position.label is None else [(start(whitespace()), rest.after(LINE_START), trail)]
