"""The parser, fed with what an engine gives: token ids, and their text as far as stop strings allow."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ..compiler import Grammar
from ..reply.writer import Delta


class TokenStream:
    """A reply is whole only if a stop token ends it.

    With stop strings the ids run ahead of the text, into what a stop string may yet take away, so only
    as many bytes are parsed as the text has. The text must then keep its special tokens. And a call
    is sent only when it is complete: a server reports a stop string as a normal end.
    """

    def __init__(self, grammar: Grammar, stops: Collection[int], has_stop_strings: bool = False) -> None:
        self._parser = grammar.parser()
        self._token_bytes = grammar.compiler.token_bytes
        self._stops = stops
        self._is_wary = has_stop_strings
        self._data = b""  # not yet parsed
        self._released = 0  # how much of that the text has covered
        self._held: list[Delta] = []  # of the open call

    @property
    def message(self) -> dict[str, Any]:
        return self._parser.message

    @property
    def finish_reason(self) -> str | None:
        return self._parser.finish_reason

    def feed(self, tokens: Sequence[int], text: str, is_last: bool) -> list[Delta]:
        parser = self._parser
        if parser.finish_reason:  # An engine that is told to ignore its stop token writes on.
            return []
        has_stopped = False
        for token in tokens:
            if has_stopped := token in self._stops:
                break
            self._data += self._token_bytes(token)
        size = len(self._data)
        if self._is_wary and not has_stopped:
            self._released += len(text.encode(errors="replace"))
            size = min(size, self._released)
            self._released -= size
        deltas, self._data = parser.feed(self._data[:size]), self._data[size:]
        if has_stopped or is_last:
            deltas += parser.finish(truncated=not has_stopped)
        return self._complete(deltas) if self._is_wary else deltas

    def _complete(self, deltas: list[Delta]) -> list[Delta]:
        """Nothing follows an open call's deltas, so holding them keeps the order."""
        held, count = self._held, self._parser.finished_calls
        if held and held[0]["tool_calls"][0]["index"] < count:
            deltas, self._held = held + deltas, []
        ready: list[Delta] = []
        for delta in deltas:
            is_open = "tool_calls" in delta and delta["tool_calls"][0]["index"] >= count
            (self._held if is_open else ready).append(delta)
        return ready
