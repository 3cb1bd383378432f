"""A served model, as one process of its server sees it."""

from __future__ import annotations

import copy
import json
import logging
import operator
import time
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import msgspec

from ..automaton.machine import Machine
from ..compiler import Compiler, Grammar
from ..grammar.format import Format
from ..spec import reply_machine
from ..tokens.matcher import Matcher
from .budget import BudgetMatcher
from .payload import Payload, split
from .turns import text_of

_TAIL = 64  # tokens at a prompt's end that can hold a reasoning block's markers
_TOKEN_CHARACTERS = 8
_REPORT_SECONDS = 60


def _machine(format: Format, body: str) -> Machine:
    return reply_machine(format, *msgspec.structs.astuple(Payload.decode(body)))


def with_template(tokenizer: Any, template: str | None) -> Any:
    """For a server that is given a chat template, in place of the tokenizer's own."""
    if template:
        tokenizer = copy.copy(tokenizer)
        tokenizer.chat_template = template
    return tokenizer


class Host:
    """Safe between threads. `stops` are the tokens at which the server ends every reply."""

    def __init__(self, tokenizer: Any, format: str, vocab_size: int, stops: Iterable[int] = ()) -> None:
        self.compiler = compiler = Compiler(tokenizer, format, vocab_size)
        self._format = compiler._named("auto")
        self.stops = compiler._masker(self._format, None).stops
        self.stops = self.stops_with(stops)
        self.reasons = bool(self._format.reasoning_opener and self._format.reasoning_closer)
        self._closer = compiler._vocabulary.encode(b"", self._format.reasoning_closer.encode())
        self._next_report = 0.0

    def report(self, logger: logging.Logger) -> None:
        """Logs the counters, at most once a minute. An engine calls it for each request."""
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_SECONDS
            logger.info("constrained counters: %s", json.dumps(self.compiler.stats()))

    def stops_with(self, tokens: Iterable[int] | None) -> frozenset[int]:
        """An id past the vocabulary is never sampled, and so stops nothing."""
        return self.stops.union(token for token in tokens or () if 0 <= token < self.compiler.vocab_size)

    def padded(self, draft: list[int], count: int) -> list[int]:
        """Servers verify a fixed number of tokens. After a call, a stop token is likely to be right."""
        return draft + [min(self.stops, default=0)] * (count - len(draft))

    def compile(self, payload: str) -> tuple[Grammar, int | None]:
        """With the thinking budget. The cache's key is the text, since reading it takes longer than the rest."""
        body, budget = split(payload)
        return self.compiler._compile(self._format, _machine, (body,)), budget

    def budgeted(self, matcher: Matcher, budget: int | None) -> Matcher | BudgetMatcher:
        if budget is None or not self._closer:
            return matcher
        return BudgetMatcher(matcher, budget, self._closer)

    def prefix(self, prompt: str | Sequence[int], prefill: Any = None) -> str:
        """The part of the reply that a prompt holds. `prefill` is the content of a message that it continues."""
        prefill = text_of(prefill).rstrip()
        size = len(prefill.encode(errors="replace"))
        if isinstance(prompt, str):
            text = prompt[-_TAIL * _TOKEN_CHARACTERS - size :]
        else:
            text = self.compiler._vocabulary.join(prompt[-_TAIL - size :]).decode(errors="ignore")
        # A template may trim the message, or write its reasoning anew. What is left of it ends the prompt.
        kept = sum(takewhile(bool, map(operator.eq, reversed(prefill), reversed(text.rstrip()))))
        start = len(text.rstrip()) - kept if kept else len(text)
        return self._format.prefix_of(text[:start]) + text[start:]
