"""A request's grammar object. It runs on the scheduler's thread, where only a ValueError from
`accept_token` fails one request: any other exception would end the server."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject

import constrained
from constrained.serving.host import Host
from constrained.tokens.masks import OPEN
from constrained.tokens.verify import MatcherLike, mask_now

from .foreign import ForeignMatcher
from .tables import Masks, Tables

logger = logging.getLogger(__name__)
Compiled = tuple[constrained.Grammar, int | None]  # with the thinking budget


class Grammar(BaseGrammarObject):
    """If its matcher raises, it is dropped. The request's rows are then open, and its next token is refused."""

    matcher: MatcherLike | None
    finished = False  # SGLang's property does nothing more, and is read at every step.

    def __init__(self, tables: Tables) -> None:
        super().__init__()
        self.tables = tables
        self._has_ended = self._ignores_stop = False

    def fail(self) -> None:
        logger.exception("constrained failed on a request")
        self.matcher = None

    def accept_token(self, token: int) -> None:
        self.current_token = token
        try:
            matcher = self.matcher
            # With overlap, or with ignore_eos, tokens come after the stop.
            if matcher is not None and (matcher.accept_token(token) or matcher.is_terminated):
                self._has_ended = matcher.is_terminated and not self._ignores_stop
                return
        except Exception:
            self.fail()
        if self.matcher is None:
            raise ValueError("constrained failed on this request; the server's log has the cause")
        raise ValueError(
            f"the grammar doesn't allow token {token}; do the sampling options ban all that it does?"
        )

    def rollback(self, k: int) -> None:
        try:
            if self.matcher is not None:
                self.matcher.rollback(k)
                self._has_ended = self._has_ended and not k
        except Exception:
            self.fail()

    def is_terminated(self) -> bool:
        return self._has_ended

    # Any one object of a batch does these for all of it.

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: Any) -> Masks:
        return Masks([OPEN] * batch_size)

    @staticmethod
    def fill_vocab_mask_batched(entries: Iterable[tuple[int, Grammar]], vocab_mask: Masks) -> None:
        for row, grammar in entries:
            try:
                vocab_mask[row] = mask_now(grammar.matcher)
            except Exception:
                grammar.fail()

    def fill_vocab_mask(self, vocab_mask: Masks, idx: int) -> None:
        self.fill_vocab_mask_batched([(idx, self)], vocab_mask)

    @staticmethod
    def move_vocab_mask(vocab_mask: Masks, device: Any) -> Masks:
        return vocab_mask

    def apply_vocab_mask(self, logits: Any, vocab_mask: Masks) -> None:
        self.tables.upload(vocab_mask, logits.device).apply(logits)


class OurGrammar(Grammar):
    """`is_reply` says that it is a chat request's, and not a bare schema's.

    The copy in SGLang's cache keeps only the way to `compile`, which has a cache with a budget of its own.
    So SGLang charges it a fixed size, and all ranks evict alike, as they must.
    """

    def __init__(
        self,
        tables: Tables,
        host: Host,
        compile: Callable[[], Compiled],
        compiled: Compiled | None,
        is_reply: bool,
    ) -> None:
        super().__init__(tables)
        self._host = host
        self._compile = compile
        self._compiled = compiled
        self._is_reply = is_reply

    @cached_property
    def matcher(self) -> Any:  # type: ignore[override]
        self.start(None, (), False)
        return self.matcher

    def start(self, stops: Iterable[int] | None, prompt: Sequence[int], ignores_stop: bool) -> None:
        self._ignores_stop = ignores_stop and self._is_reply
        try:
            grammar, budget = self._compiled or self._compile()
            self.matcher = self._host.budgeted(grammar.matcher(self._host.stops_with(stops), prompt), budget)
        except Exception:
            self.fail()

    def copy(self) -> OurGrammar:
        return OurGrammar(self.tables, self._host, self._compile, None, self._is_reply)

    def propose(self, count: int) -> list[int]:
        """`count` tokens, or none if there is no guess."""
        try:
            draft = self.matcher.propose(count) if self.matcher else []
        except Exception:
            self.fail()
            return []
        return draft and self._host.padded(draft, count)


class ForeignGrammar(Grammar):
    def __init__(self, tables: Tables, stock: Any) -> None:
        super().__init__(tables)
        self.stock = stock
        self.matcher = ForeignMatcher(stock, tables.vocab_size)
        self.grammar_stats = stock.grammar_stats

    def maybe_init_reasoning(self, reasoning: bool) -> None:
        self.stock.maybe_init_reasoning(reasoning)

    def copy(self) -> ForeignGrammar:
        return ForeignGrammar(self.tables, self.stock.copy())

    def memory_size_bytes(self) -> Any:
        return self.stock.memory_size_bytes()
