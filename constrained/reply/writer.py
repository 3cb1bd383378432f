"""Turns the spans of a reply into OpenAI's deltas, and into the message that they add up to."""

from __future__ import annotations

import json
import os
import re
from json.encoder import encode_basestring
from typing import Any

from ..grammar.ids import Ids
from ..grammar.ir import NAME_MARKS, Mark
from ..schema.checked import Schema
from ..schema.request import Request
from .python import PythonLiteral

Delta = dict[str, Any]

_WHOLE_ESCAPES = re.compile(r"(?:[^\\]++|\\[^u]|\\u[dD][89abAB].{8}|\\u(?![dD][89abAB]).{4})*+", re.DOTALL)
_LEADING_NEWLINES = re.compile(r"(?:\r?\n)*+")
_TRAILING_NEWLINES = re.compile(r"(?:\n\r?)*+")  # on reversed text
_BLANK = "\t\n\r "


class Violation(Exception):
    """A finished call or answer breaks a relaxed keyword."""


class _Text:
    """Content or reasoning, less the newlines that touch a marker and the blank text beside a call."""

    def __init__(self) -> None:
        self.sent: list[str] = []
        self._held: list[str] = []  # whitespace that may turn out to be framing
        self._begun = False  # whether this span has had more than whitespace

    def open(self) -> None:
        self._held.clear()
        self._begun = False

    def resume(self, prefilled: str) -> None:
        self._begun = self._begun or bool(prefilled.strip(_BLANK))

    def add(self, text: str) -> str:
        body = text.rstrip("\r\n")
        if not body or not (self._begun or body.strip(_BLANK)):
            self._held.append(text)
            return ""
        ready = self._send(self._take() + body if self._held or not self._begun else body)
        if len(body) < len(text):
            self._held.append(text[len(body) :])
        return ready

    def close(self, at_marker: bool, keep_blank: bool) -> str:
        text = self._take()
        if at_marker:
            text = text[: len(text) - _TRAILING_NEWLINES.match(text[::-1]).end()]  # type: ignore[union-attr]
        return self._send(text) if self._begun or keep_blank else ""

    def _take(self) -> str:
        text = "".join(self._held)
        self._held.clear()
        return text

    def _send(self, text: str) -> str:
        if not self._begun:
            text = _LEADING_NEWLINES.sub("", text, 1)
            text = "\n" + text if text and self.sent else text
            self._begun = True
        if text:
            self.sent.append(text)
        return text


class _Call:
    def __init__(self, name: str, schema: Schema) -> None:
        self.id = ""  # until it is sent
        self.name = name
        self.schema = schema
        self.arguments: list[str] = []
        self.is_sent = False  # whether its deltas have begun
        self.is_pairs = True  # until the arguments turn out to be one JSON object

    def as_dict(self, arguments: str) -> dict[str, Any]:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


