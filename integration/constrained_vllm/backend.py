"""The engine's side: masks. It runs on the scheduler's thread, where an exception would end the server."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from vllm.logger import init_logger
from vllm.v1.structured_output.backend_types import (
    StructuredOutputBackend,
    StructuredOutputGrammar,
    StructuredOutputOptions,
)

import constrained
from constrained import ConstrainedError, Matcher, verify_drafts
from constrained.serving.budget import BudgetMatcher
from constrained.serving.host import Host
from constrained.serving.payload import is_payload
from constrained.serving.plan import is_enforced

logger = init_logger("vllm.constrained")  # vLLM shows only the loggers under its own.
_ANY_OBJECT = {"type": "object"}


def is_ours(constraint: Any) -> bool:
    if constraint.json is None or constraint.disable_any_whitespace or constraint.whitespace_pattern:
        return is_payload(constraint.grammar) or constraint.json_object is True
    return is_enforced(constraint.json)


def compile_grammar(host: Host, kind: Any, text: str) -> tuple[constrained.Grammar, int | None]:
    """With the thinking budget."""
    if kind is StructuredOutputOptions.GRAMMAR and is_payload(text):
        return host.compile(text)
    if kind not in (StructuredOutputOptions.JSON, StructuredOutputOptions.JSON_OBJECT):
        raise ConstrainedError(f"constrained doesn't compile a {kind.name.lower()}")
    return host.compiler.compile_json_schema(json.loads(text) if text else _ANY_OBJECT), None


class Backend(StructuredOutputBackend):
    def __init__(self, vllm_config: Any, host: Host) -> None:
        super().__init__(vllm_config, None, host.compiler.vocab_size)
        self._host = host
        self._drafts: int = vllm_config.num_spec_tokens_for_verification
        self._has_gate = bool(vllm_config.structured_outputs_config.reasoning_parser)
        self._bitmask = host.compiler.allocate_bitmask(0)

    def compile_grammar(self, request_type: Any, grammar_spec: str, stop_token_ids: Any = None) -> Grammar:
        grammar, budget = compile_grammar(self._host, request_type, grammar_spec)
        self._host.report(logger)
        return Grammar(self._host.budgeted(grammar.matcher(stop_token_ids or None), budget))

    def batch_bitmask(self, requests: dict[str, Any], ids: list[str], drafts: dict[str, list[int]]) -> Any:
        """A step's masks in one call, or None if some request needs vLLM's own loop. That one is slower."""
        size, matchers = self._drafts, list[Matcher | BudgetMatcher]()
        for request_id in ids:
            structured = requests[request_id].structured_output_request
            grammar = structured.grammar
            if type(grammar) is not Grammar or (self._has_gate and not structured.reasoning_ended):
                return None
            matcher: Any = grammar.matcher
            if type(matcher) is BudgetMatcher:
                matcher = matcher.simplest(size)
            if matcher is None:
                return None
            matchers.append(matcher)
        rows = len(ids) * (size + 1)
        if len(self._bitmask) < rows:
            self._bitmask = self._host.compiler.allocate_bitmask(max(rows, 2 * len(self._bitmask)))
        padding = [-1] * size
        chains = [[*drafts.get(request_id, ()), *padding][:size] for request_id in ids] if size else None
        try:
            verify_drafts(matchers, chains).fill_bitmask(self._bitmask)
        except Exception:  # The other loop finds whose fault it is, and fails that request alone.
            return None
        return self._bitmask[:rows] if ids else None

    def destroy(self) -> None:
        pass


class Grammar(StructuredOutputGrammar):
    """If its matcher raises, it is dropped. Every token is then refused, and vLLM ends the request with an error."""

    def __init__(self, matcher: Matcher | BudgetMatcher) -> None:
        self.matcher: Matcher | BudgetMatcher | None = matcher

    def _fail(self) -> None:
        logger.exception("constrained failed on a request")
        self.matcher = None

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        matcher = self.matcher
        if matcher is None:
            return False
        try:
            for token in tokens:
                if not matcher.accept_token(token):
                    return matcher.is_terminated  # With ignore_eos, tokens come after the stop.
        except Exception:
            self._fail()
            return False
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        try:
            return tokens[: self.matcher.validate_tokens(tokens)] if self.matcher else []
        except Exception:
            self._fail()
            return []

    def rollback(self, num_tokens: int) -> None:
        if self.matcher:
            self.matcher.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        try:
            if self.matcher:
                return self.matcher.fill_bitmask(bitmask, batch_index)
        except Exception:
            self._fail()
        np.asarray(bitmask)[batch_index] = -1

    def is_terminated(self) -> bool:
        return self.matcher is not None and self.matcher.is_terminated

    def reset(self) -> None:
        if self.matcher:
            self.matcher.reset()
