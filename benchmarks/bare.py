"""The engines for a bare JSON Schema. `start` compiles one, and gives what `run` needs."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import llguidance
import llguidance.hf
import xgrammar

import constrained

Matcher = tuple[
    Callable[[Any, int], object], tuple[Any, int], Callable[[int], bool]
]  # fill, its target, accept


class Bare:
    name: str
    bitmask: Any

    def prepare(self, schema: Any) -> Any:
        """Not timed."""
        return json.dumps(schema)

    def start(self, prepared: Any) -> Matcher:
        raise NotImplementedError

    def admits(self, prepared: Any, tokens: list[int]) -> bool:
        """By the masks."""
        fill, target, accept = self.start(prepared)
        for token in tokens:
            fill(*target)
            if not (self.bitmask.item(0, token >> 5) >> (token & 31) & 1 and accept(token)):
                return False
        return True

    def run(self, prepared: Any, tokens: list[int]) -> None:
        fill, (where, which), accept = self.start(prepared)
        for token in tokens:
            fill(where, which)
            accept(token)


class Ours(Bare):
    name = "constrained"

    def __init__(self, tokenizer: Any) -> None:
        self.compiler = constrained.Compiler(tokenizer)
        self.bitmask = self.compiler.allocate_bitmask()

    def prepare(self, schema: Any) -> Any:
        return json.loads(json.dumps(schema))

    def start(self, prepared: Any) -> Matcher:
        matcher = self.compiler.compile_json_schema(prepared).matcher()
        return matcher.fill_bitmask, (self.bitmask, 0), matcher.accept_token


class XGrammar(Bare):
    def __init__(self, tokenizer: Any, dynamic: bool) -> None:
        self.name = "xgrammar" + ", dynamic" * dynamic
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
        self._compiler = xgrammar.GrammarCompiler(
            info, max_threads=1, cache_limit_bytes=1 << 30, enable_dynamic_compilation=dynamic
        )
        self._tensor = xgrammar.allocate_token_bitmask(1, info.vocab_size)
        self.bitmask = self._tensor.numpy()

    def start(self, prepared: Any) -> Matcher:
        matcher = xgrammar.GrammarMatcher(self._compiler.compile_json_schema(prepared, strict_mode=False))
        return matcher.fill_next_token_bitmask, (self._tensor, 0), matcher.accept_token


class LLGuidance(Bare):
    """It has no cache of its own, so it is given one: a repeat resets the last matcher."""

    name = "llguidance"

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)
        self.bitmask = xgrammar.allocate_token_bitmask(1, self._tokenizer.vocab_size).numpy()  # aligned
        self._matchers: dict[str, llguidance.LLMatcher] = {}

    def prepare(self, schema: Any) -> Any:
        return llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))

    def start(self, prepared: Any) -> Matcher:
        matcher = self._matchers.get(prepared)
        if matcher is None:
            matcher = llguidance.LLMatcher(self._tokenizer, prepared, log_level=0)
            if matcher.is_error():
                raise ValueError(matcher.get_error())
            self._matchers = dict([*self._matchers.items(), (prepared, matcher)][-32:])
        matcher.reset()
        target = (self.bitmask.ctypes.data, self.bitmask.nbytes)
        return matcher.unsafe_compute_mask_ptr, target, matcher.consume_token


def all_engines(tokenizer: Any) -> list[Bare]:
    return [Ours(tokenizer), XGrammar(tokenizer, False), XGrammar(tokenizer, True), LLGuidance(tokenizer)]
