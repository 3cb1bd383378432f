"""The parser: the automaton's walk, with a trail of marks on each reading.

What all live readings agree on is handed to the writer, and the rest is held. That one rule gives
every hold: a partial marker, a value that could still be of two types, a call in open reasoning.
"""

from __future__ import annotations

from codecs import utf_8_decode
from typing import Any

from ..automaton.machine import Machine
from ..automaton.residue import expected
from ..automaton.walk import Thread, ending, threads_of, walk
from ..errors import ParseError
from ..grammar.ir import Mark
from .trail import Trail, shared_path
from .writer import Delta, Violation, Writer


class Parser:
    """Parses one reply. After `finish`, `message` is the whole of it, and `finish_reason` is OpenAI's."""

    def __init__(self, machine: Machine, writer: Writer | None = None) -> None:
        self._machine = machine
        self._writer = writer or Writer(machine.request, machine.ids)
        self._root = Trail()
        self._threads = machine.start(self._root)
        self._data = bytearray(machine.prefix)
        self._prefix_size = len(machine.prefix)
        self._written = 0  # bytes
        self._error: ParseError | None = None
        self.finish_reason: str | None = None
        if machine.prefix:
            self._advance()

    @property
    def message(self) -> dict[str, Any]:
        return self._writer.message()

    @property
    def finished_calls(self) -> int:
        """How many calls the message has so far. A call that is still streaming is not among them."""
        return self._writer.finished_calls

    def feed(self, text: str | bytes) -> list[Delta]:
        """Reads the next piece of the reply, and gives the deltas that it makes certain."""
        if self._error or self.finish_reason:
            raise self._error or RuntimeError("the parser has finished")
        data: Any = text
        if type(data) is not bytes:
            data = text.encode(errors="surrogatepass") if isinstance(text, str) else bytes(memoryview(text))
        offset, threads = len(self._data), self._threads
        self._data += data
        if len(threads) == 1 and self._written == offset and threads[0][2] is self._root:
            before, rest, root = threads[0]
            position, read = before.run(data, 0)
            if (
                0 < read == len(data) and not position.spent and data.isascii()
            ):  # No mark comes, as for most tokens.
                if position is not before:
                    self._threads = [(position, rest, root)]
                self._written = offset + read
                return self._writer.stream(data.decode())
        self._threads, read = walk(threads, data, offset)
        if read < len(data):
            raise self._fail(None, offset + read)
        self._advance()
        return self._writer.take_deltas()

    def finish(self, truncated: bool = False) -> list[Delta]:
        """Gives the last deltas. `truncated` says that the reply was cut, as by a token limit."""
        if self._error or self.finish_reason:
            raise self._error or RuntimeError("the parser has finished")
        size = len(self._data)
        if truncated:
            self._cut()
        elif thread := ending(self._threads, size):
            self._commit(thread[2].since(self._root), size)
        else:
            raise self._fail("the reply ends too soon", size)
        self.finish_reason = (
            "length" if truncated else "tool_calls" if self._writer.finished_calls else "stop"
        )
        return self._writer.take_deltas()

    def _advance(self) -> None:
        """Writes what all readings agree on."""
        threads, end = self._threads, len(self._data)
        if len(threads) == 1 and threads[0][0].spent:
            self._threads = threads = _settle(threads[0], end)
        if len(threads) == 1:
            if threads[0][2] is not self._root:
                self._commit(threads[0][2].since(self._root))
        else:
            self._threads = threads = [settled for thread in threads for settled in _settle(thread, end)]
            trails = [trail for _, _, trail in threads]
            self._commit(shared_path(trails, self._root))
            root = self._root
            end = min((trail.first_after(root).offset for trail in trails if trail is not root), default=end)
        self._write(end)

    def _cut(self) -> None:
        """Text that could still have become a marker is text. A call in open reasoning stays reasoning."""
        threads = [thread for thread in self._threads if not thread[1].shadow]
        in_text = [
            t for t in threads if t[0].label is not None and t[2].mark in (Mark.CONTENT, Mark.REASONING)
        ]
        path = (in_text or threads)[0][2].since(self._root)
        if not in_text and (self._writer.in_call or any(step.mark is Mark.CALL for step in path)):
            closed = [index for index, step in enumerate(path) if step.mark in (Mark.CALL, Mark.CALL_END)]
            self._commit(path[: closed[-1] + 1] if closed else [])
        else:
            self._commit(path)
            self._write(len(self._data))
        self._writer.cut()

    def _commit(self, path: list[Trail], end: int = -1) -> None:
        for step in path:
            self._write(step.offset)
            self._writer.in_prefix = step.offset <= self._prefix_size > 0
            try:
                self._writer.mark(step.mark, step.offset == end)
            except Violation as violation:
                raise self._fail(str(violation), step.offset, ()) from None
            self._root, step.parent = step, None

    def _write(self, end: int) -> None:
        if self._written < self._prefix_size < end:
            self._write(self._prefix_size)
        if self._written < end:
            text, size = utf_8_decode(self._data[self._written : end], None, False)  # whole characters only
            self._written += size
            self._writer.in_prefix = end <= self._prefix_size
            self._writer.text(text)

    def _fail(self, reason: str | None, offset: int, wanted: Any = None) -> ParseError:
        before = utf_8_decode(self._data[self._prefix_size : offset], None, False)[0]
        text = self._data[self._prefix_size :].decode(errors="replace")
        reason = reason or f"unexpected {text[len(before)]!r}"
        self._error = ParseError(
            reason, text, len(before), expected(self._threads) if wanted is None else wanted
        )
        return self._error


def _settle(thread: Thread, offset: int) -> list[Thread]:
    """If a thread's lexeme is over, the marks that come next are certain already."""
    position, rest, trail = thread
    return threads_of(rest.after(position.label or 0), trail, offset) if position.spent else [thread]
