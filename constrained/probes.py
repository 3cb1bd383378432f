"""Has a chat template write a few turns, and finds whether a format reads each back exactly."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .errors import ConstrainedError, ParseError
from .grammar.format import Format
from .grammar.ids import Ids
from .reply.parser import Parser
from .spec import reply_machine
from .tokens.vocabulary import Vocabulary

QUESTION = {"role": "user", "content": "probe question"}
_TEXTS = {"probe_key": "probe value", "probe_other": "probe text"}
_TYPED = {"count": -3, "flag": True, "items": [1.5, 2], "options": {"depth": 2}, "probe_key": "probe value"}
_TYPES = {"count": "integer", "flag": "boolean", "items": "array", "options": "object"}
_PROPERTIES = {key: {"type": _TYPES.get(key, "string"), "description": key} for key in _TEXTS | _TYPED}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["probe_key"]}
_TOOL = {"type": "function", "function": {"name": "probe_tool", "description": "", "parameters": _PARAMETERS}}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")  # Templates differ.


class Probe(NamedTuple):
    """An assistant's turn. A template has written it if `signs` are all there."""

    title: str
    signs: tuple[str, ...]
    calls: tuple[dict[str, Any], ...] = ()
    content: str | None = None
    reasoning: str | None = None
    tool: dict[str, Any] = _TOOL  # that the calls are to


CALL = Probe("a call", ("probe value", "probe text"), (_TEXTS,))
ANSWER = Probe("an answer", ("probe answer",), content="probe answer")
PROBES = (
    CALL,
    Probe("values of each type", ("probe value",), (_TYPED,)),
    Probe(
        "two calls",
        ("probe value", "probe again"),
        ({"probe_key": "probe value"}, {"probe_key": "probe again"}),
    ),
    ANSWER,
    Probe("reasoning", ("probe thought", "probe answer"), content="probe answer", reasoning="probe thought"),
)


class Reading(NamedTuple):
    """`difference` is the first place in `reply` that the format refuses, or reads as something else."""

    reply: str
    stop: str
    difference: ParseError | None


class Prober:
    def __init__(self, vocabulary: Vocabulary, eos: str | None) -> None:
        self._vocabulary = vocabulary
        self._eos = eos
        self.refusal = ""  # why the template first refused, as the end of a message
        self._turns: dict[tuple[str, Ids | None], list[str]] = {}
        self._readings: WeakKeyDictionary[Format, dict[str, Reading | None]] = WeakKeyDictionary()

    def render(self, *messages: dict[str, Any], **options: Any) -> str:
        try:
            return str(self._vocabulary.render(list(messages), **options))
        except Exception as error:  # A template is a program, and may refuse a probe in any way.
            self.refusal = self.refusal or f": {error}"
            return ""

    def _after_question(self, *messages: dict[str, Any], tool: Any = _TOOL, **options: Any) -> str:
        return self.render(QUESTION, *messages, tools=[tool], **options).partition("probe question")[2]

    def turns(self, probe: Probe, ids: Ids | None = None) -> list[str]:
        """All that follows the question. Some templates want a call's arguments as JSON text, so there may be two."""
        key, tool = (probe.title, ids if probe.calls else None), probe.tool["function"]["name"]
        if key not in self._turns:
            names = [ids.new(tool) if ids else f"probe000{index}" for index in range(len(probe.calls))]
            found = (next(self._renderings(probe, names, spell), "") for spell in (dict, json.dumps))
            self._turns[key] = list(filter(None, dict.fromkeys(found)))
        return self._turns[key]

    def _renderings(self, probe: Probe, ids: list[str], spell: Any) -> Iterator[str]:
        turn: dict[str, Any] = {"role": "assistant", "content": probe.content or ""}
        turn |= dict.fromkeys(_REASONING_KEYS if probe.reasoning else (), probe.reasoning)
        name, results = probe.tool["function"]["name"], []
        for id, arguments in zip(ids, probe.calls, strict=True):
            function = {"name": name, "arguments": spell(arguments)}
            turn.setdefault("tool_calls", []).append({"type": "function", "id": id, "function": function})
            results.append({"role": "tool", "name": name, "tool_call_id": id, "content": "done"})
        for rest, options in (results, {}), ([], {}), ([], {"continue_final_message": True}):
            text = self._after_question(turn, *rest, tool=probe.tool, **options)
            if all(sign in text for sign in probe.signs):
                yield text

    @cached_property
    def _header(self) -> str:
        """From the question to where the model begins."""
        prompt = self._after_question(add_generation_prompt=True)
        if prompt != self._after_question() or not self.turns(ANSWER):
            return prompt
        return self.turns(ANSWER)[0].partition("probe answer")[0]

    def read(self, format: Format, probe: Probe) -> Reading | None:
        """None if the template doesn't write this probe."""
        known = self._readings.setdefault(format, {})
        if probe.title not in known:
            readings = [self._read(format, probe, turn) for turn in self.turns(probe, format.ids)]
            known[probe.title] = max(readings, key=_progress, default=None)
        return known[probe.title]

    def _read(self, format: Format, probe: Probe, turn: str) -> Reading:
        # History may close a block that the prompt leaves open, or lack it. So the reply is read from before it.
        prefix = format.prefix_of(self._header)
        header = self._header.removesuffix(
            prefix if prefix in self._header else prefix.removeprefix(format.reasoning_opener)
        )
        if not turn.startswith(header):
            header = re.sub(r"[<\[][^\s>\]]*\Z", "", commonprefix([header, turn]))
        last = max(turn.find(sign) for sign in probe.signs)
        used = "\0".join(format.texts)
        stops = {*format.stop, self._eos, *(token for token in self._vocabulary.special if token not in used)}
        ends = [(index, stop) for stop in stops if stop and (index := turn.find(stop, last)) >= 0]
        end, stop = min(ends, default=(len(turn), ""))
        reply = turn[len(header) : end]
        return Reading(reply, stop, _difference(format, probe, reply))


def _progress(reading: Reading) -> float:
    return reading.difference.position if reading.difference else float("inf")


def _difference(format: Format, probe: Probe, reply: str) -> ParseError | None:
    try:
        parser = Parser(
            reply_machine(format, [probe.tool], "required" if probe.calls else "auto", True, None, "")
        )
        parser.feed(reply)
        parser.finish()
    except ParseError as error:
        return error.with_traceback(None)
    except ConstrainedError as error:
        return ParseError(str(error), reply, 0, ())
    message = parser.message
    calls = [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]]
    fields = [
        (f"the argument {key!r}", call.get(key), wanted.get(key))
        for call, wanted in zip(calls, probe.calls, strict=False)
        for key in call | wanted
    ]
    fields += [
        (f"the {name}", (message[name] or "").strip() or None, getattr(probe, name))
        for name in ("content", "reasoning")
    ]
    for what, found, wanted in [*fields, ("the number of calls", len(calls), len(probe.calls))]:
        if json.dumps(found) != json.dumps(wanted):
            place = max(reply.find(str(found)), 0) + len(commonprefix([str(found), str(wanted)]))
            return ParseError(f"{what} reads as {found!r:.80}, not {wanted!r}", reply, place, ())
    return None
