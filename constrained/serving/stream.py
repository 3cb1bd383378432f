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

    Without them a call streams, but never so far that it could pass for finished before it is.
    """

    def __init__(self, grammar: Grammar, stops: Collection[int], has_stop_strings: bool = False) -> None:
        self._parser = grammar.parser()
        self._texts = grammar.compiler._vocabulary.texts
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
        if len(tokens) == 1 and not (is_last or self._is_wary or tokens[0] in self._stops):
            deltas = parser.feed(self._texts[tokens[0]])
            if self._held or (deltas and _may_pass_for_finished(deltas[-1])):
                return self._ready(deltas)
            return deltas
        has_stopped = False
        for token in tokens:
            if has_stopped := token in self._stops:
                break
            self._data += self._texts[token]
        size = len(self._data)
        if self._is_wary and not has_stopped:
            self._released += len(text.encode(errors="replace"))
            size = min(size, self._released)
            self._released -= size
        deltas, self._data = parser.feed(self._data[:size]), self._data[size:]
        if has_stopped or is_last:
            deltas += parser.finish(truncated=not has_stopped)
        return self._ready(deltas)

    def _ready(self, deltas: list[Delta]) -> list[Delta]:
        """Nothing follows an open call's deltas, so holding them keeps the order."""
        deltas, count = self._held + deltas, self._parser.finished_calls
        size = len(deltas)
        while size and (calls := deltas[size - 1].get("tool_calls")) and calls[0]["index"] >= count:
            if not (self._is_wary or _may_pass_for_finished(deltas[size - 1])):
                break
            size -= 1
        self._held = deltas[size:]
        return deltas[:size]


def _may_pass_for_finished(delta: Delta) -> bool:
    """Servers take arguments that are empty, or that parse, for those of a finished call."""
    return "tool_calls" in delta and delta["tool_calls"][0]["function"]["arguments"].rstrip()[-1:] in "}"
