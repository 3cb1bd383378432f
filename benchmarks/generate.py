"""Granite in fp32, greedy: grammar drafts beside none, and beside transformers' prompt lookup.

python -m benchmarks.generate BFCL_FILE

It fails if drafts change a reply.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

import constrained
from constrained.schema.request import chat_tools

from .workloads import MODEL, arguments, read_bfcl

_MAX_TOKENS = 256


@dataclass
class Totals:
    replies: list[list[int]] = field(default_factory=list)
    passes: int = 0
    seconds: float = 0.0
    first_passes: float = 0.0  # seconds up to the end of the pass over the prompt


def _ours(model: Any, tokenizer: Any, request: dict[str, Any], **options: Any) -> list[int]:
    reply = constrained.generate(
        model, tokenizer, request["messages"], request["tools"], max_tokens=_MAX_TOKENS, **options
    )
    for _ in reply:
        pass
    return reply.tokens


def _theirs(model: Any, tokenizer: Any, compiler: Any, request: dict[str, Any], **options: Any) -> list[int]:
    """transformers' loop, under our masks."""
    tools = chat_tools(request["tools"])
    inputs = tokenizer.apply_chat_template(
        request["messages"], tools=tools, add_generation_prompt=True, return_tensors="pt", return_dict=True
    ).to(model.device)
    processor = constrained.LogitsProcessor(compiler.compile_tools(tools))
    output = model.generate(
        **inputs, logits_processor=[processor], max_new_tokens=_MAX_TOKENS, do_sample=False, **options
    )
    return list(output[0, inputs["input_ids"].shape[1] :].tolist())


def main() -> None:
    parser = arguments(__doc__, 30)
    parser.add_argument(
        "--lookup", type=int, nargs="*", default=[10, 24], help="draft lengths for prompt lookup"
    )
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    ours, theirs = (
        partial(_ours, model, tokenizer),
        partial(_theirs, model, tokenizer, constrained.Compiler(tokenizer)),
    )
    ways: dict[str, Callable[[dict[str, Any]], list[int]]] = {
        "no drafts": partial(ours, grammar_drafts=0),
        "grammar drafts": ours,
        "transformers, no drafts": theirs,
        **{
            f"transformers, prompt lookup of {n}": partial(theirs, prompt_lookup_num_tokens=n)
            for n in options.lookup
        },
    }
    ends: list[float] = []  # of each pass

    def note_pass(*_: object) -> None:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())

    model.register_forward_hook(note_pass)
    *requests, warm_up = read_bfcl(options.bfcl, options.seed)[: options.requests + 1]
    ours(warm_up)
    totals = {name: Totals() for name in ways}
    for index, request in enumerate(tqdm(requests, disable=None)):
        turn = index % len(ways)
        for name in [*ways][turn:] + [*ways][:turn]:
            ends.clear()
            total, start = totals[name], time.perf_counter()
            total.replies.append(ways[name](request))
            total.seconds += time.perf_counter() - start
            total.first_passes += ends[0] - start
            total.passes += len(ends)
    plain = totals["no drafts"]
    plain_decoding = plain.seconds - plain.first_passes
    print(f"{len(requests)} requests on {model.device}, {sum(map(len, plain.replies))} tokens")
    print(
        f"{'':36}{'same':>6}{'passes':>8}{'fewer':>8}{'seconds':>9}{'faster':>8}{'decoding':>10}{'faster':>8}"
    )
    for name, total in totals.items():
        same = sum(left == right for left, right in zip(total.replies, plain.replies, strict=True))
        decoding = total.seconds - plain.first_passes  # Drafts that ride with the prompt are paid for here.
        print(
            f"{name:36}{same:6}{total.passes:8}{plain.passes / total.passes:7.1f}x{total.seconds:9.1f}"
            f"{plain.seconds / total.seconds:7.2f}x{decoding:10.1f}{plain_decoding / decoding:7.2f}x"
        )
    if totals["grammar drafts"].replies != plain.replies:
        raise SystemExit("drafts changed a reply")


if __name__ == "__main__":
    main()
