"""The grammar as drafter, beside the peers' forced tokens, on BFCL's reference calls. No model runs.

python -m benchmarks.propose BFCL_FILE
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from operator import eq
from typing import Any

from transformers import AutoTokenizer

import constrained

from .engines import LLGuidance, XGrammar
from .workloads import MODEL, arguments, read_bfcl, reply_text

Drafter = tuple[Callable[[], list[int]], Callable[[int], bool]]  # gives a draft; accepts a token


def replay(drafter: Drafter, tokens: list[int], count: int) -> tuple[int, float]:
    """The passes that a model which writes `tokens` would take, and the seconds spent on drafts."""
    (propose, accept), passes, seconds = drafter, 0, 0.0
    while tokens:
        start = time.perf_counter()
        draft = propose()[:count]
        seconds += time.perf_counter() - start
        size = 1 + sum(takewhile(bool, map(eq, draft, tokens)))
        if not all(map(accept, tokens[:size])):
            raise LookupError
        tokens, passes = tokens[size:], passes + 1
    return passes, seconds


def main() -> None:
    options = arguments(__doc__, 400).parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    compiler = constrained.Compiler(tokenizer)
    xgrammar, llguidance = XGrammar(tokenizer, dynamic=True), LLGuidance(tokenizer, flexible=False)

    def ours(tools: Any, prompt: str, count: int) -> Drafter:
        matcher = compiler.compile_tools(tools).matcher(prompt=prompt)
        return partial(matcher.propose, count), matcher.accept_token

    def drafters(request: dict[str, Any], count: int) -> dict[str, Drafter]:
        tools = request["tools"]
        prompt = tokenizer.apply_chat_template(
            request["messages"], tools=tools, add_generation_prompt=True, tokenize=False
        )
        first, second = (peer.start(peer.prepare(tools)) for peer in (xgrammar, llguidance))
        return {
            "constrained": ours(tools, prompt, count),
            "constrained, no prompt": ours(tools, "", count),
            xgrammar.name: (first.find_jump_forward_tokens, first.accept_token),
            llguidance.name: (second.compute_ff_tokens, second.consume_token),
        }

    for count in 6, 24:
        rows, total = [], 0
        for request in read_bfcl(options.bfcl, options.seed)[: options.requests]:
            tokens = [
                *tokenizer.encode(reply_text(request["calls"], request["tools"])),
                tokenizer.eos_token_id,
            ]
            try:
                rows.append(
                    {name: replay(one, tokens, count) for name, one in drafters(request, count).items()}
                )
            except LookupError:  # A few reference calls break their schema.
                continue
            total += len(tokens)
        print(f"\n{f'{len(rows)} requests, drafts of {count}':36}{'tokens a pass':>14}{'µs a draft':>12}")
        for name in rows[0]:
            passes, seconds = (sum(row[name][index] for row in rows) for index in (0, 1))
            print(f"  {name:34}{total / passes:14.2f}{seconds / passes * 1e6:12.0f}")


if __name__ == "__main__":
    main()
