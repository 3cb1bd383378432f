"""The scheduler's side: which engine runs a constraint. Compiles run on SGLang's pool of threads."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, InvalidGrammarObject

from constrained import ConstrainedError
from constrained.serving.payload import is_payload
from constrained.serving.plan import is_enforced, read_schema

from .config import flags_of, host_of
from .foreign import stock_backend
from .grammars import Compiled, ForeignGrammar, Grammar, OurGrammar
from .minimum import MinimumMatcher
from .tables import Tables

_LOG = logging.getLogger(__name__)
Key = tuple[str, str]  # a kind of constraint, and its text


class Backend(BaseGrammarBackend):
    def __init__(self, server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any) -> None:
        super().__init__()
        flags = flags_of(server_args)
        self.host = host_of(server_args, tokenizer, vocab_size, eos_token_ids)
        self._stock = stock_backend(flags, tokenizer, vocab_size, eos_token_ids)
        self._tables = Tables(vocab_size)
        # These flags ask for what only xgrammar does to a bare schema.
        self._takes_schemas = not (
            flags.reasoning_parser
            or flags.constrained_json_disable_any_whitespace
            or flags.constrained_json_max_whitespace_cnt
        )

    def get_request_grammar_key(self, key: Key, **request: Any) -> Key:
        self.host.report(_LOG)
        return key if is_payload(key[1]) else self._stock.get_request_grammar_key(key, **request)

    def _init_value_dispatch(self, key: Key, require_reasoning: bool) -> Any:
        kind, text = key
        if kind == "ebnf" and is_payload(text):
            compile = partial(self.host.compile, text)
        elif kind == "json" and self._takes_schemas and is_enforced(text):
            compile = partial(self._compile_schema, text)
        else:
            stock = self._stock._init_value_dispatch(key, require_reasoning)
            return stock if isinstance(stock, InvalidGrammarObject) else ForeignGrammar(self._tables, stock)
        try:
            return OurGrammar(self._tables, self.host, compile, compile(), is_reply=kind == "ebnf")
        except ConstrainedError as error:
            return InvalidGrammarObject(str(error))

    def _compile_schema(self, text: str) -> Compiled:
        return self.host.compiler.compile_json_schema(read_schema(text)), None

    def reset(self) -> None:
        super().reset()
        self._stock.reset()


def start_request(original: Any, manager: Any, request: Any) -> None:
    """SGLang's grammar manager comes here once for each request, when its grammar is ready."""
    grammar, params = request.grammar, request.sampling_params
    if not isinstance(grammar, Grammar):
        original(manager, request)
        return
    if isinstance(grammar, OurGrammar):
        grammar.start(params.stop_token_ids, request.origin_input_ids, params.ignore_eos)
    elif isinstance(grammar, ForeignGrammar):
        request.grammar = grammar.stock
        original(manager, request)
        request.grammar = grammar
    if params.min_new_tokens and grammar.matcher:
        stops = manager.grammar_backend.host.stops_with(params.stop_token_ids)
        grammar.matcher = MinimumMatcher(
            grammar.matcher, params.min_new_tokens, stops, grammar.tables.vocab_size
        )
