"""Grammars for one tokenizer."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .automaton.machine import Machine
from .cache import Cache, fingerprint
from .detect import Evidence
from .errors import GrammarError, TokenizerError
from .grammar.format import Format, load_format
from .limits import LIMITS
from .reply.parser import Parser
from .schema.keywords import Relaxed
from .schema.request import checked_tools
from .spec import ReplySpec, ebnf_of, reasoning_prefix, reply_machine, schema_machine
from .tokens.masks import Masker
from .tokens.matcher import Matcher
from .tokens.native import unwrapped
from .tokens.rows import aligned
from .tokens.splits import Splitter
from .tokens.steps import StepTable
from .tokens.vocabulary import Vocabulary
from .tokens.warmup import warm_up


class Compiler:
    """Prepares a transformers tokenizer once, and compiles requests for it. Safe between threads.

    `format` is a name, the path of a grammar file, or "auto". If it is left out it is detected too, but
    a failure is raised only when tools are compiled, since a bare schema needs no format. `vocab_size`
    is the width of the model's logits, where that differs from the tokenizer's size.
    """

    def __init__(self, tokenizer: Any, format: str | None = None, vocab_size: int | None = None) -> None:
        tokenizer = unwrapped(tokenizer)
        self._vocabulary = vocabulary = Vocabulary(tokenizer, vocab_size)
        self._evidence = Evidence(tokenizer, vocabulary)
        self._splitter = Splitter(vocabulary.texts)
        self._grammars: Cache[Grammar] = Cache(LIMITS.grammar_cache_bytes)
        self._eos = tokenizer.eos_token
        self._markers = {tokenizer.pad_token, tokenizer.unk_token, tokenizer.bos_token, tokenizer.eos_token}
        self._markers.update(token for token in vocabulary.special if token in self._evidence.chat)
        self._settle = lru_cache(maxsize=64)(self._evidence.settle)
        self._masker = lru_cache(maxsize=64)(self._new_masker)
        self._format: Format | None = None
        try:
            self._format = (
                self._evidence.format() if format in (None, "auto") else self._evidence.named(format)
            )
        except GrammarError:
            if format is not None:
                raise
        warm_up(self._sample)
        gc.collect()  # Loading numba has made a full collection due. Let it not fall on one of the first requests.

    def _sample(self, schema: Any) -> StepTable:
        if self._format is None:
            return self.compile_json_schema(schema)._table
        return self.compile_tools([{"name": "f", "parameters": schema}])._table

    @property
    def format(self) -> str:
        """The format's name with its parameters, as a ReplySpec takes it."""
        return str(self._named("auto"))

    @property
    def vocab_size(self) -> int:
        return self._vocabulary.size

    def stats(self) -> dict[str, Any]:
        """Counters since the start, and the sizes of the caches. The cache of tools belongs to the process."""
        counters = self._splitter.counters
        return {
            "grammars": self._grammars.stats(),
            "tools": checked_tools.stats(),
            "vocabulary_bytes": self._splitter.size,
            "relaxed_keywords": dict(counters.relaxed),
            "slow_steps": counters.slow_steps,
            "slowest_step_ms": round(1000 * counters.slowest_step, 1),
            "refused_drafts": counters.refused_drafts,
        }

    def allocate_bitmask(self, rows: int = 1) -> NDArray[np.int32]:
        """A bitmask for `Matcher.fill_bitmask`. Rows that are never filled allow everything."""
        bitmask: NDArray[np.int32] = aligned(rows, self._splitter.words)
        bitmask.fill(-1)
        return bitmask

    def token_bytes(self, token_id: int) -> bytes:
        """What a token adds to the reply, for a parser. Stop tokens add nothing: leave them out."""
        return self._vocabulary.texts[token_id]

    def prefix_of(self, prompt: str) -> str:
        """The `prefix` for the reply to a rendered prompt: the open or empty reasoning block that it ends in."""
        return self._named("auto").prefix_of(prompt)

    def compile(self, spec: ReplySpec) -> Grammar:
        return self._compile(self._named(spec.format), reply_machine, spec._fields())

    def compile_tools(
        self,
        tools: Any,
        tool_choice: Any = "auto",
        reasoning: bool = False,
        *,
        parallel_tool_calls: bool | None = True,
        response_format: Any = None,
        prefix: str = "",
    ) -> Grammar:
        format = self._format or self._named("auto")
        if reasoning:
            prefix = reasoning_prefix(format, reasoning, prefix)
        return self._compile(
            format, reply_machine, (tools, tool_choice, parallel_tool_calls, response_format, prefix)
        )

    def compile_json_schema(self, schema: Any, relax: bool = False) -> Grammar:
        """A reply that is one JSON value. A keyword that can't be enforced is refused, unless `relax`."""
        return self._compile(self._format, lambda format, *values: schema_machine(*values), (schema, relax))

    def _compile(
        self, format: Format | None, build: Callable[..., Machine], values: tuple[Any, ...]
    ) -> Grammar:
        key = (fingerprint(values), format)
        grammar = self._grammars.get(key)
        if grammar is None:
            machine = build(format, *values)
            for relaxed in machine.request.relaxed:
                self._splitter.counters.relaxed[relaxed.keyword] += 1
            grammar = self._grammars.put(key, Grammar(self, format, machine), machine.account)
        return grammar

    def _named(self, description: str) -> Format:
        if description == "auto":
            return self._format or self._evidence.format()
        format = load_format(description)
        if self._format and format.name == self._format.name and not format.values:
            return self._format
        return self._settle(format)

    def _new_masker(self, format: Format | None, stops: frozenset[int] | None) -> Masker:
        vocabulary = self._vocabulary
        own, never, texts = (format.stop, format.never, format.texts) if format else ([], [], set())
        if stops is None:
            stops = vocabulary.ids_of([*own, self._eos, *(self._evidence.stops(format) if format else ())])
        elif not stops or not all(0 <= token < vocabulary.size for token in stops):
            raise TokenizerError(f"stop_token_ids must be ids below {vocabulary.size}, not {sorted(stops)}")
        # A padding token of one character is ordinary text too, and the only way to spell it.
        markers = [marker for marker in self._markers if marker and len(marker) > 1]
        unused = [marker for marker in markers if not any(marker in text for text in texts)]
        return Masker(vocabulary, self._splitter, stops, vocabulary.ids_of([*own, *never, *unused]))


