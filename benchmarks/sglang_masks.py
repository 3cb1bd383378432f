"""Masks through SGLang's own functions, beside its two backends: a step of 256 requests, and 64 trees of 8 nodes.

make bench-sglang BFCL=file
"""

from __future__ import annotations

import gc
import time
from collections import Counter
from concurrent.futures import Future
from itertools import islice
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import create_grammar_backend
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask
from sglang.srt.sampling.host_verify_tree import HostVerifyTree

from constrained.serving.payload import Payload
from tests.sglang.engine import TOKENIZER, configure
from tests.sglang.server import OURS

from .engines import LLGuidance, XGrammar, in_turn
from .results import record_steps
from .speculation import Round, links, rounds, server_jobs
from .workloads import Job, arguments

_SHAPES = {"256 requests": (256, 0), "64 trees of 8 nodes": (64, 7)}  # A tree's root is a node too.
_CPU = torch.device("cpu")


class Backend:
    """The peers get the grammars of the other benchmarks."""

    def __init__(self, flags: tuple[str, ...], slots: int, peer: Any = None) -> None:
        self.name = peer.name if peer else "constrained"
        self._peer = peer
        self._backend = create_grammar_backend(
            configure(*flags), TOKENIZER, len(TOKENIZER), {TOKENIZER.eos_token_id}
        )
        self._slots: list[Any] = [None] * slots

    def _key(self, tools: Any) -> tuple[str, str]:
        kind = "structural_tag" if isinstance(self._peer, XGrammar) else "ebnf"
        return kind, self._peer.prepare(tools) if self._peer else Payload(tools).encode()

    def _admit(self, key: tuple[str, str]) -> Any:
        """As SGLang's grammar manager does."""
        grammar, _ = self._backend.get_cached_or_future_value(key, False)
        if isinstance(grammar, Future):
            self._backend.set_cache(key, (grammar := grammar.result()).copy())
        if not self._peer:
            grammar.start(None, (), False)
        return grammar

    def run(self, step: Round, tree: Any) -> tuple[int, int, int]:
        """CPU nanoseconds on all threads: for the masks, the accepts and the compiles."""
        keys, grammars = {slot: self._key(tools) for slot, tools in step.joining.items()}, self._slots
        start = time.process_time_ns()
        for slot, key in keys.items():
            grammars[slot] = self._admit(key)
        compiled = time.process_time_ns()
        if tree:
            mask = build_verify_grammar_mask(
                grammars=grammars, tree=tree, vocab_size=len(TOKENIZER), device=_CPU
            )
        else:
            mask = build_grammar_mask(grammars, vocab_size=len(TOKENIZER), device=_CPU)
        if not self._peer:  # The server does this as it applies the masks.
            mask.grammar.tables.upload(mask.vocab_mask, _CPU)
        masked = time.process_time_ns()
        for grammar, tokens in zip(grammars, step.accepted, strict=True):
            for token in tokens:
                grammar.accept_token(token)
        return masked - compiled, time.process_time_ns() - masked, compiled - start


def _tree(step: Round) -> Any:
    children, siblings = zip(*map(links, step.parents), strict=True)
    return HostVerifyTree.from_host(*map(torch.tensor, (children, siblings, [[0, *d] for d in step.drafts])))


def measure(title: str, jobs: list[Job], slots: int, drafts: int, options: Any) -> None:
    backends = [
        Backend(OURS, slots),
        *(
            Backend(("--grammar-backend", "xgrammar"), slots, XGrammar(TOKENIZER, False, m))
            for m in (False, True)
        ),
        *(
            Backend(("--grammar-backend", "llguidance"), slots, LLGuidance(TOKENIZER, f))
            for f in (True, False)
        ),
    ]
    for use, kind in enumerate(("new", "repeat")):
        full = (
            step for step in rounds(jobs, use, slots, drafts, options.seed, depth=4) if all(step.accepted)
        )
        steps, times = list(islice(full, options.steps)), [Counter[str]() for _ in range(3)]
        gc.collect()
        for number, step in enumerate(steps):
            tree = drafts and _tree(step)
            for backend in in_turn(backends, number):
                masks, accepts, compiles = backend.run(step, tree)
                for column, spent in zip(
                    times, (masks, masks + accepts, masks + accepts + compiles), strict=True
                ):
                    column[backend.name] += spent
        print(
            f"\n{f'{title}, {kind}, {len(steps)} steps':56}{'masks':>10}{'+accepts':>10}{'+compiles':>10}  (ms)"
        )
        for backend in backends:
            print(
                f"  {backend.name:54}" + "".join(f"{c[backend.name] / len(steps) / 1e6:10.2f}" for c in times)
            )
        columns = [{backend.name: column[backend.name] for backend in backends} for column in times]
        if not drafts:
            record_steps("SGLang", title.partition(", ")[2], kind, *columns[1:])
        ratios = [min(theirs) / ours for ours, *theirs in (column.values() for column in columns)]
        print(f"  {'the best peer over ours':54}" + "".join(f"{ratio:9.1f}x" for ratio in ratios), flush=True)


def main() -> None:
    parser = arguments(__doc__, 400)
    parser.add_argument("--steps", type=int, default=120, help="the most for one workload")
    options = parser.parse_args()
    for shape, (slots, drafts) in _SHAPES.items():
        for title, jobs in server_jobs(options, TOKENIZER, slots, shape).items():
            measure(f"{shape}, {title}", jobs, slots, drafts, options)


if __name__ == "__main__":
    main()
