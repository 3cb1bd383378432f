"""What a tokenizer says about its model: the format, the format's parameters, and the turn markers."""

from __future__ import annotations

import json
import re
from functools import cached_property
from typing import Any

from .errors import GrammarError, ParseError
from .grammar.format import Format, builtin_formats, load_format
from .spec import ReplySpec

_ARGUMENTS = {"probe_key": "probe value"}
_PARAMETERS = {"type": "object", "properties": {"probe_key": {"type": "string"}}, "required": ["probe_key"]}
_TOOL = {"type": "function", "function": {"name": "probe_tool", "description": "", "parameters": _PARAMETERS}}
_CALL = {"type": "function", "id": "probe1234", "function": {"name": "probe_tool", "arguments": _ARGUMENTS}}
_QUESTION = {"role": "user", "content": "probe question"}


class Evidence:
    """A tokenizer's chat template, as source and as rendered, and its added tokens."""

    def __init__(self, tokenizer: Any, added: list[str]) -> None:
        self._tokenizer = tokenizer
        self._added = "\n".join(added)

    def _render(self, *messages: dict[str, Any], **options: Any) -> str:
        try:
            return str(self._tokenizer.apply_chat_template(list(messages), tokenize=False, **options))
        except Exception:  # A template is a program, and may refuse a probe in any way. Others remain.
            return ""

    @cached_property
    def chat(self) -> str:
        """A conversation without tools. The special tokens in it mark roles and turns."""
        turns = (_QUESTION, {"role": "assistant", "content": "probe answer"}, _QUESTION)
        system = {"role": "system", "content": "probe system"}
        return self._render(system, *turns, add_generation_prompt=True) or self._render(*turns)

    @cached_property
    def _call(self) -> str:
        """A conversation in which a tool is called."""
        reply = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
        result = {
            "role": "tool",
            "name": "probe_tool",
            "tool_call_id": "probe1234",
            "content": "probe result",
        }
        return self._render(_QUESTION, reply, result, tools=[_TOOL])

    @cached_property
    def _template(self) -> str:
        source = getattr(self._tokenizer, "chat_template", None) or ""
        return "\n".join(
            [self._call, self.chat, *(source.values() if isinstance(source, dict) else [source])]
        )

    def settle(self, format: Format) -> Format:
        """`format`, with each parameter that it leaves open read from the markers that hold it."""
        values = {}
        for name, markers in format.parameters.items():
            for marker in () if name in format.values else markers:
                before, _, after = map(re.escape, marker.partition(f"{{{name}}}"))
                # A template's source may hold a placeholder there, so it is not asked.
                found = re.search(
                    rf"{before}([^\s{after[:2]}]{{0,64}}){after}", f"{self._call}\n{self._added}"
                )
                if found and found[1]:
                    values[name] = found[1]
        return format.with_values(values) if values else format

    def format(self) -> Format:
        """The format with the most `%detect` markers, all of them present, that reads the template's call."""
        formats = [self.settle(load_format(name)) for name in builtin_formats()]
        for text in self._template, f"{self._template}\n{self._added}":
            fitting = [
                f for f in formats if f.detect and all(m in text for m in f.detect) and self._reads_call(f)
            ]
            best = [f for f in fitting if len(f.detect) == max(len(other.detect) for other in fitting)]
            if len(best) == 1:
                return best[0]
            if best:
                names = " and ".join(f.name for f in best)
                raise GrammarError(f"the tokenizer fits the formats {names} alike; name one of them")
        raise GrammarError(
            f"the tokenizer's chat template and markers fit none of the formats {', '.join(builtin_formats())}; "
            "name a format, or give the path of a grammar file"
        )

    def _reads_call(self, format: Format) -> bool:
        """Whether the call comes back from some marker of the assistant's turn on. True if none was rendered."""
        turn = self._call.partition("probe question")[2]
        if "probe value" not in turn:
            return True
        for start in sorted({index for text in format.texts if (index := turn.find(text)) >= 0}):
            parser = ReplySpec(str(format), [_TOOL], "required").parser()
            try:
                for character in turn[start:]:
                    parser.feed(character)
                    if calls := parser.message["tool_calls"]:
                        return bool(json.loads(calls[0]["function"]["arguments"]) == _ARGUMENTS)
            except ParseError:
                continue
        return False
