"""Requests that bring a regex, an EBNF or a structural tag. SGLang's own xgrammar backend runs them."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.parser.reasoning_parser import ReasoningParser

from constrained import Mask


def stock_backend(flags: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any) -> Any:
    """As SGLang would make it. With a reasoning parser, a grammar waits until reasoning ends."""
    backend = XGrammarGrammarBackend(
        tokenizer,
        vocab_size,
        list(eos_token_ids or ()) or None,
        any_whitespace=not flags.constrained_json_disable_any_whitespace,
        max_whitespace_cnt=flags.constrained_json_max_whitespace_cnt,
    )
    if flags.reasoning_parser:
        parser = ReasoningParser(flags.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
        if parser.detector.get_think_end_token_ids(tokenizer):
            return ReasonerGrammarBackend(backend, parser, tokenizer)
    return backend


class ForeignMatcher:
    """A grammar object of that backend's, with a Matcher's methods."""

    def __init__(self, stock: Any, vocab_size: int) -> None:
        self._stock = stock
        self._shape = (1, (vocab_size + 31) // 32)

    @property
    def is_terminated(self) -> bool:
        return bool(self._stock.is_terminated())

    def mask(self) -> Mask:
        row = torch.full(self._shape, -1, dtype=torch.int32, device="cpu")
        self._stock.fill_vocab_mask(row, 0)
        return Mask.of(row.numpy()[0])

    def accept_token(self, token_id: int) -> bool:
        if self.is_terminated:
            return False
        try:
            self._stock.accept_token(token_id)
        except ValueError:
            return False
        return True

    def rollback(self, count: int = 1) -> None:
        self._stock.rollback(count)