class Grammar:
    """A compiled request. Safe between threads; each reply gets its own matcher and its own parser."""

    def __init__(self, compiler: Compiler, format: Format | None, machine: Machine) -> None:
        self.compiler = compiler
        self._format = format
        self._machine = machine
        self._table = StepTable(machine, compiler._masker(format, None))
        self._other_tables: dict[frozenset[int], StepTable] = {}  # by their stop tokens

    @property
    def relaxed(self) -> list[Relaxed]:
        """The keywords that the masks don't enforce."""
        return list(self._machine.request.relaxed)

    @property
    def stop_token_ids(self) -> list[int]:
        """The format's stop tokens, the tokenizer's EOS, and those that its chat template ends a turn with."""
        return sorted(self._table.masker.stops)

    def matcher(
        self, stop_token_ids: Iterable[int] | None = None, prompt: str | Sequence[int] = ""
    ) -> Matcher:
        """`prompt`, as text or as tokens, serves only to make `propose` guess better."""
        table = self._table if stop_token_ids is None else self._table_for(stop_token_ids)
        if not table.masker.stops:
            raise TokenizerError(
                "the tokenizer has no EOS and none of the format's stop tokens; give stop_token_ids"
            )
        return Matcher(table, prompt)

    def _table_for(self, stop_token_ids: Iterable[int]) -> StepTable:
        stops = frozenset(map(operator.index, stop_token_ids))
        table = self._table if stops == self._table.masker.stops else self._other_tables.get(stops)
        if table is None:
            table = StepTable(self._machine, self.compiler._masker(self._format, stops))
            self._other_tables = dict([*self._other_tables.items(), (stops, table)][-4:])
        return table

    def parser(self) -> Parser:
        return Parser(self._machine)

    def to_ebnf(self) -> str:
        return ebnf_of(self._machine)
