"""The engines for a bare JSON Schema."""

from __future__ import annotations

import json
import operator
from functools import lru_cache
from typing import Any

import glrmask
import llguidance
import llguidance.hf
import xgrammar

import constrained

from .engines import Driver, Engine


class Bare(Engine):
    bitmask: Any

    def prepare(self, source: Any) -> Any:
        return json.dumps(source)

    def admits(self, prepared: Any, tokens: list[int]) -> bool:
        """By the masks."""
        fill, target, accept = self.open(prepared)
        for token in tokens:
            fill(*target)
            if not (self.bitmask.item(0, token >> 5) >> (token & 31) & 1 and accept(token)):
                return False
        return True


class Ours(Bare):
    name = "constrained"

    def __init__(self, tokenizer: Any) -> None:
        self.compiler = constrained.Compiler(tokenizer)
        self.bitmask = self.compiler.allocate_bitmask()

    def prepare(self, source: Any) -> Any:
        return json.loads(json.dumps(source))

    def open(self, prepared: Any) -> Driver:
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

    def open(self, prepared: Any) -> Driver:
        matcher = xgrammar.GrammarMatcher(self._compiler.compile_json_schema(prepared, strict_mode=False))
        return matcher.fill_next_token_bitmask, (self._tensor, 0), matcher.accept_token


class LLGuidance(Bare):
    """It has no cache of its own, so it is given one: a repeat resets the last matcher."""

    name = "llguidance"

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)
        self.bitmask = xgrammar.allocate_token_bitmask(1, self._tokenizer.vocab_size).numpy()  # aligned
        self._matchers: dict[str, llguidance.LLMatcher] = {}

    def prepare(self, source: Any) -> Any:
        return llguidance.LLMatcher.grammar_from_json_schema(json.dumps(source))

    def open(self, prepared: Any) -> Driver:
        matcher = self._matchers.get(prepared)
        if matcher is None:
            matcher = llguidance.LLMatcher(self._tokenizer, prepared, log_level=0)
            if matcher.is_error():
                raise ValueError(matcher.get_error())
            self._matchers = dict([*self._matchers.items(), (prepared, matcher)][-32:])
        matcher.reset()
        target = (self.bitmask.ctypes.data, self.bitmask.nbytes)
        return matcher.unsafe_compute_mask_ptr, target, matcher.consume_token


class GLRMask(Bare):
    """It has no cache of its own either. It compiles slowly for the fastest masks, or quickly for slower ones."""

    def __init__(self, compiler: constrained.Compiler, stop: int, is_eager: bool) -> None:
        self.name = "glrmask" + ", token trie" * (not is_eager)
        texts = {token: compiler.token_bytes(token) for token in range(compiler.vocab_size) if token != stop}
        self._vocabulary = glrmask.Vocab.from_id_to_bytes(texts)
        self._stop = glrmask.TokenSet([stop])
        self._strategy = glrmask.MaskStrategy.AUTO if is_eager else glrmask.MaskStrategy.TOKEN_TRIE
        self.bitmask = compiler.allocate_bitmask()
        self._compile = lru_cache(maxsize=32)(self._constraint)

    def _constraint(self, schema: str) -> glrmask.Constraint:
        grammar = glrmask.Grammar.from_expr(
            glrmask.Expr.sequence(glrmask.Grammar.from_json_schema(schema), self._stop)
        )
        return grammar.compile(self._vocabulary, mask_strategy=self._strategy)

    def open(self, prepared: Any) -> Driver:
        state = self._compile(prepared).start()
        # A call through `operator` passes the row without a Python frame between.
        return operator.call, (state.fill_mask, self.bitmask[0]), state.commit_token


def all_engines(tokenizer: Any) -> list[Bare]:
    ours = Ours(tokenizer)
    others = [GLRMask(ours.compiler, tokenizer.eos_token_id, is_eager) for is_eager in (True, False)]
    return [ours, XGrammar(tokenizer, False), XGrammar(tokenizer, True), LLGuidance(tokenizer), *others]
