"""The engines under test, each driven the fastest way that it offers, on one thread.

`prepare` is not timed. The peers get their grammar text from it for free; we get only the tools.
`start` compiles them and gives a matcher. `run` does that, and then fills a mask and accepts a token for
each step. It says whether all were accepted.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

import llguidance
import llguidance.hf
import xgrammar

import constrained

from .workloads import Tools

Rival = TypeVar("Rival")
Driver = tuple[
    Callable[[Any, Any], object], tuple[Any, Any], Callable[[int], bool]
]  # fill, its target, accept


class Engine:
    name: str

    def prepare(self, source: Any) -> Any:
        raise NotImplementedError

    def open(self, prepared: Any) -> Driver:
        raise NotImplementedError

    def run(self, prepared: Any, tokens: list[int]) -> bool:
        fill, (where, which), accept = self.open(prepared)
        for token in tokens:
            fill(where, which)
            if not accept(token):
                return False
        return True


def in_turn(engines: Sequence[Rival], turn: int) -> list[Rival]:
    """In a random order. A fixed one would let some always follow a twin that has warmed the processor's caches."""
    return Random(turn).sample(engines, len(engines))


class Ours(Engine):
    name = "constrained"

    def __init__(self, tokenizer: Any, format: str = "granite4") -> None:
        self._compiler = constrained.Compiler(tokenizer, format)
        self._bitmask = self._compiler.allocate_bitmask()

    def prepare(self, source: Tools) -> Any:
        return json.loads(json.dumps(source))  # as a server would have them: new objects for each request

    def start(self, prepared: Any) -> Any:
        return self._compiler.compile_tools(prepared).matcher()

    def open(self, prepared: Any) -> Driver:
        matcher = self.start(prepared)
        return matcher.fill_bitmask, (self._bitmask, 0), matcher.accept_token


class XGrammar(Engine):
    """Its own structural tag for this layout, and its own cache of compiled grammars."""

    def __init__(
        self, tokenizer: Any, dynamic: bool, token_markers: bool = False, model: str = "qwen_3"
    ) -> None:
        self._model = model
        self.name = "xgrammar" + ", dynamic" * dynamic + ", token markers" * token_markers
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=1, enable_dynamic_compilation=dynamic)
        self._bitmask = xgrammar.allocate_token_bitmask(1, info.vocab_size)
        self._token_markers = token_markers
        self.stop = tokenizer.eos_token_id

    def prepare(self, source: Tools) -> Any:
        tag = xgrammar.get_model_structural_tag(
            self._model,
            [*source],
            reasoning="auto" if self._model == "harmony" else False,  # Its prose can only be reasoning.
            exclude_special_tokens=False,
            token_markers=self._token_markers,
        )
        return tag.model_dump_json()

    def start(self, prepared: Any) -> Any:
        return xgrammar.GrammarMatcher(self._compiler.compile_structural_tag(prepared))

    def open(self, prepared: Any) -> Driver:
        matcher = self.start(prepared)
        return matcher.fill_next_token_bitmask, (self._bitmask, 0), matcher.accept_token


class LLGuidance(Engine):
    """It has no cache of its own, so it is given one: a repeat resets a finished request's matcher."""

    def __init__(self, tokenizer: Any, flexible: bool) -> None:
        self.name = "llguidance" + ", fixed whitespace" * (not flexible)
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)
        self._markers = tokenizer.convert_tokens_to_ids(["<tool_call>", "</tool_call>"])
        self.stop = tokenizer.eos_token_id
        self._options = {"whitespace_flexible": flexible}
        self._options |= {} if flexible else {"item_separator": ", ", "key_separator": ": "}  # type: ignore[dict-item]
        self._bitmask = xgrammar.allocate_token_bitmask(1, self._tokenizer.vocab_size).numpy()  # aligned
        self._matchers: dict[str, list[llguidance.LLMatcher]] = defaultdict(list)

    def prepare(self, source: Tools) -> Any:
        opener, closer = self._markers
        rules = [
            f'start: TEXT (<[{opener}]> "\\n{{\\"name\\": \\"" call "}}\\n" <[{closer}]> TEXT)*',
            r"TEXT: /(.|\n)*/",
            "call: " + " | ".join(f"call_{index}" for index in range(len(source))),
        ]
        for index, tool in enumerate(source):
            name = json.dumps(tool["function"]["name"] + '", "arguments": ')
            schema = {
                "additionalProperties": False,
                **tool["function"]["parameters"],
                "x-guidance": self._options,
            }
            rules.append(f"call_{index}: {name} %json {json.dumps(schema)}")
        return llguidance.LLMatcher.grammar_from_lark("\n".join(rules))

    def start(self, prepared: Any) -> Any:
        used = self._matchers[prepared]
        matcher = next((matcher for matcher in used if matcher.is_stopped()), None)
        if matcher is None:
            new = (
                used[0].deep_copy() if used else llguidance.LLMatcher(self._tokenizer, prepared, log_level=0)
            )
            used.append(matcher := new)
        matcher.reset()
        return matcher

    def open(self, prepared: Any) -> Driver:
        matcher = self.start(prepared)
        target = (self._bitmask.ctypes.data, self._bitmask.nbytes)
        return matcher.unsafe_compute_mask_ptr, target, matcher.consume_token


def all_engines(tokenizer: Any) -> list[Engine]:
    return [
        Ours(tokenizer),
        XGrammar(tokenizer, dynamic=False),
        XGrammar(tokenizer, dynamic=True),
        XGrammar(tokenizer, dynamic=False, token_markers=True),
        XGrammar(tokenizer, dynamic=True, token_markers=True),
        LLGuidance(tokenizer, flexible=True),
        LLGuidance(tokenizer, flexible=False),
    ]