class Writer:
    """Takes marks and the text between them. While `in_prefix`, nothing is sent: the prompt wrote it."""

    def __init__(self, request: Request, ids: Ids | None) -> None:
        self._request = request
        self._ids = ids
        self._id: list[str] | None = None  # the pieces of an id that is being read
        self._written_id = ""  # of the open call
        self._used_ids: set[str] = set()
        self._python = PythonLiteral()
        self._texts = {"content": _Text(), "reasoning": _Text()}
        self._calls: list[_Call] = []
        self._call: _Call | None = None
        self._span = Mark.END
        self._field = ""  # the span's field in the message, if it has one
        self._buffer: list[str] = []  # a span that is needed whole, or the cut end of an escape
        self._answer_sent = 0  # pieces of that buffer
        self._deltas: list[tuple[str | int, _Call | None, list[str]]] = []  # field or index, new call, pieces
        self._after_call = False
        self.in_prefix = False

    @property
    def finished_calls(self) -> int:
        return len(self._calls)

    @property
    def in_call(self) -> bool:
        return self._call is not None

    def take_deltas(self) -> list[Delta]:
        deltas: list[Delta] = []
        for target, call, pieces in self._deltas:
            text = "".join(pieces)
            if isinstance(target, str):
                deltas.append({target: text})
            else:
                head = {"index": target, **call.as_dict(text)} if call else None
                deltas.append({"tool_calls": [head or {"index": target, "function": {"arguments": text}}]})
        self._deltas.clear()
        return deltas

    def message(self) -> dict[str, Any]:
        texts = {field: "".join(text.sent) or None for field, text in self._texts.items()}
        calls = [call.as_dict("".join(call.arguments)) for call in self._calls]
        return {"role": "assistant", **texts, "tool_calls": calls}

    def stream(self, text: str) -> list[Delta]:
        """`text` and then `take_deltas`, past the prefix. It is quick for the text of a call that is under way."""
        self.in_prefix, call, span = False, self._call, self._span
        if call and call.is_sent and span in _STREAMED and not self._deltas:
            call.arguments.append(text := encode_basestring(text)[1:-1] if span is _RAW else text)
            return [{"tool_calls": [{"index": len(self._calls), "function": {"arguments": text}}]}]
        self.text(text)
        return self.take_deltas() if self._deltas else []

    def text(self, text: str) -> None:
        span = self._span
        if self._id is not None:
            self._id.append(text)
        if span is _ARGUMENTS or span is _JSON:
            self._send_arguments(text)
        elif span is _RAW:
            self._send_arguments(encode_basestring(text)[1:-1])
        elif span is _ANSWER:
            self._answer(text)
        elif self._field:
            if self.in_prefix:
                self._texts[self._field].resume(text)
            else:
                self._send(self._field, self._texts[self._field].add(text))
        elif span is Mark.PYTHON:
            self._send_arguments(self._python.convert(text))
        elif span is Mark.QUOTED:
            text = self._take() + text
            whole = _WHOLE_ESCAPES.match(text).end()  # type: ignore[union-attr]
            self._buffer.append(text[whole:])
            self._send_arguments(json.loads(f'"{text[:whole]}"'))
        elif span is not _END:
            self._buffer.append(text)

    def mark(self, mark: Mark, at_end: bool = False) -> None:
        """`at_end` says that the reply ends where the mark stands."""
        if mark is _END:
            self._close(at_end)
            self._span, self._field = mark, ""
        elif mark is Mark.CALL_END:
            self._finish_call()
        elif mark is Mark.ID:
            self._id = []
        elif mark is Mark.ID_END:
            self._written_id, self._id = "".join(self._id or ()), None
        elif mark in _CLOSERS:
            self._send_arguments(_CLOSERS[mark])
        elif mark in _OPENERS:
            self._send_arguments(self._separator() + _OPENERS[mark])
            self._span = _END if mark in (Mark.OBJECT, Mark.ARRAY) else mark
        elif mark is not Mark.CALL:
            self._span, self._field = mark, _FIELDS.get(mark, "")
            if self._field:
                self._texts[self._field].open()
            elif self._call and mark in (_ARGUMENTS, Mark.QUOTED):
                self._call.is_pairs = False

    def cut(self) -> None:
        """The reply stops here, unfinished. Held text is released, and an open call is left out."""
        if self._span is _ANSWER:
            self._release_answer()
        elif self._field:
            self._close(at_end=True)

    def _take(self) -> str:
        text = "".join(self._buffer)
        self._buffer.clear()
        return text

    def _close(self, at_end: bool) -> None:
        span = self._span
        if span is _ANSWER:
            assert self._request.answer is not None
            if violation := self._request.answer.violation("".join(self._buffer)):
                raise Violation(f"the answer {violation}")
            self._release_answer()
        elif self._field:
            keep_blank = span is Mark.REASONING or (at_end and not self._after_call)
            self._send(self._field, self._texts[self._field].close(not at_end, keep_blank))
        elif span is _RAW:
            self._send_arguments('"')
        elif span is Mark.KEY or span is Mark.XML_KEY:
            self._send_arguments(f"{self._separator()}{encode_basestring(self._take_word())}: ")
        elif span in NAME_MARKS:
            name = self._take_word()
            self._call = _Call(name, self._request.tools[name])
            self._send_arguments("")
        self._buffer.clear()

    def _take_word(self) -> str:
        text = self._take()
        if self._span is Mark.JSON_NAME:
            return str(json.loads(f'"{text}"'))
        is_xml = self._span in (Mark.XML_NAME, Mark.XML_KEY)
        return text.replace("&quot;", '"').replace("&amp;", "&") if is_xml else text

    def _separator(self) -> str:
        """What JSON needs before a key or a value, in arguments that are written some other way."""
        assert self._call is not None
        pieces = self._call.arguments
        return "{" if not pieces else "" if pieces[-1][-1] in "{[ " else ", "

    def _answer(self, text: str) -> None:
        assert self._request.answer is not None
        self._buffer.append(text)
        if self.in_prefix:
            self._answer_sent = len(self._buffer)
        elif not self._request.answer.needs_validation:
            self._release_answer()

    def _release_answer(self) -> None:
        text, self._answer_sent = "".join(self._buffer[self._answer_sent :]), len(self._buffer)
        self._texts["content"].sent.append(text)
        self._send(self._field, text)

    def _send(self, target: str | int, text: str) -> None:
        if text and self._deltas and self._deltas[-1][0] == target:
            self._deltas[-1][2].append(text)
        elif text:
            self._deltas.append((target, None, [text]))

    def _send_arguments(self, text: str, is_valid: bool = False) -> None:
        call = self._call
        assert call is not None
        if text:
            call.arguments.append(text)
        if call.is_sent:
            self._send(len(self._calls), text)
        elif not self.in_prefix and (is_valid or not (call.schema.needs_validation or self._awaits_id(call))):
            call.is_sent, call.id = True, self._new_id(call.name)
            self._deltas.append((len(self._calls), call, call.arguments.copy()))

    def _awaits_id(self, call: _Call) -> bool:
        ids = self._ids
        return ids is not None and not self._written_id and (ids.come_last or not call.arguments)

    def _new_id(self, name: str) -> str:
        """The model's own, unless the reply has had it already: clients match results to calls by it."""
        if self._ids is None:
            return f"call_{os.urandom(12).hex()}"
        is_usable = self._written_id and self._written_id not in self._used_ids
        self._used_ids.add(id := self._written_id if is_usable else self._ids.new(name))
        return id

    def _finish_call(self) -> None:
        call = self._call
        assert call is not None
        if call.is_pairs:
            self._send_arguments("}" if call.arguments else "{}")
        if not self.in_prefix:
            if violation := call.schema.violation("".join(call.arguments)):
                raise Violation(f"the call to {call.name!r} {violation}")
            self._send_arguments("", is_valid=True)
            self._calls.append(call)
        self._call, self._written_id, self._after_call = None, "", True


_END, _ARGUMENTS, _JSON, _RAW, _ANSWER = Mark.END, Mark.ARGUMENTS, Mark.JSON, Mark.RAW, Mark.ANSWER
_STREAMED = (_ARGUMENTS, _RAW, _JSON)
_OPENERS = {_RAW: '"', _JSON: "", Mark.PYTHON: "", Mark.OBJECT: "{", Mark.ARRAY: "["}  # of values
_CLOSERS = {Mark.OBJECT_END: "}", Mark.ARRAY_END: "]"}
_FIELDS = {Mark.REASONING: "reasoning", Mark.CONTENT: "content", Mark.ANSWER: "content"}
